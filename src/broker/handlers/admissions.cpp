#include "broker/handlers/admissions.hpp"

#include <algorithm>

#include "broker/core.hpp"
#include "broker/handlers/access.hpp"
#include "broker/leases/ending.hpp"
#include "broker/waiting/grants.hpp"
#include "broker/waiting/request_check.hpp"

namespace berth {
namespace {

constexpr size_t kMaxPendingMessages = 16'384;
constexpr size_t kMaxForeignServers = 32;
constexpr size_t kMaxProcessName = 256;

Failure too_busy() {
  return fail(ErrorCode::queue_full, "the broker has too many unanswered messages; try again later");
}

// What the submitter of a request that can be granted should know.
std::vector<std::string> notices_for(const Core& core, const Acquire& request) {
  for (DeviceSlot slot = 0;
       core.config.devices.use_gpus && request.devices.empty() && slot < core.devices.size(); ++slot) {
    if (core.devices[slot].present && core.devices[slot].info.is_default_pool) {
      return {
          "no GPU found, or no driver for one, so jobs run on host memory (pool \"host\") instead; if that "
          "is meant, set use_gpus = false in the config"};
    }
  }
  return {};
}

// The devices as they were last seen are enough for a yes, so an idle GPU is woken only before a no.
Result<> check_only(Core& core, const Client& client, Acquire& request) {
  if (core.config_problem) return fail(*core.config_problem);
  if (auto checked = check_request(request, core.config, core.self.paths.scope); !checked) return checked;
  request.terms.uid = client.peer.uid;
  if (core.matcher.check(request) && core.knows_sizes &&
      (!core.devices.is_listed(kRamSlot) || core.scheduler.ledgers()[kRamSlot].has_been_read())) {
    core.out.send(client.id, Done{notices_for(core, request)});
    return {};
  }
  return answer_after_reading(core, [&core, id = client.id, request, asked = core.now]() {
    core.knows_sizes = has_looked_since(core, asked);
    auto checked = core.readings.is_ready ? core.matcher.check(request) : Result<>();
    if (checked) return core.out.send(id, Done{notices_for(core, request)});
    // A driver can be mended, so that is no reason to refuse a job which can wait for it.
    if (const auto& problem = core.devices.gpu_problem();
        problem && problem->message == checked.error().message)
      return core.out.send(id, Done{{"no job starts until this is mended: " + problem->message}});
    refuse_request(core, id, request.token, std::move(checked.error()));
  });
}

// True if it was a shrink, and so is done; else `request` has been made into the request for the growth.
Result<bool> begin_resize(Core& core, const Client& client, Acquire& request) {
  Holding* holding = core.leases.find(request.resizes);
  if (holding == nullptr || holding->finished) return no_such_lease(request.resizes);
  const LeaseRecord& record = holding->record;
  const bool is_job = record.holder == Holder::job;
  if (is_job ? holding->client != client.id
             : record.holder != Holder::process || record.owner != client.process) {
    return fail(ErrorCode::denied, "{} is not this process's own lease; only its holder can resize it",
                format_lease_id(record.id));
  }
  if (is_job && (request.terms.size.unit != Size::Unit::bytes ||
                 request.terms.size.amount > std::max(record.extras.max_bytes, record.findings.full_bytes))) {
    return fail(ErrorCode::denied, "{} cannot grow to {}; start the job with a larger --vram-max",
                format_lease_id(record.id), format_size(request.terms.size));
  }
  // One that has been given up on may not have been withdrawn yet.
  if (holding->growth != 0)
    refuse_waiter(core, holding->growth, {ErrorCode::cancelled, "a later resize took its place"});
  const Size size = request.terms.size;
  const Scheduler& scheduler = core.leases.scheduler_for(record.parent);
  const auto has_enough = [&](const Hold& hold) {
    return scheduler.ledgers()[hold.device].bytes_for(size) <= hold.bytes;
  };
  if (std::ranges::all_of(scheduler.lease(record.id)->holds, has_enough)) {
    // A job's cap may have been raised by a grant that crossed this request, so its lease shrinks only if the
    // keeper says so.
    if (auto shrunk = is_job && !request.shrinks ? Result<>() : core.leases.shrink(*holding, size, core.now);
        !shrunk)
      return fail(std::move(shrunk.error()));
    core.pending_grants.push_back({record.id, client.id, request.token, std::nullopt, true});
    return true;
  }
  // It is work that is already running, so the gate is not for it.
  request = {.token = request.token,
             .holder = record.holder,
             .name = record.name,
             .terms = record.terms,
             .gpus = static_cast<std::uint32_t>(record.devices.size()),
             .priority = is_job ? record.priority : 0,
             .parent = record.parent,
             // Of jobs, only a server that is loading again may wait for others to make way.
             .timeout = is_job && record.findings.full_bytes == 0 ? Duration() : request.timeout,
             .ignore_gate = true,
             .resizes = record.id,
             .profile = request.profile,
             .id = request.id,
             .arrived = request.arrived};
  request.terms.size = size;
  request.extras.group = record.extras.group;
  for (const GrantedDevice& device : record.devices) request.devices.push_back(device.id);
  return false;
}

// A claim that cannot be proved makes an ordinary request: BERTH_LEASE may be stale, or another broker's.
LeaseId proven_parent(Core& core, const Client& client, LeaseId claimed) {
  const Holding* parent = core.leases.find(claimed);
  if (parent == nullptr || parent->finished || parent->record.terms.uid != client.peer.uid) return 0;
  // Its work is outside any process tree, so there is no ancestry to check.
  if (parent->record.terms.untracked) return claimed;
  const auto process = core.host.read_process(client.peer.pid);
  for (const Holding* lease = process ? lease_of(core, *process) : nullptr; lease != nullptr;
       lease = core.leases.find(lease->record.parent)) {
    if (lease == parent) return claimed;
  }
  return 0;
}

}  // namespace

Result<> handle(Core& core, const Client& client, Acquire& request) {
  const ProcessId owner = client.process;
  if (owner.pid == 0 && request.holder != Holder::manual) {
    return fail(ErrorCode::denied,
                "the broker cannot see this process, so it could not tell when its lease ends; "
                "run the broker in this pid namespace or one above it, without hidepid");
  }
  if (request.check_only) return check_only(core, client, request);
  const bool is_submitted = request.extras.job != 0;
  if (const auto cancelled = core.cancelled_queues.find(client.peer.uid);
      is_submitted && cancelled != core.cancelled_queues.end() && request.arrived < cancelled->second) {
    core.out.send(client.id, queue_was_cancelled(request.token, cancelled->second));
    return {};
  }
  core.recovery.awaited.erase(request.token);
  // The last broker recorded the grant, but died before it could say so.
  if (Holding* granted = core.leases.find_by_token(client.peer.uid, request.token)) {
    if (granted->record.owner != owner || granted->finished)
      return fail(ErrorCode::invalid, "the token is in use; make a new one");
    if (granted->record.holder != Holder::manual) core.leases.attach(*granted, client.id, core.now);
    core.pending_grants.push_back({granted->record.id, client.id, request.token});
    return {};
  }
  const bool returning = request.id != 0 && request.id < kMaxReturningId && core.self.is_younger_than(owner);
  const bool keeps_id =
      returning && core.leases.find(request.id) == nullptr && core.room.find(request.id) == nullptr;
  if (!keeps_id && !is_recovered(core)) {
    if (core.recovery.deferred.size() >= kMaxPendingMessages) return too_busy();
    core.recovery.deferred.emplace_back(client, std::move(request));
    return {};
  }
  // A job that runs already must not fail for a mistake in the config.
  const bool grows_a_job = request.resizes != 0 && request.holder == Holder::job;
  if (core.config_problem && !returning && !grows_a_job) return fail(*core.config_problem);
  const bool leaves_cap_open = request.extras.cap == CapWish::by_config;
  if (auto checked = check_request(request, core.config, core.self.paths.scope); !checked) return checked;
  request.terms.uid = client.peer.uid;
  request.parent = proven_parent(core, client, request.parent);
  if (const Holding* parent = core.leases.find(request.parent);
      parent != nullptr && request.holder == Holder::job && leaves_cap_open &&
      parent->record.extras.cap == CapWish::on)
    request.extras.cap = CapWish::on;
  if (request.resizes != 0) {
    const auto is_done = begin_resize(core, client, request);
    if (!is_done || *is_done) return is_done.map([](bool) {});
  }
  if (keeps_id) core.leases.reserve_id(request.id);
  if (!keeps_id) request.id = core.leases.new_id();
  const Duration waited_before = is_submitted && request.arrived != Time()
                                     ? std::clamp(core.now - request.arrived, {}, kMaxDuration)
                                     : Duration();
  request.arrived =
      returning && !is_submitted
          ? std::clamp(request.arrived, std::min(core.host.start_time(owner), core.now), core.now)
          : core.now;
  return add_waiter(core, {std::move(request), client.id, owner, core.now, waited_before});
}

Result<> handle(Core& core, const Client& client, const Accept& accept) {
  if (Ticket* ticket = core.room.find(accept.id); ticket != nullptr && ticket->client == client.id)
    accept_offer(core, *ticket);
  return {};
}

Result<> handle(Core& core, const Client& client, const Withdraw& withdraw) {
  withdraw_waiter(core, client.id, withdraw.token);
  std::erase_if(core.recovery.deferred, [&](const auto& entry) {
    return entry.first.id == client.id && entry.second.token == withdraw.token;
  });
  if (Holding* granted = core.leases.find_by_token(client.peer.uid, withdraw.token)) {
    if (granted->record.owner == client.process && granted->record.keeper.pid == 0) {
      granted->is_unused = true;
      release(core, *granted);
    }
    return {};
  }
  const Holding* any = core.leases.find_by_anchor(client.process);
  for (const Holding* own :
       any == nullptr ? std::vector<const Holding*>() : core.leases.with_siblings(*any)) {
    if (!own->before_growth || own->before_growth->first != withdraw.token) continue;
    if (auto undone =
            core.leases.shrink(*core.leases.find(own->record.id), own->before_growth->second, core.now);
        !undone)
      core.out.log(undone.error().message);
  }
  return {};
}

// Silent if it is not waiting: the grant or refusal is then already on its way.
Result<> handle(Core& core, const Client& client, const Query& query) {
  if (const Ticket* ticket = core.room.find(query.id); ticket != nullptr && ticket->client == client.id) {
    core.out.send(client.id, describe_wait(core, *ticket));
  }
  return {};
}

Result<> handle(Core& core, const Client& client, const Change& change) {
  Ticket* ticket = core.room.find(change.id);
  if (ticket == nullptr && core.leases.find(change.id) == nullptr) return no_such_lease(change.id);
  if (ticket == nullptr) {
    return fail(ErrorCode::invalid, "{} has been granted; a priority matters only while a request waits",
                format_lease_id(change.id));
  }
  if (auto allowed = check_controls(core, client, ticket->request.terms.uid, change.id); !allowed)
    return allowed;
  if (auto checked = check_priority(change.priority); !checked) return checked;
  set_priority(core, *ticket, change.priority);
  core.out.send(client.id, Done{});
  return {};
}

Result<> handle(Core& core, const Client& client, CanFree& offer) {
  std::erase_if(offer.processes,
                [](const std::string& name) { return name.empty() || name.size() > kMaxProcessName; });
  offer.processes.resize(std::min(offer.processes.size(), kMaxForeignServers));
  Ticket* ticket = core.room.find(offer.id);
  if (ticket == nullptr || ticket->client != client.id || offer.processes.empty()) return {};
  ticket->can_free = std::move(offer.processes);
  core.unloadings.able_waiters.insert(offer.id);
  if (ticket->state == Ticket::State::queued && ticket->request.parent == 0)
    core.scheduler.let_free_foreign(offer.id);
  update_offers(core);
  return {};
}

}  // namespace berth
