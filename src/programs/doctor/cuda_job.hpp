#pragma once

#include <string_view>

#include "base/units.hpp"

namespace berth {

/// With this as its first argument, berth-doctor is the test job of `berth doctor --gpu`.
constexpr std::string_view kCudaJobWord = "cuda-job";
constexpr Bytes kCudaJobBytes = 256 * kMiB;

// The job takes three steps. After each it prints a line, and waits for a line on its standard input, so that
// the doctor can look at the readings in between. A line is one of these words, a space, and its text.
/// The text is the card's UUID in hex digits, a space, and the nanoseconds that the step took.
constexpr std::string_view kCudaStarted = "started";
/// The text of these two is the nanoseconds that the step took.
constexpr std::string_view kCudaAllocated = "allocated";
constexpr std::string_view kCudaFreed = "freed";
/// This takes the place of any of the others, and its text says why.
constexpr std::string_view kCudaFailed = "failed";

/// Returns its exit status.
[[nodiscard]] int run_cuda_job();

}  // namespace berth
