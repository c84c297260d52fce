// Host memory that is granted together with a request's devices.
#include <algorithm>

#include "scheduler/scheduler.hpp"

namespace berth {

Terms Scheduler::ram_terms(const Terms& terms, Bytes ram) {
  return {.uid = terms.uid,
          .size = Size::of_bytes(ram),
          .service = terms.service,
          .untracked = terms.untracked,
          .time_limit = terms.time_limit};
}

DeviceSet Scheduler::devices_needed(const Lane::Key& key) const {
  return key.ram == 0 ? key.usable : DeviceSet(key.usable).set(ram_device_);
}

Result<> Scheduler::check_ram(const Request& request) const {
  if (request.ram == 0) return {};
  ensure(ram_device_ != kNoDevice, "a device for host memory");
  const Ledger& ledger = ledgers_[ram_device_];
  if (!ledger.has_been_read() || request.ram <= ledger.ceiling()) return {};
  return fail(ErrorCode::never_fits, "--ram {} is more than {} can hold, {}; ask for {}M or less",
              format_bytes(request.ram), ledger.name(), format_bytes(ledger.ceiling()),
              ledger.ceiling() / kMiB);
}

bool Scheduler::can_hope_for_ram(const Lane::Key& key, Time now) const {
  return key.ram == 0 || key.ram <= ledgers_[ram_device_].eventual_room(Size::Unit::bytes, false,
                                                                        policy_.protect_horizon, now);
}

std::optional<Duration> Scheduler::longest_with_ram(const Lane::Key& key, const Request* asker,
                                                    Time now) const {
  if (key.ram == 0) return kForever;
  if (policy_.max_overtakes == 0 && asker != nullptr && strictly_ahead(*asker, ram_device_, now) != nullptr)
    return std::nullopt;
  const Room room = room_on(ram_device_, {.unit = Size::Unit::bytes}, asker == nullptr ? 0 : asker->id, now);
  if (key.ram <= room.any) return kForever;
  return key.ram <= room.brief ? std::optional(room.window) : std::nullopt;
}

// For a request that nothing keeps off its devices.
void Scheduler::explain_ram(const Request& request, Explanation& explanation, Time now) const {
  const Ledger& ledger = ledgers_[ram_device_];
  if (ledger.is_stale(now) && !ledger.has_failed() && request.ram <= ledger.available()) return;
  if (longest_with_ram(queue_.find(request.id)->lane->key(), &request, now) >= request.terms.time_limit)
    return;
  explanation.reason = WaitReason::ram;
  if (request.ram > ledger.room(Size::Unit::bytes, false, 0)) return;
  const Request* ahead = policy_.max_overtakes == 0 ? strictly_ahead(request, ram_device_, now) : nullptr;
  const Protection* protection = protection_on(ram_device_);
  if (ahead != nullptr) explanation.behind = ahead->id;
  if (protection != nullptr && protection->request != request.id) explanation.behind = protection->request;
}

}  // namespace berth
