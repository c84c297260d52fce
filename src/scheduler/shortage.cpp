#include "scheduler/shortage.hpp"

namespace berth {
namespace {

constexpr Duration kShortestNotedWait = std::chrono::minutes(1);
constexpr Duration kShortageLasts = std::chrono::hours(12);

}  // namespace

void Shortage::note_grant(const Request& request, Bytes bytes, const DeviceSet& usable, Time now) {
  if (now - request.arrived < kShortestNotedWait || request.grows != 0) return;
  // Keeping more than a third of the devices clear would cost too much of their compute.
  if ((now < ends_ && bytes < bytes_) || usable.count() < 3 * request.device_count) return;
  terms_ = request.terms;
  bytes_ = bytes;
  device_count_ = request.device_count;
  usable_ = usable;
  ends_ = now + kShortageLasts;
}

DeviceSet Shortage::spoiled_by(const Terms& terms, std::span<const Ledger> ledgers, Time now) const {
  DeviceSet spoiled;
  if (now >= ends_) return spoiled;
  std::uint32_t with_room = 0;
  for (DeviceSlot device = 0; device < ledgers.size(); ++device) {
    const Ledger& ledger = ledgers[device];
    if (!usable_[device] || terms_.size.amount > ledger.room(terms_.size.unit, terms_.exclusive, 0)) continue;
    if (++with_room > device_count_) return {};
    const Bytes kept = ledger.bytes_for(terms_.size);
    const Bytes taken = ledger.bytes_for(terms.size);
    spoiled[device] =
        taken < kept && (terms_.exclusive || terms.exclusive || kept + taken > ledger.available());
  }
  return spoiled;
}

}  // namespace berth
