#pragma once

#include "programs/replay/playback.hpp"
#include "ui/console.hpp"

namespace berth::replay {

/// `2 x 24G + 1 x 80G`.
[[nodiscard]] std::string describe_cards(const std::vector<Bytes>& cards);

[[nodiscard]] std::string to_table(std::span<const Outcome> outcomes, const Display& display);
[[nodiscard]] std::string report_as_json(std::span<const Outcome> outcomes);

}  // namespace berth::replay
