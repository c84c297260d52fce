#pragma once

#include "base/result.hpp"

namespace berth {

/// Whether the active window on DISPLAY is full screen, and not a job's. Connects anew each time, so the
/// server may come and go. May never return.
[[nodiscard]] Result<bool> x11_is_full_screen();

}  // namespace berth
