#include "scheduler/lengthening_rules.hpp"

#include "scheduler/booking_rules.hpp"

namespace berth {

const Booking* LengtheningRules::booking_in_the_way(Time old_end, Time new_end) const {
  // A preemptible job makes way for a booking, whatever its limit.
  if (lease_.terms.preemptible) return nullptr;
  const Booking* booking = first_booking_to_need(lease_, state_.bookings, state_.ledgers, old_end);
  return booking != nullptr && booking->starts < new_end ? booking : nullptr;
}

const Protection* LengtheningRules::protection_in_the_way(Time old_end, Time new_end) const {
  for (const Protection& protection : state_.protections) {
    if (protection.start_by < old_end || protection.start_by >= new_end) continue;
    const Request& waiter = state_.queue.find(protection.request)->request;
    for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
      const bool is_ram = device == state_.ram_device;
      if ((is_ram ? protection.has_ram : protection.devices[device]) &&
          would_keep_out(is_ram ? SchedulerState::ram_terms(waiter.terms, waiter.ram) : waiter.terms, device,
                         protection.start_by))
        return &protection;
    }
  }
  return nullptr;
}

bool LengtheningRules::would_keep_out(const Terms& waiter, DeviceSlot device, Time time) const {
  const Ledger& ledger = state_.ledgers[device];
  const auto makes_way = [&](const Terms& terms) { return terms.preemptible && !waiter.preemptible; };
  if (ledger.account(lease_.id) == nullptr || makes_way(lease_.terms)) return false;
  Bytes needed = ledger.bytes_for(waiter.size);
  size_t jobs = 1;
  for (const Ledger::Account& account : ledger.accounts()) {
    if (account.lease != lease_.id && (makes_way(account.terms) || !outlasts(account, time))) continue;
    needed += account.charge();
    jobs += account.frozen ? 0 : 1;
  }
  return waiter.exclusive || ledger.account(lease_.id)->terms.exclusive || needed > ledger.for_leases() ||
         (ledger.max_jobs() != 0 && jobs > ledger.max_jobs());
}

}  // namespace berth
