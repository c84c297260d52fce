#include "programs/top/log_view.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <span>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr std::int64_t kTailBytes = 256 << 10U;
constexpr size_t kTabStop = 8;
constexpr size_t kLongestLogLine = 2000;

// `text` starts just after an escape.
size_t length_of_sequence(std::string_view text) {
  if (text.starts_with(']')) {
    const size_t end = text.find_first_of("\a\x1b");
    return end == std::string_view::npos ? text.size() : end + (text[end] == '\a' ? 1 : 0);
  }
  const char least_final = text.starts_with('[') ? '@' : '0';
  size_t length = text.starts_with('[') ? 1 : 0;
  while (length < text.size() && text[length] >= ' ' && text[length] < least_final) ++length;
  return std::min(length + 1, text.size());
}

std::string plain_line(std::string_view raw) {
  std::string line;
  size_t measured = 0;
  size_t column = 0;
  bool starts_over = false;
  while (!raw.empty()) {
    const char letter = raw[0];
    raw.remove_prefix(1);
    if (letter == '\x1b') raw.remove_prefix(length_of_sequence(raw));
    starts_over = starts_over || letter == '\r';
    if (letter == '\x1b' || letter == '\r') continue;
    if (std::exchange(starts_over, false)) {
      line.clear();
      measured = column = 0;
    }
    if (letter != '\t') {
      line += letter;
      continue;
    }
    column += display_width(printable(std::string_view(line).substr(measured)));
    line.append(kTabStop - column % kTabStop, ' ');
    measured = line.size();
    column = 0;
  }
  return printable(line, kLongestLogLine);
}

std::string_view without_characters(std::string_view text, size_t count) {
  for (; count > 0 && !text.empty(); --count) {
    text.remove_prefix(1);
    while (!text.empty() && (static_cast<unsigned char>(text[0]) & 0xC0U) == 0x80U) text.remove_prefix(1);
  }
  return text;
}

size_t log_rows(const Surface& surface) { return less(surface.rows, 2); }

}  // namespace

std::vector<std::string> plain_lines(std::string_view output) {
  std::vector<std::string> lines;
  if (output.empty()) return lines;
  if (output.ends_with('\n')) output.remove_suffix(1);
  for (const std::string_view raw : split(output, '\n')) lines.push_back(plain_line(raw));
  return lines;
}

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
  const std::int64_t start = std::max<std::int64_t>(about.st_size - kTailBytes, 0);
  std::string tail(static_cast<size_t>(about.st_size - start), '\0');
  tail.resize(static_cast<size_t>(std::max<ssize_t>(pread(file.get(), tail.data(), tail.size(), start), 0)));
  lines_ = plain_lines(tail);
  if (start > 0 && lines_.size() > 1) lines_[0] = "[`berth logs` prints what came before this]";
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
