#include "os/log.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <ctime>

#include "base/text.hpp"
#include "os/file.hpp"

namespace berth {

namespace {

// Empty unless the log is the daemon's own. Whoever redirects its stderr looks after that file.
std::string& own_log() {
  static std::string path;
  return path;
}

void open_own_log() {
  const Fd log(open(own_log().c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (log) dup2(log.get(), STDERR_FILENO);
}

}  // namespace

void log_to(const std::string& path) {
  own_log() = path;
  open_own_log();
}

void log_line(std::string_view text) {
  constexpr off_t kMaxLogBytes = 1 << 20;
  struct stat file {};
  if (!own_log().empty() && fstat(STDERR_FILENO, &file) == 0 && file.st_size > kMaxLogBytes) {
    std::rename(own_log().c_str(), (own_log() + ".old").c_str());
    open_own_log();
  }
  const time_t now = time(nullptr);
  tm parts{};
  std::array<char, 32> date{};
  strftime(date.data(), date.size(), "%FT%TZ", gmtime_r(&now, &parts));
  write_all(STDERR_FILENO, formatted("{} {}\n", date.data(), printable(text)));
}

}  // namespace berth
