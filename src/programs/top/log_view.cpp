#include "programs/top/log_view.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <span>

#include "base/text.hpp"
#include "os/stream.hpp"
#include "ui/plain_lines.hpp"

namespace berth {
namespace {

constexpr std::int64_t kTailBytes = 256 << 10U;

std::string_view without_characters(std::string_view text, size_t count) {
  for (; count > 0 && !text.empty(); --count) {
    text.remove_prefix(1);
    while (!text.empty() && (static_cast<unsigned char>(text[0]) & 0xC0U) == 0x80U) text.remove_prefix(1);
  }
  return text;
}

size_t log_rows(const Surface& surface) { return less(surface.rows, 2); }

}  // namespace

void LogView::refresh() {
  if (scrolled_back_ > 0) return;
  why_empty_ = "Nothing has been written yet.";
  // Without O_NONBLOCK a FIFO in the log's place would hang the screen.
  const Fd file(open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat about {};
  if (!file || fstat(file.get(), &about) != 0) {
    if (errno != ENOENT) why_empty_ = "The log cannot be read: " + errno_text(errno);
    return;
  }
  if (!S_ISREG(about.st_mode)) why_empty_ = "The job's output does not go to a file.";
  if (!S_ISREG(about.st_mode) || std::exchange(size_read_, about.st_size) == about.st_size) return;
  lines_ = plain_lines(read_tail(path_, 0, kTailBytes));
  if (about.st_size > kTailBytes && lines_.size() > 1)
    lines_[0] = "[`berth logs` prints what came before this]";
}

void LogView::on_key(Key key, const Surface& surface) {
  const size_t page = log_rows(surface);
  if (key == Key::up || key == key_of('k')) ++scrolled_back_;
  if (key == Key::down || key == key_of('j')) scrolled_back_ = less(scrolled_back_, 1);
  if (key == Key::page_up) scrolled_back_ += page;
  if (key == Key::page_down || key == key_of(' ')) scrolled_back_ = less(scrolled_back_, page);
  if (key == Key::home || key == key_of('g')) scrolled_back_ = lines_.size();
  if (key == Key::end || key == key_of('G')) scrolled_back_ = 0;
  if (key == Key::left) scrolled_right_ = less(scrolled_right_, surface.columns / 2);
  if (key == Key::right) scrolled_right_ = std::min(scrolled_right_ + surface.columns / 2, kLongestLogLine);
  scrolled_back_ = std::min<size_t>(scrolled_back_, less(lines_.size(), page));
  refresh();
}

Lines LogView::render(const Surface& surface) const {
  Line heading(formatted(" {} ", title_), {Ink::plain, true, true});
  const Line mode = scrolled_back_ == 0 ? Line("following", {Ink::green}) : Line("paused", kCaution);
  Lines lines{heading.add("  " + path_, kFaint).end_with(mode, surface.columns)};
  if (lines_.empty()) lines.emplace_back(why_empty_, kFaint);
  const size_t end = lines_.size() - scrolled_back_;
  const size_t count = std::min(end, log_rows(surface));
  for (const std::string& line : std::span(lines_).subspan(end - count, count))
    lines.emplace_back(without_characters(line, scrolled_right_));
  lines.resize(log_rows(surface) + 1);
  lines.push_back(key_line(
      {{"q", "back"}, {surface.unicode ? "↑↓←→" : "arrows", "scroll"}, {"End", "follow"}}, surface.columns));
  return lines;
}

}  // namespace berth
