#include "ui/console.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <map>

#include "base/text.hpp"
#include "os/environment.hpp"
#include "os/file.hpp"
#include "os/users.hpp"

namespace berth {

void say(std::string_view text) { write_all(STDERR_FILENO, formatted("berth: {}\n", printable(text))); }

int report(const Error& error) {
  say(formatted("{}: {}", to_string(error.code), error.message));
  return is_temporary(error.code) ? kExitTryAgain : kExitRefused;
}

Result<> print(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text)) return system_failure("write to standard output");
  return {};
}

Display Display::of(int descriptor) {
  Display display;
  display.is_terminal = isatty(descriptor) == 1 && setting("TERM") != "dumb";
  if (!display.is_terminal) return display;
  display.color = !setting("NO_COLOR");
  const std::string locale =
      lowercase(setting("LC_ALL").value_or(setting("LC_CTYPE").value_or(setting("LANG").value_or(""))));
  display.unicode = locale.find("utf-8") != std::string::npos || locale.find("utf8") != std::string::npos;
  winsize size{};
  display.columns = ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  return display;
}

std::string user_name(Uid uid) {
  // A directory service may take milliseconds for each.
  static std::map<Uid, std::string> names;
  const auto [name, is_new] = names.try_emplace(uid);
  if (is_new) {
    const auto user = find_user(uid);
    name->second = user ? printable(user->name) : std::to_string(uid);
  }
  return name->second;
}

int explain(const CannotRun& problem) {
  say(problem.message);
  return problem.exit_status;
}

}  // namespace berth
