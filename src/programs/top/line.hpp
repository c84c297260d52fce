#pragma once

#include <vector>

#include "scheduler/request.hpp"
#include "ui/status_view.hpp"

namespace berth {

/// The last is the first of kLeaseInks.
enum class Ink : std::uint8_t { plain, faint, red, yellow, green, foreign, lease };
constexpr int kLeaseInks = 6;

/// The same in the bars and in the table, for as long as the lease lives.
[[nodiscard]] inline Ink ink_of(LeaseId lease) {
  return static_cast<Ink>(static_cast<LeaseId>(Ink::lease) + lease % kLeaseInks);
}

struct Pen {
  Ink ink = Ink::plain;
  bool bold = false;
  bool reverse = false;
};
constexpr Pen kBold{Ink::plain, true};
constexpr Pen kFaint{Ink::faint};
constexpr Pen kAlarm{Ink::red, true};
constexpr Pen kCaution{Ink::yellow};

[[nodiscard]] constexpr Pen pen_for(Tone tone) {
  if (tone == Tone::alarm) return kAlarm;
  return tone == Tone::caution ? kCaution : Pen{};
}

/// One row of the screen. Whatever text is added, it holds only what is safe to show.
class Line {
 public:
  struct Span {
    std::string text;
    Pen pen;
  };

  Line() = default;
  explicit Line(std::string_view text, Pen pen = {}) { add(text, pen); }

  Line& add(std::string_view text, Pen pen = {});
  Line& add(const Line& other);
  /// Cuts it, or pads it with spaces.
  Line& fit(size_t columns);
  /// Puts `other` at the right edge. It is this line that gives way.
  Line& end_with(const Line& other, size_t columns);
  Line& set_ink(Ink ink);

  [[nodiscard]] size_t width() const { return width_; }
  [[nodiscard]] const std::vector<Span>& spans() const { return spans_; }

 private:
  std::vector<Span> spans_;
  size_t width_ = 0;
};
using Lines = std::vector<Line>;

/// What there is to draw on.
struct Surface {
  size_t columns = 80;
  size_t rows = 24;
  bool color = false;
  bool unicode = false;
};

[[nodiscard]] std::string repeated(std::string_view text, size_t count);
/// Broken at spaces into exactly `rows` lines; what is too much is cut from the last.
[[nodiscard]] Lines wrapped(std::string_view text, Pen pen, size_t columns, size_t rows);
/// The bottom row: each key and what it does, as many as fit whole.
[[nodiscard]] Line key_line(const std::vector<std::pair<std::string_view, std::string_view>>& keys,
                            size_t columns);

}  // namespace berth
