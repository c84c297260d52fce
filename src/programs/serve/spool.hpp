#pragma once

#include "os/file.hpp"

namespace berth {

/// What all requests together may have on disk.
constexpr Bytes kMaxSpooledBytes = 8 * kGiB;

/// Where spools keep their files, and how much they have there.
struct SpoolSpace {
  std::string folder;
  Bytes used = 0;
};

/// The part of a request's body that had to be read to find its model. A little of it stays in memory, and
/// the rest goes to a file that has no name.
class Spool {
 public:
  explicit Spool(SpoolSpace& space) : space_(space) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  Spool(Spool&&) = delete;
  Spool& operator=(Spool&&) = delete;
  ~Spool() { space_.used -= file_bytes_; }

  [[nodiscard]] Result<> append(std::string_view bytes);
  [[nodiscard]] bool is_empty() const { return start_.empty() && read_bytes_ == file_bytes_; }
  /// Removes the next piece from its front.
  [[nodiscard]] Result<std::string> take();

 private:
  SpoolSpace& space_;
  std::string start_;
  Fd file_;
  Bytes file_bytes_ = 0;
  Bytes read_bytes_ = 0;
};

}  // namespace berth
