#pragma once

#include <array>

#include "programs/serve/settings.hpp"

namespace berth {

/// The file of servers, which is read again when it or its token has been edited.
class ServeFile {
 public:
  /// `token` is used while the file names none.
  ServeFile(std::string path, std::optional<std::string> token)
      : path_(std::move(path)), token_(std::move(token)) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] Result<ServeSettings> read();
  /// True once the file differs from what was read, and has then stayed the same for one more look. An editor
  /// may be half way through writing it before that.
  [[nodiscard]] bool was_edited(Time now);
  [[nodiscard]] Time next_look() const { return next_look_; }

 private:
  /// Of this file, and of its token's.
  using Stamp = std::array<std::array<std::int64_t, 4>, 2>;
  [[nodiscard]] Stamp stamp() const;

  std::string path_;
  std::optional<std::string> token_;
  std::string token_file_;
  Stamp when_read_{};
  Stamp last_seen_{};
  Time next_look_ = kLongAgo;
};

}  // namespace berth
