#include "broker/views/forecast.hpp"

#include <algorithm>

#include "broker/waiting/waiting_room.hpp"

namespace berth {
namespace {

constexpr size_t kWaitersForecast = 64;

/// What a device will hold: its leases now, and then the waiters that are expected on it.
class DeviceFuture {
 public:
  explicit DeviceFuture(const Ledger& ledger) : ledger_(&ledger) {}

  void add(const Terms& terms, Bytes bytes, Time ends) {
    stays_.emplace(ends, terms.exclusive ? ledger_->capacity() : bytes);
  }
  void add_waiter(const Terms& terms, Time starts, Duration length) {
    not_before_ = std::max(not_before_, starts);
    add(terms, ledger_->bytes_for(terms.size), after(starts, length));
  }

  [[nodiscard]] Time has_room_at(const Terms& terms, Time now) const {
    const Bytes wanted = ledger_->bytes_for(terms.size);
    if (ledger_->state() != DeviceState::open || wanted > ledger_->for_leases()) return kNever;
    // Those that stay longest are kept for as long as the request still fits beside them.
    Bytes staying = 0;
    size_t jobs = 1;
    // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot compile std::views
    for (auto stay = stays_.rbegin(); stay != stays_.rend(); ++stay) {
      staying += stay->second;
      if (terms.exclusive || staying + wanted > ledger_->for_leases() ||
          (++jobs > ledger_->max_jobs() && ledger_->max_jobs() != 0))
        return std::max({stay->first, not_before_, now});
    }
    return std::max(not_before_, now);
  }

 private:
  const Ledger* ledger_;
  std::multimap<Time, Bytes> stays_;
  Time not_before_ = kLongAgo;
};

}  // namespace

Time expected_end(const Holding& holding, const SubmittedWork& submitted, Time now) {
  const LeaseRecord& record = holding.record;
  Time end = std::min(holding.expires(), record.time_limit_ends());
  for (const Duration length :
       {submitted.typical_run(record.terms.uid, record.extras), record.extras.due_after.value_or(kForever)}) {
    // Once it has lasted longer than that, the figure says nothing more.
    if (const Time by_then = after(record.started, length); by_then > now) end = std::min(end, by_then);
  }
  return std::max(end, now);
}

Duration expected_length(const Acquire& request, const SubmittedWork& submitted) {
  return std::min({request.terms.time_limit, submitted.typical_run(request.terms.uid, request.extras),
                   request.extras.due_after.value_or(kForever),
                   request.holder == Holder::manual ? request.ttl : kForever});
}

std::map<LeaseId, Time> forecast_starts(const LeaseTable& leases, const WaitingRoom& room,
                                        const SubmittedWork& submitted, std::span<const LeaseId> order,
                                        Time now) {
  const Scheduler& scheduler = leases.scheduler_for(0);
  std::vector<DeviceFuture> devices;
  bool knows_an_end = false;
  for (const Ledger& ledger : scheduler.ledgers()) {
    DeviceFuture& future = devices.emplace_back(ledger);
    for (const Ledger::Account& account : ledger.accounts()) {
      const Holding* holding = leases.find(account.lease);
      const Time ends =
          holding == nullptr
              ? (is_elsewhere(account.lease) ? after(account.started, account.terms.time_limit) : kNever)
              : expected_end(*holding, submitted, now);
      if (!account.is_claim) future.add(account.terms, account.charge(), ends);
      knows_an_end = knows_an_end || ends != kNever;
    }
  }
  std::map<LeaseId, Time> starts;
  for (const LeaseId id : order.first(knows_an_end ? std::min(order.size(), kWaitersForecast) : 0)) {
    // Nothing is known of how long the jobs of another broker take.
    if (is_elsewhere(id)) break;
    if (!scheduler.is_waiting(id)) continue;
    const Acquire& asked = room.tickets.at(id).request;
    std::vector<std::pair<Time, DeviceSlot>> choices;
    for (DeviceSlot slot = 0; slot < devices.size(); ++slot) {
      if (scheduler.usable_by(id)[slot])
        choices.emplace_back(devices[slot].has_room_at(asked.terms, now), slot);
    }
    std::ranges::sort(choices);
    if (choices.size() < asked.gpus || choices[asked.gpus - 1].first == kNever) continue;
    const Time start = starts[id] = choices[asked.gpus - 1].first;
    for (const auto& [time, slot] : std::span(choices).first(asked.gpus))
      devices[slot].add_waiter(asked.terms, start, expected_length(asked, submitted));
  }
  return starts;
}

}  // namespace berth
