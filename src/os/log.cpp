#include "os/log.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <ctime>

#include "base/text.hpp"
#include "os/file.hpp"

namespace berth {

void log_line(std::string_view text) {
  constexpr off_t kMaxLogBytes = 1 << 20;
  struct stat file {};
  if (fstat(STDERR_FILENO, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > kMaxLogBytes) {
    if (ftruncate(STDERR_FILENO, 0) != 0) return;
  }
  const time_t now = time(nullptr);
  tm parts{};
  std::array<char, 32> date{};
  strftime(date.data(), date.size(), "%FT%TZ", gmtime_r(&now, &parts));
  write_all(STDERR_FILENO, formatted("{} {}\n", date.data(), printable(text)));
}

}  // namespace berth
