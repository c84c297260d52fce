#include "ui/table.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace berth {

Color color_for(Tone tone) {
  if (tone == Tone::alarm) return Color::red;
  return tone == Tone::caution ? Color::yellow : Color::plain;
}

std::string painted(std::string_view text, Color color, const Display& display) {
  constexpr std::array kCodes{0, 1, 2, 31, 32, 33, 36};
  if (!display.color || color == Color::plain || text.empty()) return std::string(text);
  return formatted("\x1b[{}m{}\x1b[0m", kCodes.at(static_cast<size_t>(color)), text);
}

Table::Table(const std::vector<std::string_view>& headings) : rows_(1) {
  for (const std::string_view heading : headings) {
    const std::string_view marks = heading.substr(0, heading.find_first_not_of("?>"));
    aligned_right_.push_back(marks.ends_with('>'));
    is_optional_.push_back(marks.starts_with('?'));
    rows_[0].push_back({std::string(heading.substr(marks.size())), Color::bold});
  }
}

std::string Table::render(const Display& display) const {
  std::vector<size_t> widths(aligned_right_.size());
  std::vector<bool> is_left_out = is_optional_;
  for (const auto& row : rows_) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], display_width(row[column].text));
      if (&row != rows_.data() && !row[column].text.empty()) is_left_out[column] = false;
    }
  }
  std::string text;
  for (const auto& row : rows_) {
    for (size_t column = 0; column < row.size(); ++column) {
      if (is_left_out[column]) continue;
      const size_t padding = widths[column] - display_width(row[column].text);
      text.append(aligned_right_[column] ? padding : 0, ' ');
      text += painted(row[column].text, row[column].color, display);
      text.append(aligned_right_[column] ? 2 : padding + 2, ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace berth
