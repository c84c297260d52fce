#pragma once

#include "programs/replay/playback.hpp"

namespace berth::replay {

/// An SVG document. Each outcome, which must have its stays, gets a strip for each card and one for the
/// waiters; all share one time axis. Its size does not grow with the number of jobs beyond a few hundred.
[[nodiscard]] std::string draw_timeline(std::span<const Job> jobs, std::span<const Outcome> outcomes);

}  // namespace berth::replay
