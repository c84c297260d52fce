#pragma once

#include "protocol/status.hpp"

namespace berth {

/// Counts what the broker has done since it started.
class CounterBook {
 public:
  CounterBook();

  void note_grant(Duration waited);
  void note_refusal(ErrorCode code);
  void note_outcome(Uid uid, LeaseOutcome outcome);
  void note_overrun() { ++counters_.overruns; }
  void note_preemption() { ++counters_.preemptions; }
  void note_cap_refusals(std::uint64_t count) { counters_.cap_refusals += count; }

  [[nodiscard]] const Counters& counters() const { return counters_; }

 private:
  Counters counters_;
};

}  // namespace berth
