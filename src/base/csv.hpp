#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace berth {

/// The rows of a CSV text with LF line ends. Blank rows, and lines that start with `# `, are skipped.
///
/// Debian's CSV libraries either fix the delimiter at compile time or do not count lines.
class CsvReader {
 public:
  /// `text` must outlive it.
  CsvReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  /// From the next row on, a quote is a letter like any other.
  void ignore_quotes() { has_quoting_ = false; }
  /// False at the end.
  [[nodiscard]] Result<bool> next();
  /// Unquoted and trimmed. Valid until the next row.
  [[nodiscard]] const std::vector<std::string_view>& cells() const { return cells_; }
  /// Where the row starts, from 1.
  [[nodiscard]] size_t line() const { return line_; }
  /// Comments so far that had as many cells as the row before them.
  [[nodiscard]] size_t rows_commented_out() const { return rows_commented_out_; }
  [[nodiscard]] char delimiter() const { return delimiter_; }

 private:
  [[nodiscard]] Result<> take_row();
  [[nodiscard]] Result<std::string_view> take_quoted();
  std::string_view take_plain();

  std::string_view rest_;
  char delimiter_;
  bool has_quoting_ = true;
  size_t line_ = 0;
  size_t rows_commented_out_ = 0;
  size_t next_line_ = 1;
  std::vector<std::string_view> cells_;
  std::deque<std::string> unquoted_;
};

/// Quoted if it has to be, and never a formula to a spreadsheet.
[[nodiscard]] std::string csv_cell(std::string_view text);
/// An unknown figure is an empty cell.
template <typename Number>
[[nodiscard]] std::string csv_number(std::optional<Number> number) {
  return number ? std::to_string(*number) : "";
}

}  // namespace berth
