#include "programs/top/terminal.hpp"

// Its macros would take names such as `move` and `erase`.
#define NCURSES_NOMACROS
#include <curses.h>
#include <langinfo.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <clocale>

#include "base/text.hpp"
#include "os/environment.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

struct Pigment {
  short of_8;
  /// Middle tones, which show on a light background and on a dark one.
  short of_256;
};
// In the order of Ink.
constexpr std::array<Pigment, static_cast<size_t>(Ink::lease) + kLeaseInks> kPigments{{
    {-1, -1},
    {-1, 244},
    {COLOR_RED, 203},
    {COLOR_YELLOW, 172},
    {COLOR_GREEN, 71},
    {-1, 247},
    {COLOR_CYAN, 37},
    {COLOR_BLUE, 69},
    {COLOR_GREEN, 71},
    {COLOR_MAGENTA, 134},
    {COLOR_YELLOW, 143},
    {COLOR_MAGENTA, 168},
}};
constexpr int kEscapeDelayMs = 50;

bool locale_is_utf8() { return std::string_view(nl_langinfo(CODESET)) == "UTF-8"; }

bool start_colors() {
  if (!has_colors() || start_color() != OK || use_default_colors() != OK) return false;
  for (size_t ink = 1; ink < kPigments.size(); ++ink)
    init_pair(static_cast<short>(ink), COLORS >= 256 ? kPigments[ink].of_256 : kPigments[ink].of_8, -1);
  return true;
}

// A `?` for each column of anything else, so that tables stay lined up.
std::string as_ascii(std::string_view text) {
  std::string ascii;
  while (!text.empty()) {
    size_t length = 1;
    while (length < text.size() && (static_cast<unsigned char>(text[length]) & 0xC0U) == 0x80U) ++length;
    ascii += length == 1 ? std::string(1, text[0]) : std::string(display_width(text.substr(0, length)), '?');
    text.remove_prefix(length);
  }
  return ascii;
}

}  // namespace

Result<std::unique_ptr<Terminal>> Terminal::open() {
  const Display display = Display::of(STDOUT_FILENO);
  if (!display.is_terminal || isatty(STDIN_FILENO) != 1) {
    return fail(
        ErrorCode::invalid,
        "`berth top` needs a terminal that can move its cursor; use `berth status` here, or `ssh -t`");
  }
  setlocale(LC_CTYPE, "");
  // SSH often passes on a locale that this machine lacks.
  if (display.unicode && !locale_is_utf8()) setlocale(LC_CTYPE, "C.UTF-8");
  // The portable build brings its own ncurses, which does not know where a distribution keeps its terminals.
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", 0);
  if (newterm(nullptr, stdout, stdin) == nullptr) {
    return fail(ErrorCode::invalid, "TERM is {}, which this machine does not know; try TERM=xterm-256color",
                quote(setting("TERM").value_or("")));
  }
  cbreak();
  noecho();
  nodelay(stdscr, true);
  set_escdelay(kEscapeDelayMs);
  // Else a key that is held down keeps the screen from being drawn.
  typeahead(-1);
  curs_set(0);
  start_afresh();
  return std::unique_ptr<Terminal>(new Terminal(display.color && start_colors(), locale_is_utf8()));
}

Terminal::~Terminal() { endwin(); }

Surface Terminal::surface() const {
  return {static_cast<size_t>(COLS), static_cast<size_t>(LINES), color_, unicode_};
}

void Terminal::draw(const Lines& lines) const {
  werase(stdscr);
  for (int row = 0; row < LINES && static_cast<size_t>(row) < lines.size(); ++row) {
    wmove(stdscr, row, 0);
    Line line = lines[static_cast<size_t>(row)];
    for (const auto& [text, pen] : line.fit(static_cast<size_t>(COLS)).spans()) {
      const bool is_dim = pen.ink == Ink::faint && !(color_ && COLORS >= 256);
      const attr_t attributes =
          (pen.bold ? A_BOLD : 0) | (pen.reverse ? A_REVERSE : 0) | (is_dim ? A_DIM : 0);
      wattr_set(stdscr, attributes, color_ ? static_cast<short>(pen.ink) : short{0}, nullptr);
      waddstr(stdscr, unicode_ ? text.c_str() : as_ascii(text).c_str());
    }
  }
  wrefresh(stdscr);
}

void Terminal::start_afresh() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0)
    resize_term(size.ws_row, size.ws_col);
  // After Ctrl-Z ncurses would ask for the arrow keys' codes again only once the first had been lost.
  keypad(stdscr, true);
  clearok(curscr, true);
}

std::optional<Key> Terminal::read_key() {
  switch (const int code = wgetch(stdscr)) {
    case ERR: return std::nullopt;
    case KEY_UP: return Key::up;
    case KEY_DOWN: return Key::down;
    case KEY_LEFT: return Key::left;
    case KEY_RIGHT: return Key::right;
    case KEY_PPAGE: return Key::page_up;
    case KEY_NPAGE: return Key::page_down;
    case KEY_HOME: return Key::home;
    case KEY_END: return Key::end;
    case '\r':
    case KEY_ENTER: return Key::enter;
    case '\b':
    case KEY_BACKSPACE: return Key::backspace;
    default: return code <= 127 ? static_cast<Key>(code) : Key::other;
  }
}

bool Terminal::has_hung_up() {
  pollfd input{STDIN_FILENO, 0, 0};
  return poll(&input, 1, 0) > 0;
}

}  // namespace berth
