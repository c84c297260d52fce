#pragma once

#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "base/units.hpp"

namespace berth {

/// Owns a descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int descriptor) : descriptor_(descriptor) {}
  Fd(Fd&& other) noexcept : descriptor_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;
  ~Fd() { reset(); }

  [[nodiscard]] int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }
  int release() { return std::exchange(descriptor_, -1); }
  /// Leaves errno as it was.
  void reset(int descriptor = -1);

 private:
  int descriptor_ = -1;
};

[[nodiscard]] std::string errno_text(int number);
/// "cannot <action>: <errno's text>"
[[nodiscard]] Failure system_failure(std::string_view action);

/// At most `limit` bytes of a file; on failure errno says why.
[[nodiscard]] std::optional<std::string> read_file(const std::string& path, size_t limit = 64 << 10U);
/// Something could not be looked at, so nothing may be concluded about it. Whoever catches this looks again
/// later.
struct CannotLook : std::runtime_error {
  /// The cause is taken from errno.
  explicit CannotLook(const std::string& path)
      : std::runtime_error(system_failure("look at " + path).value().message) {}
};
/// Whether errno says that the host has run out of something, which says nothing of what was asked for.
[[nodiscard]] bool is_shortage(int error);
/// Descriptors are given out lowest first. So if this one is among the last `spare` that the limit allows,
/// keeping it would leave too few for looking at files and processes.
[[nodiscard]] bool is_among_last_descriptors(int descriptor, int spare);

/// A file that holds one number, as in sysfs.
[[nodiscard]] std::optional<std::uint64_t> read_number(const std::string& path, int base = 10);
/// The number after `key` on the line that starts with it, as in /proc/meminfo.
[[nodiscard]] std::optional<std::uint64_t> number_after(std::string_view text, std::string_view key);
/// Empty if it cannot be listed.
[[nodiscard]] std::vector<std::string> list_folder(const std::string& path);
[[nodiscard]] bool exists(const std::string& path);
/// Only if it is known not to be there. Ask this before making a file anew: one that cannot be looked at may
/// be there.
[[nodiscard]] bool is_missing(const std::string& path);
/// With its parents; those that it makes are private.
[[nodiscard]] Result<> make_folder(const std::string& path);

bool write_all(int descriptor, std::string_view text);
/// False if the deadline came first, or `interrupt` is readable. Either descriptor may be -1.
[[nodiscard]] bool wait_readable(int descriptor, Time deadline, int interrupt = -1);

/// Closes every descriptor but `kept`, and points the standard three that are not kept at /dev/null.
void close_all_except(std::initializer_list<int> kept);
/// Plugs closed standard descriptors, so that a socket never becomes stderr. A command still finds them
/// closed.
void plug_standard_descriptors();

}  // namespace berth
