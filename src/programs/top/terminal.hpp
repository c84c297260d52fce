#pragma once

#include <memory>
#include <optional>

#include "programs/top/line.hpp"

namespace berth {

/// A key that is no character is one of these; any other is its ASCII code.
enum class Key : std::int16_t {
  tab = '\t',
  enter = '\n',
  escape = 27,
  backspace = 127,
  up = 256,
  down,
  left,
  right,
  page_up,
  page_down,
  home,
  end,
  other
};

[[nodiscard]] constexpr Key key_of(char letter) { return static_cast<Key>(letter); }

/// The whole screen, through ncurses. Destroying it gives the terminal back as it was.
class Terminal {
 public:
  [[nodiscard]] static Result<std::unique_ptr<Terminal>> open();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  [[nodiscard]] Surface surface() const;
  void draw(const Lines& lines) const;
  /// After SIGWINCH or SIGCONT, and for Ctrl-L: takes the size anew and paints everything again.
  static void start_afresh();
  /// Does not wait.
  [[nodiscard]] static std::optional<Key> read_key();
  [[nodiscard]] static bool has_hung_up();

 private:
  Terminal(bool color, bool unicode) : color_(color), unicode_(unicode) {}

  bool color_;
  bool unicode_;
};

}  // namespace berth
