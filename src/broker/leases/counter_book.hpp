#pragma once

#include "protocol/status.hpp"

namespace berth {

/// Counts what the broker has done since it started.
class CounterBook {
 public:
  CounterBook();

  void note_grant(Duration waited);
  void note_refusal(ErrorCode code);
  void note_overrun() { ++counters_.overruns; }

  [[nodiscard]] const Counters& counters() const { return counters_; }

 private:
  Counters counters_;
};

}  // namespace berth
