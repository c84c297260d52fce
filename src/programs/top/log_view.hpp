#pragma once

#include "os/file.hpp"
#include "programs/top/terminal.hpp"

namespace berth {

/// The end of a job's log, followed as it grows.
class LogView {
 public:
  LogView(std::string title, std::string path) : title_(std::move(title)), path_(std::move(path)) {}

  /// Reads the file again if it has changed, unless the user has scrolled back.
  void refresh();
  void on_key(Key key, const Surface& surface);
  [[nodiscard]] Lines render(const Surface& surface) const;

 private:
  std::string title_;
  std::string path_;
  std::vector<std::string> lines_;
  std::string why_empty_;
  std::int64_t size_read_ = -1;
  /// Lines below the screen; none while following.
  size_t scrolled_back_ = 0;
  size_t scrolled_right_ = 0;
};

}  // namespace berth
