#include "programs/top/line.hpp"

#include "base/text.hpp"

namespace berth {

Line& Line::add(std::string_view text, Pen pen) {
  if (text.empty()) return *this;
  spans_.push_back({printable(text), pen});
  width_ += display_width(spans_.back().text);
  return *this;
}

Line& Line::add(const Line& other) {
  spans_.insert(spans_.end(), other.spans_.begin(), other.spans_.end());
  width_ += other.width_;
  return *this;
}

Line& Line::fit(size_t columns) {
  while (width_ > columns) {
    const Span last = std::move(spans_.back());
    spans_.pop_back();
    width_ -= display_width(last.text);
    if (width_ < columns) add(cut_to_width(last.text, columns - width_), last.pen);
  }
  return add(std::string(columns - width_, ' '));
}

Line& Line::end_with(const Line& other, size_t columns) {
  if (other.width() == 0) return fit(columns);
  return fit(less(columns, other.width() + 1)).add(" ").add(other).fit(columns);
}

Line& Line::set_ink(Ink ink) {
  for (Span& span : spans_) span.pen.ink = ink;
  return *this;
}

std::string repeated(std::string_view text, size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

Lines wrapped(std::string_view text, Pen pen, size_t columns, size_t rows) {
  std::vector<std::string> texts(1);
  for (const std::string_view word : split(text, ' ')) {
    const bool fits = display_width(texts.back()) + 1 + display_width(word) <= columns;
    if (!fits && !texts.back().empty() && texts.size() < rows) texts.emplace_back();
    texts.back().append(texts.back().empty() ? "" : " ").append(word);
  }
  Lines lines;
  for (const std::string& row : texts) lines.emplace_back(row, pen).fit(columns);
  lines.resize(rows);
  return lines;
}

Line key_line(const std::vector<std::pair<std::string_view, std::string_view>>& keys, size_t columns) {
  Line line;
  for (const auto& [key, action] : keys) {
    Line entry(formatted(" {} ", key), {Ink::plain, true, true});
    entry.add(formatted(" {}", action));
    const std::string_view gap = line.width() == 0 ? "" : "  ";
    if (line.width() + gap.size() + entry.width() <= columns) line.add(gap).add(entry);
  }
  return line;
}

}  // namespace berth
