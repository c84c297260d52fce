#pragma once

#include "base/units.hpp"

namespace berth {

struct Core;

// These functions tell the requests that cannot start why they wait, and when their time is up.

/// Tells runners of some of their jobs whose reason has changed; the next call goes on from there.
void report_new_reasons(Core& core);
/// Gives the first answers, and refuses those whose time is up.
void answer_waiters(Core& core, bool were_scheduled);
[[nodiscard]] Time deadline_of_waiters(const Core& core);

}  // namespace berth
