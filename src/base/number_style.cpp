#include "base/number_style.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

bool is_numeral(char letter) { return letter >= '0' && letter <= '9'; }
bool is_mark(char letter) { return letter == '.' || letter == ','; }
char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

// The length of the space or apostrophe that `text` starts with, if three digits follow it.
size_t group_gap(std::string_view text) {
  for (const std::string_view gap : {" ", "'", "\u00A0", "\u202F", "\u2019"}) {
    if (!text.starts_with(gap)) continue;
    const std::string_view rest = text.substr(gap.size());
    if (std::ranges::find_if_not(rest, is_numeral) - rest.begin() == 3) return gap.size();
  }
  return 0;
}

// Takes the leading digits and marks off `cell`.
std::string take_number(std::string_view& cell) {
  std::string number;
  for (;;) {
    size_t length = 0;
    while (length < cell.size() && (is_numeral(cell[length]) || is_mark(cell[length]))) ++length;
    number += cell.substr(0, length);
    cell.remove_prefix(length);
    const size_t gap = cell.empty() || length == 0 || length > 3 ? 0 : group_gap(cell);
    if (gap == 0) return number;
    cell.remove_prefix(gap);
  }
}

bool is_grouped(std::string_view digits, char mark) {
  if (digits.size() % 4 == 0 || digits[0] == '0') return false;
  for (size_t at = 0; at < digits.size(); ++at) {
    if ((digits.size() - at) % 4 == 0 ? digits[at] != mark : !is_numeral(digits[at])) return false;
  }
  return true;
}

// The decimal mark that its own shape shows a number to use, or zero.
char evident_decimal_mark(std::string_view number) {
  const auto last = std::find_if(number.rbegin(), number.rend(), is_mark);
  if (last == number.rend()) return 0;
  if (!is_grouped(number, *last)) return std::ranges::count(number, *last) == 1 ? *last : '\0';
  return std::ranges::count(number, *last) > 1 ? other_mark(*last) : '\0';
}

}  // namespace

void NumberStyle::learn_from(std::string_view cell) {
  if (std::ranges::none_of(cell, is_mark)) return;
  const char mark = evident_decimal_mark(take_number(cell));
  saw_decimal_point_ |= mark == '.';
  saw_decimal_comma_ |= mark == ',';
}

Result<std::string> NumberStyle::standard(std::string_view cell) const {
  std::string_view rest = cell;
  std::string number = take_number(rest);
  const auto first_mark = std::ranges::find_if(number, is_mark);
  if (first_mark == number.end()) return std::move(number.append(rest));

  char decimal = evident_decimal_mark(number);
  if (decimal == 0 && is_grouped(number, *first_mark)) {
    if (saw_decimal_point_ != saw_decimal_comma_) {
      decimal = saw_decimal_point_ ? '.' : ',';
    } else if (*first_mark == '.' && point_by_default_ && !saw_decimal_comma_) {
      decimal = '.';
    } else {
      return fail(ErrorCode::invalid,
                  "{} could have a decimal mark or a thousands separator; write it as {}0 or as {}{}",
                  quote(cell), number, number.substr(0, number.size() - 4), number.substr(number.size() - 3));
    }
  }
  const std::string_view whole = std::string_view(number).substr(0, number.find(decimal));
  if (decimal == 0 || (std::ranges::any_of(whole, is_mark) && !is_grouped(whole, other_mark(decimal))))
    return fail(ErrorCode::invalid, "{} is not a number; write it like 1234.5", quote(cell));
  std::erase(number, other_mark(decimal));
  std::ranges::replace(number, ',', '.');
  return std::move(number.append(rest));
}

}  // namespace berth
