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
