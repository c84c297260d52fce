#include "os/stream.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace berth {

std::optional<std::string> read_all(int descriptor, size_t limit) {
  std::string text;
  while (text.size() < limit) {
    const size_t filled = text.size();
    text.resize(std::min(limit, filled + (64U << 10U)));
    const ssize_t count = read(descriptor, &text[filled], text.size() - filled);
    const bool may_retry =
        count < 0 && (errno == EINTR || (errno == EAGAIN && wait_readable(descriptor, kNever)));
    if (count < 0 && !may_retry) return std::nullopt;
    text.resize(filled + static_cast<size_t>(std::max<ssize_t>(count, 0)));
    if (count == 0) break;
  }
  return text;
}

std::string read_head(const std::string& path, size_t limit) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) ? read_file(path, limit).value_or("") : "";
}

std::string read_tail(const std::string& path, std::uint64_t offset, size_t limit) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  const auto size = static_cast<std::uint64_t>(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0));
  std::string tail(std::min<std::uint64_t>(offset > size ? size : size - offset, limit), '\0');
  const ssize_t count = pread(file.get(), tail.data(), tail.size(), static_cast<off_t>(size - tail.size()));
  tail.resize(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  return tail;
}

}  // namespace berth
