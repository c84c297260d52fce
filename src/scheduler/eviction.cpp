#include "scheduler/eviction.hpp"

#include <algorithm>

namespace berth {

std::optional<Eviction> plan_eviction(const Request& request, std::vector<Hold> shortfalls,
                                      std::span<const Ledger> ledgers,
                                      const FindCandidates& find_candidates) {
  if (request.grows != 0 || request.has_claim) return std::nullopt;
  std::ranges::stable_sort(shortfalls, {}, &Hold::bytes);
  Eviction eviction{request.id};
  size_t devices = 0;
  for (const auto& [device, shortfall] : shortfalls) {
    std::vector<Candidate> candidates = find_candidates(request.id, device);
    for (Candidate& candidate : candidates) {
      // One that is still loading has no idle model to unload.
      if (const Ledger::Account* account = ledgers[device].account(candidate.lease))
        candidate.bytes = account->terms.starts_alone ? 0 : account->charge();
    }
    std::ranges::stable_sort(candidates, std::greater{}, &Candidate::bytes);
    Bytes freed = 0;
    auto end = candidates.begin();
    while (freed < shortfall && end != candidates.end()) freed += (end++)->bytes;
    if (freed < shortfall) continue;
    eviction.chosen.insert(eviction.chosen.end(), candidates.begin(), end);
    if (++devices == request.device_count) break;
  }
  if (devices < request.device_count || eviction.chosen.empty()) return std::nullopt;
  return eviction;
}

}  // namespace berth
