// What the broker does for each message, and who may send it.
#include <unistd.h>

#include "base/text.hpp"
#include "broker/broker.hpp"
#include "broker/waiting/request_check.hpp"
#include "client/broker_link.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"

namespace berth {
namespace {

constexpr size_t kMaxPendingMessages = 16'384;
constexpr size_t kMaxIdsPerCancel = 20'000;
// An id that a client brings from an earlier broker moves the counter, which must not be able to wrap.
constexpr LeaseId kMaxReturningId = LeaseId{1} << 48U;

Failure too_busy() {
  return fail(ErrorCode::queue_full, "the broker has too many unanswered messages; try again later");
}

}  // namespace

Failure Broker::no_such_lease(LeaseId id) {
  return fail(ErrorCode::not_found,
              "there is no lease {}; it may have ended, and `berth status` lists the others",
              format_lease_id(id));
}

void Broker::refuse_request(ClientId client, Token token, Error error) {
  tally_.note_refusal(error.code);
  server_.send(client, Refused{token, std::move(error)});
}

void Broker::on_message(const Client& client, ClientMessage message) {
  const Time now = monotonic_now();
  const auto* request = std::get_if<Acquire>(&message);
  const Token token = request == nullptr ? 0 : request->token;
  auto handled = std::visit([&](auto& alternative) { return handle(client, alternative, now); }, message);
  if (handled) return;
  if (request != nullptr) return refuse_request(client.id, token, std::move(handled.error()));
  server_.send(client.id, Refused{0, std::move(handled.error())});
}

bool Broker::is_administrator(const Client& client) const {
  return client.peer.uid == 0 || client.peer.uid == geteuid() ||
         (config_.admin_group && server_.is_in_group(client.id, *config_.admin_group));
}

Result<> Broker::check_controls(const Client& client, Uid owner, LeaseId id) const {
  if (client.peer.uid == owner || is_administrator(client)) return {};
  return fail(ErrorCode::denied, "{} belongs to uid {}; ask its owner or an administrator",
              format_lease_id(id), owner);
}

Result<Holding*> Broker::controlled_by(const Client& client, LeaseId id) {
  Holding* holding = leases_.find(id);
  if (holding == nullptr && room_.find(id) != nullptr) {
    return fail(ErrorCode::invalid, "{0} is still waiting; to withdraw it, run `berth cancel {0}`",
                format_lease_id(id));
  }
  if (holding == nullptr) return no_such_lease(id);
  return check_controls(client, holding->record.terms.uid, id).map([&] { return holding; });
}

Holding* Broker::held_through(const Client& client, LeaseId id) {
  Holding* holding = leases_.find(id);
  return holding != nullptr && holding->client == client.id ? holding : nullptr;
}

// A claim that cannot be proved makes an ordinary request: BERTH_LEASE may be stale, or another broker's.
LeaseId Broker::proven_parent(const Client& client, LeaseId claimed) {
  const Holding* parent = leases_.find(claimed);
  if (parent == nullptr || parent->finished || parent->record.terms.uid != client.peer.uid) return 0;
  // Its work is outside any process tree, so there is no ancestry to check.
  if (parent->record.terms.untracked) return claimed;
  const auto process = read_process(client.peer.pid);
  for (const Holding* lease = process ? lease_of(leases_, *process) : nullptr; lease != nullptr;
       lease = leases_.find(lease->record.parent)) {
    if (lease == parent) return claimed;
  }
  return 0;
}

Result<> Broker::handle(const Client& client, Acquire& request, Time now) {
  const ProcessId owner = client.process;
  if (owner.pid == 0 && request.holder != Holder::manual) {
    return fail(ErrorCode::denied,
                "the broker cannot see this process, so it could not tell when its lease ends; "
                "run the broker in this pid namespace or one above it, without hidepid");
  }
  if (request.check_only) return check_only(client, request, now);
  const bool is_submitted = request.extras.job != 0;
  if (is_submitted) server_.be_patient_with(client.id);
  recovery_->note_return(request.token);
  // The last broker recorded the grant, but died before it could say so.
  if (Holding* granted = leases_.find_by_token(client.peer.uid, request.token)) {
    if (granted->record.owner != owner || granted->finished)
      return fail(ErrorCode::invalid, "the token is in use; make a new one");
    if (granted->record.holder != Holder::manual) leases_.attach(*granted, client.id);
    pending_grants_.push_back({granted->record.id, client.id, request.token});
    return {};
  }
  const bool returning = request.id != 0 && request.id < kMaxReturningId && recovery_->predates_broker(owner);
  const bool keeps_id = returning && leases_.find(request.id) == nullptr && room_.find(request.id) == nullptr;
  if (!keeps_id && !recovery_->is_over(now)) {
    if (deferred_.size() >= kMaxPendingMessages) return too_busy();
    deferred_.emplace_back(client, std::move(request));
    return {};
  }
  reload_config();
  if (config_file_.problem() && !returning) return fail(*config_file_.problem());
  if (auto checked = check_request(request, config_); !checked) return checked;
  request.terms.uid = client.peer.uid;
  request.parent = proven_parent(client, request.parent);
  if (request.resizes != 0) {
    const auto is_done = begin_resize(client, request, now);
    if (!is_done || *is_done) return is_done.map([](bool) {});
  }
  if (keeps_id) leases_.reserve_id(request.id);
  if (!keeps_id) request.id = leases_.new_id();
  const Duration waited_before = is_submitted && request.arrived != Time()
                                     ? std::clamp(now - request.arrived, {}, kMaxDuration)
                                     : Duration();
  request.arrived =
      returning && !is_submitted ? std::clamp(request.arrived, std::min(start_time(owner), now), now) : now;
  return room_.add({std::move(request), client.id, owner, now, waited_before});
}

Result<bool> Broker::begin_resize(const Client& client, Acquire& request, Time now) {
  Holding* holding = leases_.find(request.resizes);
  if (holding == nullptr || holding->finished) return no_such_lease(request.resizes);
  const LeaseRecord& record = holding->record;
  if (record.holder != Holder::process || record.owner != client.process) {
    return fail(ErrorCode::denied, "{} is not this process's own lease; only its holder can resize it",
                format_lease_id(record.id));
  }
  // One that has been given up on may not have been withdrawn yet.
  if (holding->growth != 0)
    room_.refuse(holding->growth, {ErrorCode::cancelled, "a later resize took its place"});
  const Size size = request.terms.size;
  const Scheduler& scheduler = leases_.scheduler_for(record.parent);
  const auto has_enough = [&](const Hold& hold) {
    return scheduler.ledgers()[hold.device].bytes_for(size) <= hold.bytes;
  };
  if (std::ranges::all_of(scheduler.lease(record.id)->holds, has_enough)) {
    if (auto shrunk = leases_.shrink(*holding, size, now); !shrunk) return fail(std::move(shrunk.error()));
    pending_grants_.push_back({record.id, client.id, request.token, std::nullopt, true});
    return true;
  }
  // It is work that is already running, so the gate is not for it.
  request = {.token = request.token,
             .name = record.name,
             .terms = record.terms,
             .gpus = static_cast<std::uint32_t>(record.devices.size()),
             .parent = record.parent,
             .timeout = request.timeout,
             .ignore_gate = true,
             .resizes = record.id,
             .profile = request.profile,
             .id = request.id,
             .arrived = request.arrived};
  request.terms.size = size;
  for (const GrantedDevice& device : record.devices) request.devices.push_back(device.id);
  return false;
}

Result<> Broker::handle(const Client& client, const Withdraw& withdraw, Time now) {
  room_.withdraw(client.id, withdraw.token);
  std::erase_if(deferred_, [&](const auto& entry) {
    return entry.first.id == client.id && entry.second.token == withdraw.token;
  });
  if (Holding* granted = leases_.find_by_token(client.peer.uid, withdraw.token)) {
    if (granted->record.owner == client.process && granted->record.keeper.pid == 0)
      leases_.finish(*granted, now);
    return {};
  }
  const Holding* any = leases_.find_by_anchor(client.process);
  for (const Holding* own : any == nullptr ? std::vector<const Holding*>() : leases_.with_siblings(*any)) {
    if (!own->before_growth || own->before_growth->first != withdraw.token) continue;
    if (auto undone = leases_.shrink(*leases_.find(own->record.id), own->before_growth->second, now); !undone)
      log_line(undone.error().message);
  }
  return {};
}

Result<> Broker::handle(const Client& client, const Accept& accept, Time now) {
  if (Ticket* ticket = room_.find(accept.id); ticket != nullptr && ticket->client == client.id)
    room_.accept(*ticket, now);
  return {};
}

// Silent if it is not waiting: the grant or refusal is then already on its way.
Result<> Broker::handle(const Client& client, const Query& query, Time now) {
  if (const Ticket* ticket = room_.find(query.id); ticket != nullptr && ticket->client == client.id) {
    server_.send(client.id, reporter_.waiting(*ticket, now));
  }
  return {};
}

// The pids are believed only if they lead back to the client: they may be another pid namespace's.
Result<> Broker::handle(const Client& client, const Started& started, Time /*now*/) {
  Holding* holding = held_through(client, started.id);
  if (holding == nullptr || holding->record.holder != Holder::job) return {};
  // A runner's keeper has a connection of its own, and so is known already.
  const bool is_client = started.keeper == client.peer.pid && client.process.pid != 0;
  const auto keeper = is_client ? Process{client.process} : read_process(started.keeper);
  const bool is_proved = keeper && (keeper->parent == client.peer.pid ||
                                    (mark_of(started.keeper) == holding->record.token &&
                                     (is_client || owner_of(started.keeper) == client.peer.uid)));
  if (is_proved) {
    const auto command = started.command == 0 ? std::nullopt : read_process(started.command);
    leases_.note_start(*holding, keeper->id,
                       command && command->parent == started.keeper ? command->id : ProcessId{});
  }
  // A Terminate that was sent before this went to the process that waited, not to the keeper.
  if (holding->ending) server_.send(client.id, *holding->ending);
  return {};
}

Result<> Broker::handle(const Client& client, const Lingering& lingering, Time /*now*/) {
  if (Holding* holding = held_through(client, lingering.id)) holding->lingering = true;
  return {};
}

Result<> Broker::handle(const Client& client, const Finish& finish, Time now) {
  if (Holding* holding = held_through(client, finish.id)) leases_.finish(*holding, now);
  return {};
}

// For a lease that the store has lost. Its holder is using the memory whatever the broker thinks.
Result<> Broker::take_back(const Client& client, LeaseRecord record) {
  const ProcessId process = client.process;
  const bool is_plausible = record.id != 0 && record.token != 0 && record.id < kMaxReturningId &&
                            !record.devices.empty() && record.holder != Holder::manual &&
                            recovery_->predates_broker(process);
  if (!is_plausible) return no_such_lease(record.id);
  if (leases_.find(record.id) != nullptr || room_.find(record.id) != nullptr) record.id = leases_.new_id();
  record.terms.uid = client.peer.uid;
  record.name = printable(record.name, kMaxNameCharacters);
  record.ttl = kForever;
  const Holding* parent = leases_.find(record.parent);
  if (parent != nullptr && parent->record.terms.uid != client.peer.uid) record.parent = 0;
  (record.holder == Holder::job ? record.keeper : record.owner) = process;
  if (const auto command = read_process(record.command.pid); command && command->parent == process.pid) {
    record.command = command->id;
  } else {
    record.command = {};
  }
  record.extras.ready_timeout = std::min(record.extras.ready_timeout, kDefaultReadyTimeout);
  log_line(formatted("{} ({}) was rebuilt from its holder", format_lease_id(record.id), record.name));
  return leases_.restore(std::move(record), client.id).map([&] { health_.adopt_new_devices(); });
}

Result<> Broker::handle(const Client& client, Attach& attach, Time now) {
  const Token token = attach.lease.token;
  recovery_->note_return(token);
  Holding* holding = leases_.find_by_token(client.peer.uid, token);
  if (holding == nullptr) {
    if (auto taken = take_back(client, attach.lease); !taken) return taken;
    holding = leases_.find_by_token(client.peer.uid, token);
  } else {
    const LeaseRecord& record = holding->record;
    const ProcessId process = client.process;
    const bool is_holder = record.holder == Holder::job
                               ? process == record.keeper || mark_of(process.pid) == token
                               : record.holder == Holder::process && process == record.owner;
    if (!is_holder || holding->finished) return no_such_lease(attach.lease.id);
    leases_.attach(*holding, client.id);
  }
  server_.send(client.id, Attached{holding->record.id});
  if (holding->record.holder != Holder::job) return {};
  if (holding->record.keeper.pid == 0) {
    return handle(client, Started{holding->record.id, client.peer.pid, attach.lease.command.pid}, now);
  }
  if (holding->ending) server_.send(client.id, *holding->ending);
  return {};
}

void Broker::take_away(Holding& holding, Time now) {
  server_.send(holding.client, Released{holding.record.id});
  leases_.finish(holding, now);
  must_commit_ = true;
}

Result<> Broker::handle(const Client& client, const Release& release, Time now) {
  const auto found = controlled_by(client, release.id);
  if (!found) return fail(found.error());
  Holding& holding = **found;
  const LeaseRecord& record = holding.record;
  if (holding.client == client.id) {
    leases_.finish(holding, now);
  } else if (record.holder == Holder::process) {
    return fail(ErrorCode::invalid,
                "{} is held by pid {}, which may be using the memory; end that process instead",
                format_lease_id(record.id), record.owner.pid);
  } else if (record.holder == Holder::job && !holding.lingering &&
             (holding.client != 0 || living(record.command))) {
    return fail(ErrorCode::invalid,
                "{0} belongs to a running job, which is using the memory; to end it, run `berth cancel {0}`",
                format_lease_id(record.id));
  } else {
    take_away(holding, now);
  }
  server_.send(client.id, Done{});
  return {};
}

Result<> Broker::handle(const Client& client, const Renew& renew, Time now) {
  const auto found = controlled_by(client, renew.id);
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
  leases_.renew(**found, ttl, now);
  if (auto stored = leases_.commit(now, true); !stored) return stored;
  server_.send(client.id, Done{});
  return {};
}

Result<> Broker::cancel_one(const Client& client, CancelOutcome& outcome, std::optional<Census>& census,
                            Time now) {
  const LeaseId id = outcome.id;
  const auto why = [&](Uid owner) {
    return formatted("{} was cancelled{}", format_lease_id(id),
                     owner == client.peer.uid ? "" : formatted(" by uid {}", client.peer.uid));
  };
  if (const Ticket* ticket = room_.find(id)) {
    const Uid owner = ticket->request.terms.uid;
    return check_controls(client, owner, id).map([&] {
      room_.refuse(id, {ErrorCode::cancelled, why(owner) + " while it waited"});
    });
  }
  const auto found = controlled_by(client, id);
  if (!found) return fail(found.error());
  Holding& holding = **found;
  const LeaseRecord& record = holding.record;
  if (record.holder == Holder::process) {
    return fail(ErrorCode::invalid,
                "{} is held by pid {}, which berth did not start; end that process instead",
                format_lease_id(id), record.owner.pid);
  }
  if (record.holder == Holder::manual) {
    outcome.ending = holding.parts > 0;
    for (auto& [part_id, part] : leases_.all()) {
      if (part.record.parent == id) outcome.parts.push_back(part_id);
    }
    take_away(holding, now);
    return {};
  }
  outcome.ending = true;
  if (!holding.ending) {
    holding.ending = Terminate{id, why(record.terms.uid)};
    server_.send(holding.client, *holding.ending);
  }
  if (holding.client == 0 && !holding.finished && !living(record.keeper)) {
    if (!census) census.emplace();
    outcome.orphans = LeaseTable::find_members(holding, *census);
    outcome.mps_pipe_directory = record.extras.mps_pipe_directory;
  }
  return {};
}

// All in one turn, so that cancelling a job does not start a waiter that is cancelled with it.
Result<> Broker::handle(const Client& client, const Cancel& cancel, Time now) {
  if (cancel.ids.size() > kMaxIdsPerCancel) {
    return fail(ErrorCode::invalid, "{} ids are too many for one cancel; give at most {}", cancel.ids.size(),
                kMaxIdsPerCancel);
  }
  Cancelled reply{{}, config_.kill_grace};
  std::optional<Census> census;
  for (const LeaseId id : cancel.ids) {
    CancelOutcome& outcome = reply.outcomes.emplace_back(CancelOutcome{id});
    if (auto cancelled = cancel_one(client, outcome, census, now); !cancelled)
      outcome.error = std::move(cancelled.error());
  }
  server_.send(client.id, std::move(reply));
  return {};
}

Result<> Broker::handle(const Client& client, const GetStatus& request, Time now) {
  const size_t max_waiting = request.max_waiting.value_or(UINT32_MAX);
  // A view asks each second, and the devices are being read for it anyway.
  constexpr Duration kRecentEnough = std::chrono::milliseconds(500);
  if (events_.is_watcher(client.id) && monitor_.has_looked_since(now - kRecentEnough)) {
    reload_config();
    status_line_.clear();
    server_.send_line(client.id, status_line(now, max_waiting));
    return {};
  }
  return answer_after_reading(now, [this, id = client.id, max_waiting](Time then) {
    server_.send_line(id, status_line(then, max_waiting));
  });
}

Result<> Broker::handle(const Client& client, const Ping& /*ping*/, Time /*now*/) {
  reload_config();
  server_.send(client.id, Pong{about(), config_file_.problem()});
  return {};
}

Result<> Broker::handle(const Client& client, const Stop& stop, Time now) {
  if (!is_administrator(client))
    return fail(ErrorCode::denied, "only an administrator may stop this broker; ask one");
  leases_.follow(now);
  if (!stop.force && !leases_.all().empty()) {
    return fail(
        ErrorCode::invalid,
        "the broker still has {} lease(s), such as {}; wait or cancel them, or add --force: jobs then run on",
        leases_.all().size(), format_lease_id(leases_.all().begin()->first));
  }
  const Error closed = broker_was_stopped().value();
  while (!room_.all().empty()) room_.refuse(room_.all().begin()->first, closed);
  for (const auto& [waiter, request] : std::exchange(deferred_, {}))
    server_.send(waiter.id, Refused{request.token, closed});
  server_.broadcast(Stopping{});
  server_.send(client.id, Pong{about(), std::nullopt});
  running_ = false;
  return {};
}

}  // namespace berth
