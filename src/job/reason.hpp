#pragma once

#include <variant>

#include "base/result.hpp"
#include "protocol/cause.hpp"
#include "scheduler/wait_reason.hpp"

namespace berth {

/// Why a job waits or did not succeed: a cause of its own, the broker's reason for a wait, or the broker's
/// refusal. Scripts see it as one word.
class Reason {
 public:
  Reason(Cause cause = Cause::none) : value_(cause) {}
  Reason(WaitReason reason) : value_(reason) {}
  Reason(ErrorCode refusal) : value_(refusal) {}

  [[nodiscard]] static Reason parse(std::string_view word) {
    if (const auto cause = value_named<Cause>(word)) return *cause;
    if (const auto refusal = parse_error_code(word)) return *refusal;
    return value_named<WaitReason>(word).value_or(WaitReason::unknown);
  }
  friend std::string_view to_string(const Reason& reason) {
    return std::visit([](auto value) { return to_string(value); }, reason.value_);
  }
  bool operator==(const Reason&) const = default;

 private:
  std::variant<Cause, WaitReason, ErrorCode> value_;
};

}  // namespace berth
