#include "programs/serve/spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr size_t kSpoolPieceBytes = 128U << 10U;

// O_TMPFILE would do, but NFS lacks it, and home folders are often there.
Fd open_nameless_file(const std::string& folder) {
  std::string path = folder + "/.body-XXXXXX";
  Fd file(mkostemp(path.data(), O_CLOEXEC));
  if (file) unlink(path.c_str());
  return file;
}

}  // namespace

Result<> Spool::append(std::string_view bytes) {
  if (!file_ && start_.size() + bytes.size() <= kSpoolPieceBytes) {
    start_.append(bytes);
    return {};
  }
  if (space_.used + bytes.size() > kMaxSpooledBytes) {
    return fail(ErrorCode::queue_full,
                "requests that have yet to name their model already fill {} of disk; send \"model\" first",
                format_bytes(kMaxSpooledBytes));
  }
  if (!file_) file_ = open_nameless_file(space_.folder);
  if (!file_ || !write_all(file_.get(), bytes))
    return system_failure("keep the request's body in " + quote(space_.folder));
  file_bytes_ += bytes.size();
  space_.used += bytes.size();
  return {};
}

Result<std::string> Spool::take() {
  if (!start_.empty()) return std::exchange(start_, {});
  std::string piece(std::min<Bytes>(kSpoolPieceBytes, file_bytes_ - read_bytes_), '\0');
  if (pread(file_.get(), piece.data(), piece.size(), static_cast<off_t>(read_bytes_)) != std::ssize(piece))
    return system_failure("read the request's body back");
  read_bytes_ += piece.size();
  return piece;
}

}  // namespace berth
