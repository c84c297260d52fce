#include "broker/handlers/lease_handler.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/guards/cap_watch.hpp"
#include "broker/handlers/access.hpp"
#include "broker/leases/ending.hpp"
#include "broker/leases/liveness.hpp"
#include "broker/waiting/booking_choice.hpp"

namespace berth {
namespace {

constexpr size_t kMaxIdsPerCancel = 20'000;

Result<> release_booking(Core& core, const Client& client, const BookingRecord& booking) {
  return check_controls(core, client, booking.uid, booking.id).and_then([&] {
    return cancel_booking(core, booking.id);
  });
}

// For a lease that the store has lost. Its holder is using the memory whatever the broker thinks.
Result<> take_back(Core& core, const Client& client, LeaseRecord record) {
  const ProcessId process = client.process;
  const bool is_plausible = record.id != 0 && record.token != 0 && record.id < kMaxReturningId &&
                            !record.devices.empty() && record.holder != Holder::manual &&
                            core.self.is_younger_than(process);
  if (!is_plausible) return no_such_lease(record.id);
  if (core.leases.find(record.id) != nullptr || core.room.find(record.id) != nullptr)
    record.id = core.leases.new_id();
  record.terms.uid = client.peer.uid;
  record.name = printable(record.name, kMaxNameCharacters);
  record.extras.group = printable(record.extras.group, kMaxNameCharacters);
  record.ttl = kForever;
  record.findings = {};
  record.ending.reset();
  record.terms.preempt_grace = core.config.preempt_grace(record.terms.preempt_grace);
  const Holding* parent = core.leases.find(record.parent);
  if (parent != nullptr && parent->record.terms.uid != client.peer.uid) record.parent = 0;
  (record.holder == Holder::job ? record.keeper : record.owner) = process;
  if (const auto command = core.host.read_process(record.command.pid);
      command && command->parent == process.pid) {
    record.command = command->id;
  } else {
    record.command = {};
  }
  record.extras.ready_timeout = std::min(record.extras.ready_timeout, kDefaultReadyTimeout);
  core.out.log(formatted("{} ({}) was rebuilt from its holder", format_lease_id(record.id), record.name));
  return core.leases.restore(std::move(record), client.id, core.now).map([&] { restore_health(core); });
}

// Cancels the user's queue, and adds their requests and leases to `ids`.
void cancel_all_of(Core& core, Uid uid, std::vector<LeaseId>& ids) {
  core.cancelled_queues[uid] = core.now;
  std::set<ClientId> runners;
  for (const auto& [id, ticket] : core.room.tickets) {
    if (ticket.request.terms.uid != uid) continue;
    ids.push_back(id);
    if (ticket.request.extras.job != 0) runners.insert(ticket.client);
  }
  for (const auto& [id, holding] : core.leases.all()) {
    if (holding.record.terms.uid == uid) ids.push_back(id);
  }
  for (const BookingRecord& booking : core.bookings.records) {
    if (booking.uid == uid && !booking.is_maintenance) ids.push_back(booking.id);
  }
  for (const ClientId runner : runners) core.out.send(runner, queue_was_cancelled(0, core.now));
}

Result<> cancel_one(Core& core, const Client& client, CancelOutcome& outcome) {
  const LeaseId id = outcome.id;
  const auto why = [&](Uid owner) {
    return formatted("{} was cancelled{}", format_lease_id(id),
                     owner == client.peer.uid ? "" : " by " + core.host.user_name(client.peer.uid));
  };
  if (const BookingRecord* booking = core.bookings.find(id)) return release_booking(core, client, *booking);
  if (const Ticket* ticket = core.room.find(id)) {
    const Uid owner = ticket->request.terms.uid;
    return check_controls(core, client, owner, id).map([&] {
      refuse_waiter(core, id, {ErrorCode::cancelled, why(owner) + " while it waited"});
    });
  }
  const auto found = controlled_by(core, client, id);
  if (!found) return fail(found.error());
  Holding& holding = **found;
  const LeaseRecord& record = holding.record;
  if (record.holder == Holder::process) {
    return fail(ErrorCode::invalid,
                "{} is held by pid {}, which berth did not start; end that process instead, or use `berth "
                "release --force`",
                format_lease_id(id), record.owner.pid);
  }
  if (record.holder == Holder::manual) {
    outcome.ending = holding.parts > 0;
    for (auto& [part_id, part] : core.leases.all()) {
      if (part.record.parent == id) outcome.parts.push_back(part_id);
    }
    end_lease(core, holding, Cause::cancelled, why(record.terms.uid), {});
    return {};
  }
  outcome.ending = true;
  end_lease(core, holding, Cause::cancelled, why(record.terms.uid), core.config.kill_grace);
  const auto keeper = core.host.living(record.keeper);
  if (keeper && keeper->stopped) outcome.stopped_keeper = record.keeper;
  if (holding.client == 0 && !holding.finished && !keeper) {
    outcome.orphans = find_members(core, holding);
    outcome.mps_pipe_directory = record.extras.mps_pipe_directory;
  }
  return {};
}

}  // namespace

// The pids are believed only if they lead back to the client: they may be another pid namespace's.
Result<> handle(Core& core, const Client& client, const Started& started) {
  Holding* holding = held_through(core, client, started.id);
  if (holding == nullptr || holding->record.holder != Holder::job) return {};
  if (started.command != 0) holding->is_unused = false;
  // A runner's keeper has a connection of its own, and so is known already.
  const bool is_client = started.keeper == client.peer.pid && client.process.pid != 0;
  const auto keeper = is_client ? Process{client.process} : core.host.read_process(started.keeper);
  const bool is_proved = keeper && (keeper->parent == client.peer.pid ||
                                    (core.host.mark_of(started.keeper) == holding->record.token &&
                                     (is_client || core.host.owner_of(started.keeper) == client.peer.uid)));
  if (is_proved) {
    if (started.takes_longer_limits) core.leases.change(*holding).extras.takes_longer_limits = true;
    const auto command = started.command == 0 ? std::nullopt : core.host.read_process(started.command);
    core.leases.note_start(*holding, keeper->id,
                           command && command->parent == started.keeper ? command->id : ProcessId{});
  }
  update_offer(core, *holding);
  // A Terminate that was sent before this went to the process that waited, not to the keeper.
  tell_of_ending(core, *holding);
  return {};
}

Result<> handle(Core& core, const Client& client, const Ready& ready) {
  Holding* holding = held_through(core, client, ready.id);
  if (holding == nullptr) return {};
  core.leases.note_ready(*holding);
  update_offer(core, *holding);
  return {};
}

Result<> handle(Core& core, const Client& client, const Lingering& lingering) {
  if (Holding* holding = held_through(core, client, lingering.id)) holding->lingering = true;
  return {};
}

Result<> handle(Core& core, const Client& client, const Finish& finish) {
  Holding* holding = held_through(core, client, finish.id);
  if (holding == nullptr) return {};
  constexpr size_t kLongestDetail = 400;
  holding->finish = finish;
  holding->finish.detail = printable(finish.detail, kLongestDetail);
  release(core, *holding);
  return {};
}

Result<> handle(Core& core, const Client& client, Attach& attach) {
  const Token token = attach.lease.token;
  core.recovery.awaited.erase(token);
  Holding* holding = core.leases.find_by_token(client.peer.uid, token);
  if (holding == nullptr || holding->record.findings.size_is_unknown) {
    // The keeper of a job of unknown size may come back late. Its mark proves whose it is.
    if (holding == nullptr ? !believes_holder(core, client.peer.pid, token)
                           : core.host.mark_of(client.peer.pid) != token)
      return no_such_lease(attach.lease.id);
    if (holding != nullptr) release(core, *holding);
    if (auto taken = take_back(core, client, attach.lease); !taken) return taken;
    holding = core.leases.find_by_token(client.peer.uid, token);
  } else {
    const LeaseRecord& record = holding->record;
    const ProcessId process = client.process;
    const bool is_holder = record.holder == Holder::job
                               ? process == record.keeper || core.host.mark_of(process.pid) == token
                               : record.holder == Holder::process && process == record.owner;
    if (!is_holder || holding->finished) return no_such_lease(attach.lease.id);
    core.leases.attach(*holding, client.id, core.now);
  }
  core.out.send(client.id, Attached{holding->record.id});
  update_offer(core, *holding);
  if (holding->record.holder != Holder::job) return {};
  // The last broker may have died before it could tell the keeper.
  if (const Duration limit = holding->record.terms.time_limit; limit > attach.lease.terms.time_limit)
    core.out.send(client.id, Lengthened{holding->record.id, limit});
  if (attach.lease.command.pid != 0) holding->is_unused = false;
  if (holding->record.keeper.pid == 0) {
    return handle(core, client,
                  Started{holding->record.id, client.peer.pid, attach.lease.command.pid,
                          attach.lease.extras.takes_longer_limits});
  }
  tell_of_ending(core, *holding);
  return {};
}

Result<> handle(Core& core, const Client& client, const CapReport& report) {
  Holding* holding = held_through(core, client, report.id);
  if (holding != nullptr && holding->record.holder == Holder::job) on_cap_report(core, *holding, report);
  return {};
}

Result<> handle(Core& core, const Client& client, const Preempt& order) {
  const auto found = controlled_by(core, client, order.id);
  if (!found) return fail(found.error());
  const LeaseRecord& record = (*found)->record;
  if (record.holder != Holder::job) {
    return fail(ErrorCode::invalid, "{} is not a job, so it cannot be requeued; see `berth cancel`",
                format_lease_id(record.id));
  }
  const Uid asker = client.peer.uid;
  preempt(core, **found, Cause::requeued,
          asker == record.terms.uid ? "by hand" : "by " + core.host.user_name(asker));
  core.out.send(client.id, Done{});
  return {};
}

Result<> handle(Core& core, const Client& client, const StandIn& stand_in) {
  Holding* holding = core.leases.find_by_token(client.peer.uid, stand_in.token);
  if (holding == nullptr) return {};
  holding->stand_in = client.id;
  if (holding->client == 0) tell_of_ending(core, *holding);
  return {};
}

Result<> handle(Core& core, const Client& client, const Release& order) {
  if (const BookingRecord* booking = core.bookings.find(order.id))
    return release_booking(core, client, *booking).map([&] { core.out.send(client.id, Done{}); });
  const auto found = controlled_by(core, client, order.id);
  if (!found) return fail(found.error());
  Holding& holding = **found;
  const LeaseRecord& record = holding.record;
  if (holding.client == client.id) {
    release(core, holding);
  } else if (record.holder == Holder::process && !order.force) {
    return fail(
        ErrorCode::invalid,
        "{} is held by pid {}, which may be using the memory; end that process instead, or add --force",
        format_lease_id(record.id), record.owner.pid);
  } else if (record.holder == Holder::job && !holding.lingering && !order.force &&
             (holding.client != 0 || core.host.living(record.command))) {
    return fail(ErrorCode::invalid,
                "{0} belongs to a running job, which is using the memory; to end it, run `berth cancel {0}`",
                format_lease_id(record.id));
  } else {
    core.out.send(holding.client, Released{record.id});
    release(core, holding);
    core.must_commit = true;
  }
  core.out.send(client.id, Done{});
  return {};
}

Result<> handle(Core& core, const Client& client, const Renew& renew) {
  if (core.bookings.find(renew.id) != nullptr)
    return fail(ErrorCode::invalid, "{} is a booking, whose end is fixed; book the time after it too",
                format_lease_id(renew.id));
  const auto found = controlled_by(core, client, renew.id);
  if (!found) return fail(found.error());
  const LeaseRecord& record = (*found)->record;
  if (record.holder != Holder::manual) {
    return fail(ErrorCode::invalid, "{} lasts as long as its processes, and needs no renewing",
                format_lease_id(record.id));
  }
  const Duration ttl = renew.ttl.value_or(record.ttl);
  if (ttl == kForever || ttl == Duration::zero()) {
    return fail(ErrorCode::invalid, "{} is not a time to live; give one like 24h", format_duration(ttl));
  }
  const Time latest_end = after(record.started, core.config.max_time_limit);
  if (after(core.now, ttl) > latest_end && (*found)->expires() >= latest_end - std::chrono::milliseconds(1)) {
    return fail(ErrorCode::invalid,
                "{} already lasts for all of this site's max_time_limit, {}; reserve again when it has ended",
                format_lease_id(record.id), format_duration(core.config.max_time_limit));
  }
  Time end = after(core.now, ttl);
  std::string cause;
  if (end > latest_end) {
    end = latest_end;
    cause = "this site's max_time_limit is " + format_duration(core.config.max_time_limit);
  }
  if (const auto clash = record.parent == 0 ? first_booking_to_need(core, record.id) : std::nullopt) {
    // A booking does not take back the time that the lease has already.
    if (const Time limit = std::max(clash->starts, (*found)->expires()); end > limit) {
      end = limit;
      cause = "its memory is needed for the booking " + describe(*clash->record);
    }
  }
  // It keeps its time to live, so that a later renewal is not cut short by this one.
  core.leases.renew(**found, ttl, end - ttl);
  if (auto stored = core.leases.commit(core.store, core.now, true); !stored) return stored;
  Done done;
  if (!cause.empty()) {
    done.notices.push_back(formatted("the renewal was cut short: {} ends in {}, because {}",
                                     format_lease_id(record.id), format_duration(end - core.now), cause));
  }
  core.out.send(client.id, std::move(done));
  return {};
}

// All in one turn, so that cancelling a job does not start a waiter that is cancelled with it.
Result<> handle(Core& core, const Client& client, const Cancel& cancel) {
  if (cancel.ids.size() > kMaxIdsPerCancel) {
    return fail(ErrorCode::invalid, "{} ids are too many for one cancel; give at most {}", cancel.ids.size(),
                kMaxIdsPerCancel);
  }
  Cancelled reply{{}, core.config.kill_grace};
  std::vector<LeaseId> ids = cancel.ids;
  if (cancel.uid) {
    if (*cancel.uid != client.peer.uid && !is_administrator(core, client))
      return fail(ErrorCode::denied, "only an administrator may cancel another user's jobs; ask one");
    cancel_all_of(core, *cancel.uid, ids);
    const auto has_work_there = [&](const auto& peer) {
      return peer.second.uid == *cancel.uid && !peer.second.shadows.empty();
    };
    if (std::ranges::any_of(core.board.peers, has_work_there)) {
      reply.outcomes.push_back(
          {.error = Error{ErrorCode::denied,
                          formatted("{} has work under another broker, which only they can end; ask them to",
                                    core.host.user_name(*cancel.uid))}});
    }
  }
  for (const LeaseId id : ids) {
    CancelOutcome& outcome = reply.outcomes.emplace_back(CancelOutcome{id});
    if (auto cancelled = cancel_one(core, client, outcome); !cancelled)
      outcome.error = std::move(cancelled.error());
  }
  core.out.send(client.id, std::move(reply));
  return {};
}

}  // namespace berth
