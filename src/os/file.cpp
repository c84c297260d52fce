#include "os/file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/system_calls.hpp"

namespace berth {
namespace {

void close_between(unsigned first, unsigned last) {
  if (first > last || syscall(kCloseRange, first, last, 0) == 0) return;
  // Before Linux 5.9.
  for (const std::string& name : list_folder("/proc/self/fd")) {
    const auto descriptor = to_integer<unsigned>(name);
    if (descriptor && *descriptor >= first && *descriptor <= last) close(static_cast<int>(*descriptor));
  }
}

}  // namespace

void Fd::reset(int descriptor) {
  const int saved = errno;
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = descriptor;
  errno = saved;
}

std::string errno_text(int number) {
  std::array<char, 128> buffer{};
  return strerror_r(number, buffer.data(), buffer.size());
}

Failure system_failure(std::string_view action) {
  const int number = errno;
  return fail(ErrorCode::system, "cannot {}: {}", printable(action), errno_text(number));
}

std::optional<std::string> read_file(const std::string& path, size_t limit) {
  // Non-blocking, in case it is a FIFO.
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 4096> buffer;  // NOLINT(*-member-init): filled by read
  while (text.size() < limit) {
    const ssize_t count = read(file.get(), buffer.data(), std::min(buffer.size(), limit - text.size()));
    if (count == 0) break;
    if (count > 0) text.append(buffer.data(), static_cast<size_t>(count));
    if (count < 0 && errno != EINTR) return std::nullopt;
  }
  return text;
}

bool is_shortage(int error) {
  return error == EAGAIN || error == ENOMEM || error == EMFILE || error == ENFILE;
}

bool is_among_last_descriptors(int descriptor, int spare) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return static_cast<rlim_t>(descriptor) + static_cast<rlim_t>(spare) >= files.rlim_cur;
}

std::optional<std::uint64_t> read_number(const std::string& path, int base) {
  const auto text = read_file(path);
  if (!text) return std::nullopt;
  std::string_view digits = trim(*text);
  if (base == 16 && digits.starts_with("0x")) digits.remove_prefix(2);
  return to_integer<std::uint64_t>(digits, base);
}

std::optional<std::uint64_t> number_after(std::string_view text, std::string_view key) {
  const std::string_view rest = text_after(text, key).value_or("");
  return to_integer<std::uint64_t>(rest.substr(0, rest.find_first_of(" \t")));
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  DIR* folder = opendir(path.c_str());
  if (folder == nullptr) return names;
  while (const dirent* entry = readdir(folder)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  closedir(folder);
  return names;
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool is_missing(const std::string& path) { return !exists(path) && errno == ENOENT; }

Result<> make_folder(const std::string& path) {
  if (exists(path)) return {};
  if (const size_t slash = path.rfind('/'); slash != std::string::npos && slash > 0) {
    if (auto parent = make_folder(path.substr(0, slash)); !parent) return parent;
  }
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return system_failure("make the folder " + path);
  return {};
}

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {
      // Someone who shares this terminal or pipe made it non-blocking.
      pollfd wanted{descriptor, POLLOUT, 0};
      if (poll(&wanted, 1, 10'000) == 0) return false;
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool wait_readable(int descriptor, Time deadline, int interrupt) {
  for (;;) {
    std::array<pollfd, 2> wanted{{{descriptor, POLLIN, 0}, {interrupt, POLLIN, 0}}};
    if (poll(wanted.data(), wanted.size(), milliseconds_until(deadline)) > 0) return wanted[1].revents == 0;
    if (monotonic_now() >= deadline) return false;
  }
}

void close_all_except(std::initializer_list<int> kept) {
  std::vector<int> sorted(kept);
  std::ranges::sort(sorted);
  unsigned first = STDERR_FILENO + 1;
  for (const int descriptor : sorted) {
    if (descriptor <= STDERR_FILENO) continue;
    close_between(first, static_cast<unsigned>(descriptor) - 1);
    first = static_cast<unsigned>(descriptor) + 1;
  }
  close_between(first, ~0U);
  Fd null(open("/dev/null", O_RDWR));
  for (int standard = 0; standard <= STDERR_FILENO; ++standard) {
    if (!std::ranges::binary_search(sorted, standard)) dup2(null.get(), standard);
  }
  if (null.get() <= STDERR_FILENO) null.release();
}

void plug_standard_descriptors() {
  for (int standard = 0; standard <= STDERR_FILENO; ++standard) {
    if (fcntl(standard, F_GETFD) < 0) Fd(open("/dev/null", O_RDWR | O_CLOEXEC)).release();
  }
}

}  // namespace berth
