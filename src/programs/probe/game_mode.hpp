#pragma once

#include "base/result.hpp"

namespace berth {

/// Whether a program that is not a job's has registered with Feral's GameMode on the user's bus. False if it
/// is installed but not running, and it is never started. May never return.
[[nodiscard]] Result<bool> game_mode_has_game();

}  // namespace berth
