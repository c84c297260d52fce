#include "base/result.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace berth {
namespace {

constexpr auto kCodeNames =
    std::to_array<std::string_view>({"busy", "timed_out", "queue_full", "gpu_in_use", "no_healthy_device",
                                     "never_fits", "invalid", "cancelled", "closed", "denied", "no_device",
                                     "not_found", "unavailable", "system", "would_deadlock", "preempted"});

}  // namespace

std::string_view to_string(ErrorCode code) noexcept {
  const auto index = static_cast<size_t>(code) - 1;
  return index < kCodeNames.size() ? kCodeNames[index] : "system";
}

bool is_temporary(ErrorCode code) noexcept {
  return code <= ErrorCode::no_healthy_device || code == ErrorCode::preempted;
}

std::optional<ErrorCode> parse_error_code(std::string_view name) {
  const auto* found = std::ranges::find(kCodeNames, name);
  return found == kCodeNames.end() ? std::nullopt
                                   : std::optional(static_cast<ErrorCode>(found - kCodeNames.begin() + 1));
}

void broken_invariant(const char* what) { throw std::logic_error(formatted("a bug in berth: not {}", what)); }

}  // namespace berth
