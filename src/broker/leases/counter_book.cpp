#include "broker/leases/counter_book.hpp"

#include <algorithm>

namespace berth {

CounterBook::CounterBook() {
  for (const double seconds : {0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14'400.0, 86'400.0})
    counters_.wait_histogram.push_back({seconds, 0});
}

void CounterBook::note_grant(Duration waited) {
  const double seconds = std::chrono::duration<double>(waited).count();
  ++counters_.grants;
  counters_.wait_sum_s += seconds;
  for (WaitBucket& bucket : counters_.wait_histogram) bucket.count += seconds <= bucket.le_s ? 1 : 0;
}

void CounterBook::note_outcome(Uid uid, LeaseOutcome outcome) {
  std::vector<OutcomeCount>& counts = counters_.outcomes;
  const auto same = std::ranges::find_if(
      counts, [&](const OutcomeCount& counted) { return counted.uid == uid && counted.outcome == outcome; });
  ++(same == counts.end() ? counts.emplace_back(OutcomeCount{uid, outcome}) : *same).count;
}

void CounterBook::note_refusal(ErrorCode code) {
  std::vector<RefusalCount>& refusals = counters_.refusals;
  auto entry = std::ranges::lower_bound(refusals, code, {}, &RefusalCount::code);
  if (entry == refusals.end() || entry->code != code) entry = refusals.insert(entry, {code, 0});
  ++entry->count;
}

}  // namespace berth
