#include "ui/address.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include "base/text.hpp"

namespace berth {
namespace {

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

std::optional<SocketAddress> socket_address(const std::string& host, std::uint16_t port) {
  SocketAddress address{};
  if (inet_pton(AF_INET, host.c_str(), &address.v4.sin_addr) == 1) {
    address.v4.sin_family = AF_INET;
    address.v4.sin_port = htons(port);
    return address;
  }
  if (inet_pton(AF_INET6, host.c_str(), &address.v6.sin6_addr) != 1) return std::nullopt;
  address.v6.sin6_family = AF_INET6;
  address.v6.sin6_port = htons(port);
  return address;
}

std::string_view remedy_for(int error) {
  if (error == EADDRINUSE) return "stop what listens there, or choose another port";
  if (error == EACCES) return "choose a port above 1023";
  return "give an address of this machine";
}

Result<Address> read_address(std::string_view text, bool needs_port) {
  Address address;
  std::string_view host = text;
  std::optional<std::string_view> port;
  const size_t colon = text.rfind(':');
  if (text.find_first_not_of("0123456789") == std::string_view::npos) {
    host = "localhost";
    port = text;
  } else if (colon != std::string_view::npos &&
             (text.find(':') == colon || text.substr(0, colon).ends_with(']'))) {
    host = text.substr(0, colon);
    port = text.substr(colon + 1);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host != "localhost") address.host = host;
  if (!is_ip_address(address.host)) {
    return fail(ErrorCode::invalid,
                "{} is not an IP address; write it like 127.0.0.1:8747, 0.0.0.0:8747 or [::1]:8747",
                quote(host));
  }
  if (!port && needs_port)
    return fail(ErrorCode::invalid, "{} has no port; write it like 8080 or 127.0.0.1:8080", quote(text));
  if (!port) return address;
  const auto number = to_integer<std::uint16_t>(*port);
  if (!number)
    return fail(ErrorCode::invalid, "{} is not a port; use a number from 0 to 65535", quote(*port));
  address.port = *number;
  return address;
}

}  // namespace

std::string Address::text() const {
  return host.find(':') == std::string::npos ? formatted("{}:{}", host, port)
                                             : formatted("[{}]:{}", host, port);
}

std::string Address::url() const {
  const bool is_every_address = host == "0.0.0.0" || host == "::";
  return formatted("http://{}/", is_every_address ? Address{host_name(), port}.text() : text());
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), name.size() - 1) == 0 && name[0] != '\0' ? name.data() : "localhost";
}

bool is_ip_address(const std::string& host) { return socket_address(host, 0).has_value(); }

bool is_loopback(const std::string& host) {
  const auto address = socket_address(host, 0);
  if (!address) return false;
  if (address->any.sa_family == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
  return ntohl(address->v4.sin_addr.s_addr) >> 24U == IN_LOOPBACKNET;
}

std::string name_in_host_header(std::string_view header) {
  const size_t colon = header.rfind(':');
  if (colon != std::string_view::npos && !header.ends_with(']')) {
    if (!to_integer<std::uint16_t>(header.substr(colon + 1))) return "";
    header = header.substr(0, colon);
  }
  if (header.starts_with('[') && header.ends_with(']')) header = header.substr(1, header.size() - 2);
  return lowercase(header);
}

Result<Address> parse_address(std::string_view text) { return read_address(text, false); }

Result<Address> parse_address_with_port(std::string_view text) { return read_address(text, true); }

Result<Fd> listen_on(Address& address) {
  auto where = socket_address(address.host, address.port);
  ensure(where.has_value(), "the address was parsed");
  const bool is_v6 = where->any.sa_family == AF_INET6;
  socklen_t length = is_v6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  Fd listener(socket(where->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int yes = 1;
  if (!listener || setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      bind(listener.get(), &where->any, length) != 0 || listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), &where->any, &length) != 0) {
    const int error = errno;
    return fail(ErrorCode::system, "cannot listen on {}: {}; {}", address.text(), errno_text(error),
                remedy_for(error));
  }
  address.port = ntohs(is_v6 ? where->v6.sin6_port : where->v4.sin_port);
  return listener;
}

}  // namespace berth
