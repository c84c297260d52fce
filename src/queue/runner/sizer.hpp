#pragma once

#include "job/learned_peaks.hpp"
#include "queue/job.hpp"

namespace berth {

struct ChosenSize {
  Size size;
  /// In words; empty for the size that the user gave.
  std::string from;
};

/// What a job asks for now. `learned` is the peak of its command.
[[nodiscard]] ChosenSize choose_size(const Job& job, std::optional<Bytes> learned);

}  // namespace berth
