#pragma once

#include <string>
#include <vector>

#include "ui/console.hpp"
#include "ui/status_view.hpp"

namespace berth {

enum class Color : std::uint8_t { plain, bold, dim, red, green, yellow, cyan };
[[nodiscard]] std::string painted(std::string_view text, Color color, const Display& display);
[[nodiscard]] Color color_for(Tone tone);

/// Columns of printable text, lined up.
class Table {
 public:
  struct Cell {
    std::string text;
    Color color = Color::plain;
  };

  /// A heading that starts with `>` is of a column that is aligned right. One that starts with `?` is of a
  /// column that is left out if it is empty. `?>` is both.
  explicit Table(const std::vector<std::string_view>& headings);
  void add_row(std::vector<Cell> cells) { rows_.push_back(std::move(cells)); }
  [[nodiscard]] std::string render(const Display& display) const;

 private:
  std::vector<bool> aligned_right_;
  std::vector<bool> is_optional_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace berth
