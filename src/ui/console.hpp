#pragma once

#include <string>
#include <string_view>

#include "job/command.hpp"
#include "scheduler/request.hpp"

namespace berth {

constexpr int kExitTryAgain = 75;
constexpr int kExitRefused = 125;

/// One line on stderr, after "berth: ".
void say(std::string_view text);
/// Says it with its code, and returns the exit status for it.
int report(const Error& error);
/// To stdout. A failed write is an error: a script must not take half an answer for the whole.
[[nodiscard]] Result<> print(std::string_view text);

/// Prints a long text as it is made, in pieces that are worth a system call.
class Pages {
 public:
  [[nodiscard]] Result<> add(std::string_view text) {
    return text_.append(text).size() < (60U << 10U) ? Result<>() : finish();
  }
  [[nodiscard]] Result<> finish() {
    return print(text_).map([&] { text_.clear(); });
  }

 private:
  std::string text_;
};

/// What the place that output goes to can show.
struct Display {
  bool is_terminal = false;
  bool color = false;
  bool unicode = false;
  size_t columns = std::string::npos;

  [[nodiscard]] static Display of(int descriptor);
};

/// Its login name, or its number.
[[nodiscard]] std::string user_name(Uid uid);

/// Says why, and returns the exit status for it.
int explain(const CannotRun& problem);

}  // namespace berth
