#include "job/served.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/text.hpp"
#include "os/environment.hpp"
#include "protocol/lines.hpp"

namespace berth {

bool is_server_name(std::string_view name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-_.:/@+").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return !name.empty() && name.size() <= kMaxNameCharacters &&
         std::isalpha(static_cast<unsigned char>(name[0])) != 0 && std::ranges::all_of(name, is_allowed);
}

std::optional<ServeLink> ServeLink::take_from_environment() {
  const auto role = setting(kServedVariable);
  if (!role) return std::nullopt;
  unsetenv(kServedVariable);
  ServeLink link;
  link.port_ = to_integer<std::uint16_t>(*role);
  link.socket_.reset(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3));
  dup2(Fd(open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
  return link;
}

void ServeLink::tell(const BrokerMessage& message) const {
  const std::string line = encode(message);
  send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool ServeLink::became_ready() const {
  char word = 0;
  return recv(socket_.get(), &word, 1, MSG_DONTWAIT | MSG_PEEK) == 1;
}

}  // namespace berth
