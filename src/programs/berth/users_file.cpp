#include "programs/berth/users_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/text.hpp"
#include "os/stream.hpp"
#include "queue/sweep.hpp"

namespace berth {

std::string source_name(const std::string& file) { return file == "-" ? "standard input" : quote(file); }

Result<std::string> read_users_file(const std::string& file, std::string_view wanted) {
  const Fd opened(file == "-" ? dup(STDIN_FILENO) : open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  auto bytes = opened ? read_all(opened.get(), kMaxCommandFileBytes + 1) : std::nullopt;
  if (!bytes) {
    const std::string cause = errno_text(errno);
    return fail(ErrorCode::invalid, "{} cannot be read: {}; give {}", source_name(file), cause, wanted);
  }
  if (bytes->size() > kMaxCommandFileBytes)
    return fail(ErrorCode::invalid, "{} is over 64 MiB; submit it in parts, or use --array",
                source_name(file));
  return std::move(*bytes);
}

}  // namespace berth
