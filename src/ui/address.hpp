#pragma once

#include "os/file.hpp"

namespace berth {

/// Where the dashboard or `berth serve` listens.
struct Address {
  /// An IPv4 or IPv6 address, with no brackets.
  std::string host = "127.0.0.1";
  std::uint16_t port = 8747;

  /// As in a URL.
  [[nodiscard]] std::string text() const;
  /// For a browser, which cannot open "every address".
  [[nodiscard]] std::string url() const;

  bool operator==(const Address&) const = default;
};

/// `PORT`, `ADDRESS` or `ADDRESS:PORT`; an IPv6 address goes in brackets before a port.
[[nodiscard]] Result<Address> parse_address(std::string_view text);
/// The same, but the port may not be left out.
[[nodiscard]] Result<Address> parse_address_with_port(std::string_view text);

[[nodiscard]] std::string host_name();
[[nodiscard]] bool is_ip_address(const std::string& host);
[[nodiscard]] bool is_loopback(const std::string& host);
/// An HTTP Host header in lower case, without its port, which a tunnel may have changed. Empty if it is
/// malformed.
[[nodiscard]] std::string name_in_host_header(std::string_view header);

/// Port 0 in `address` is replaced by the one that the kernel chose.
[[nodiscard]] Result<Fd> listen_on(Address& address);

}  // namespace berth
