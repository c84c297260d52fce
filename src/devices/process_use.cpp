#include "devices/process_use.hpp"

#include <algorithm>

namespace berth {

ProcessUse& entry_for(std::vector<ProcessUse>& uses, const ProcessUse& fresh) {
  const auto found = std::ranges::find(uses, fresh.pid, &ProcessUse::pid);
  return found != uses.end() ? *found : uses.emplace_back(fresh);
}

// A process that is missing from one of the lists had nothing then.
std::vector<ProcessUse> reconcile(const std::vector<ProcessUse>& before, std::vector<ProcessUse> after) {
  for (ProcessUse gone : before) {
    gone.bytes = gone.most_bytes = 0;
    entry_for(after, gone);
  }
  for (ProcessUse& use : after) {
    const auto earlier = std::ranges::find(before, use.pid, &ProcessUse::pid);
    const ProcessUse then = earlier == before.end() ? ProcessUse{use.pid, 0} : *earlier;
    use.bytes = use.bytes && then.bytes ? std::min(use.bytes, then.bytes) : std::nullopt;
    use.most_bytes = std::max(use.most_bytes, then.most_bytes);
  }
  return after;
}

}  // namespace berth
