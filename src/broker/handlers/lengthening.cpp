#include "broker/handlers/lengthening.hpp"

#include <algorithm>

#include "broker/board/own_entry.hpp"
#include "broker/core.hpp"
#include "broker/handlers/access.hpp"
#include "broker/waiting/booking_choice.hpp"

namespace berth {
namespace {

// The keeper has to hear of the new limit before it acts on the old one.
constexpr Duration kTimeToTellKeeper = std::chrono::milliseconds(100);

Result<> check_can_be_lengthened(const Core& core, const Holding& holding) {
  const LeaseRecord& record = holding.record;
  const std::string lease = format_lease_id(record.id);
  if (record.holder != Holder::job)
    return fail(ErrorCode::invalid, "{} is no job; `berth renew` lengthens a reservation", lease);
  if (holding.client == 0)
    return fail(ErrorCode::busy,
                "the keeper of {} is not connected, and cannot be given a new limit; try again soon", lease);
  if (!record.extras.takes_longer_limits)
    return fail(ErrorCode::invalid,
                "{} has not started yet, or was started by an older berth, and keeps its time limit; "
                "run it again with a longer one",
                lease);
  const Duration warning =
      record.extras.preempt_signal == 0
          ? Duration()
          : std::min(core.config.preempt_grace(record.extras.preempt_grace), record.terms.time_limit / 2);
  if (record.ending || (record.terms.time_limit != kForever &&
                        core.now + warning + kTimeToTellKeeper >= record.time_limit_ends()))
    return fail(ErrorCode::invalid,
                "{} has been told to end already; run it again with a longer --time-limit", lease);
  return {};
}

// Another broker does not publish by when its protected waiter was to start. So the lease must leave that
// waiter room from its old end on.
std::optional<Uid> protected_elsewhere(const Core& core, LeaseId id, Time old_end) {
  const LengtheningRules rules = core.scheduler.lengthening_rules(id);
  for (const auto& [name, peer] : core.board.peers) {
    for (const BoardWaiter& waiter : peer.entry.waiters) {
      const auto is_kept_out = [&](const std::string& device) {
        const auto slot = core.board.devices.find(device);
        return slot != core.board.devices.end() && rules.would_keep_out(waiter.terms, slot->second, old_end);
      };
      const bool lacks_ram =
          waiter.ram_bytes > 0 &&
          rules.would_keep_out(SchedulerState::ram_terms(waiter.terms, waiter.ram_bytes), kRamSlot, old_end);
      if (waiter.is_protected && !peer.is_silent &&
          (lacks_ram || std::ranges::any_of(waiter.devices, is_kept_out)))
        return waiter.terms.uid;
    }
  }
  return std::nullopt;
}

Result<> check_breaks_no_promise(Core& core, const LeaseRecord& record, Duration old_limit,
                                 Duration new_limit) {
  const Time old_end = after(record.started, old_limit);
  const Time new_end = after(record.started, new_limit);
  const auto refuse = [&](const std::string& promise, Time latest_end) {
    const Duration longest = std::chrono::floor<std::chrono::seconds>(latest_end - record.started);
    return fail(ErrorCode::busy, "{} cannot run for {}, because its memory is promised to {}; {}",
                format_lease_id(record.id), new_limit == kForever ? "ever" : format_duration(new_limit),
                promise,
                longest > old_limit ? formatted("ask for {} or less", format_duration(longest))
                                    : "have it save its work, and run it again");
  };
  const LengtheningRules rules = core.leases.scheduler_for(record.parent).lengthening_rules(record.id);
  if (const auto user = record.parent == 0 ? protected_elsewhere(core, record.id, old_end) : std::nullopt)
    return refuse("a protected request of " + core.host.user_name(*user), old_end);
  const Booking* booking = rules.booking_in_the_way(old_end, new_end);
  if (const Protection* protection =
          rules.protection_in_the_way(old_end, booking == nullptr ? new_end : booking->starts))
    return refuse("the protected request " + format_lease_id(protection->request), protection->start_by);
  if (booking != nullptr)
    return refuse("the booking " + describe(*core.bookings.find(booking->id)), booking->starts);
  return {};
}

void set_time_limit(Core& core, Holding& holding, Duration time_limit) {
  core.leases.change(holding).terms.time_limit = time_limit;
  core.leases.scheduler_for(holding.record.parent).set_time_limit(holding.record.id, time_limit);
  core.has_news = true;
}

// The other brokers can see the new limit by now. Whatever they promised before they could is on the board
// too.
Result<> confirm_lengthening(Core& core, LeaseId id, Duration old_limit) {
  Holding* holding = core.leases.find(id);
  if (holding == nullptr) return no_such_lease(id);
  const Duration new_limit = holding->record.terms.time_limit;
  auto kept = check_breaks_no_promise(core, holding->record, old_limit, new_limit).and_then([&] {
    return core.leases.commit(core.store, core.now, true);
  });
  if (kept) core.out.send(holding->client, Lengthened{id, new_limit});
  if (!kept) set_time_limit(core, *holding, old_limit);
  return kept;
}

}  // namespace

Result<> handle(Core& core, const Client& client, const Lengthen& order) {
  const auto found = controlled_by(core, client, order.id);
  if (!found) return fail(found.error());
  Holding& holding = **found;
  if (auto possible = check_can_be_lengthened(core, holding); !possible) return possible;
  const Duration most = core.config.max_time_limit;
  const Duration old_limit = holding.record.terms.time_limit;
  const Duration new_limit = order.time_limit == kForever ? most : order.time_limit;
  if (new_limit > most) {
    return fail(ErrorCode::invalid,
                "the time limit {} is over this site's max_time_limit; ask for {} or less",
                format_duration(new_limit), format_duration(most));
  }
  if (new_limit <= old_limit) {
    Done done;
    if (new_limit < old_limit)
      done.notices.push_back(
          formatted("{} keeps its time limit, since that of a running job can only be lengthened",
                    format_lease_id(order.id)));
    core.out.send(client.id, std::move(done));
    return {};
  }
  if (auto fine = check_breaks_no_promise(core, holding.record, old_limit, new_limit); !fine) return fine;
  set_time_limit(core, holding, new_limit);
  confirm_after_exchange(core, order.id, core.board.takings,
                         [&core, asker = client.id, id = order.id, old_limit](bool /*has_room*/) {
                           const Result<> confirmed = confirm_lengthening(core, id, old_limit);
                           core.out.send(asker, confirmed ? BrokerMessage(Done{})
                                                          : BrokerMessage(Refused{0, confirmed.error()}));
                         });
  return {};
}

}  // namespace berth
