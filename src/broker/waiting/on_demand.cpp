#include "broker/waiting/on_demand.hpp"

#include "base/text.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// For the answer's way back, past the command's own time-out.
constexpr Duration kAnswerAllowance = 5s;
// A command may return before its server has let go.
constexpr Duration kTimeToFall = 1s;
constexpr Bytes kLeastRegrowth = 16 * kMiB;
// The kernel cuts a process's name to this.
constexpr size_t kProcessNameLength = 15;

}  // namespace

std::string OnDemand::name_of(const Candidate& candidate) const {
  if (candidate.lease == 0) return "foreign " + candidate.process;
  return formatted("{} ({})", leases_.find(candidate.lease)->record.name, format_lease_id(candidate.lease));
}

std::vector<Candidate> OnDemand::candidates_on(DeviceSlot slot, const Ticket& ticket) const {
  std::vector<Candidate> candidates;
  for (const Ledger::Account& account : leases_.scheduler_for(0).ledgers()[slot].accounts()) {
    const Holding* holding = leases_.find(account.lease);
    if (holding != nullptr && holding->record.extras.has_on_demand_command && holding->client != 0 &&
        !holding->ending && holding->record.keeper.pid != 0 && holding->parts == 0)
      candidates.push_back({account.lease});
  }
  for (const std::string& process : ticket.can_free) {
    Candidate& server = candidates.emplace_back(Candidate{0, process});
    for (const ForeignHolder& holder : devices_[slot].foreign) {
      if (holder.name.value_or("").starts_with(process.substr(0, kProcessNameLength)))
        server.bytes += holder.bytes.value_or(0);
    }
  }
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return ticket.asked_of.contains(name_of(candidate)); });
  if (!ticket.admitted || (!candidates.empty() && living(ticket.owner).value_or(Process{}).stopped))
    return {};
  return candidates;
}

void OnDemand::on_tick(Time now) {
  if (asking_ && (now >= asking_->due || !server_.is_connected(asking_->client)))
    conclude(*std::exchange(asking_, {}), "was not heard from", now);
  const auto can_free = [](const auto& entry) { return entry.second.record.extras.has_on_demand_command; };
  if (asking_ || now < quiet_until_ || room_.all().empty()) return;
  if (!room_.can_anyone_free() && std::ranges::none_of(leases_.all(), can_free)) return;

  const auto eviction = leases_.scheduler_for(0).choose_who_makes_way(
      [this](LeaseId waiter, DeviceSlot slot) { return candidates_on(slot, *room_.find(waiter)); }, now);
  if (eviction) ask(*room_.find(eviction->waiter), {eviction->chosen[0], name_of(eviction->chosen[0])}, now);
}

void OnDemand::ask(Ticket& ticket, const Giver& source, Time now) {
  const LeaseId waiter = ticket.request.id;
  const ClientId client = source.lease == 0 ? ticket.client : leases_.find(source.lease)->client;
  ticket.asked_of.insert(source.name);
  ticket.on_demand = {WaitReason::on_demand,
                      formatted("the on-demand command of {} is running", source.name)};
  asking_ = {source, waiter, client, now + config_.on_demand_timeout + kAnswerAllowance};
  server_.send(client,
               Demand{source.lease == 0 ? waiter : source.lease, source.process, config_.on_demand_timeout});
}

void OnDemand::on_freed(ClientId client, const Freed& freed, Time now) {
  if (asking_ && asking_->client == client) conclude(*std::exchange(asking_, {}), freed.failure, now);
}

void OnDemand::conclude(const Asking& asking, const std::optional<std::string>& failure, Time now) {
  const Giver& source = asking.source;
  Ticket* ticket = room_.find(asking.waiter);
  // A foreign server's memory can fall, and its waiter start, before the command has ended.
  if (ticket == nullptr && source.lease == 0) return;
  const std::string outcome =
      formatted("the on-demand command of {} {}", source.name, printable(failure.value_or("has run"), 200));
  events_.publish({.kind = EventKind::on_demand,
                   .message = formatted("for {}, {}", format_lease_id(asking.waiter), outcome),
                   .lease = source.lease});
  if (ticket == nullptr) return;
  ticket->on_demand = {failure ? WaitReason::on_demand_failed : WaitReason::on_demand, outcome};
  server_.send(ticket->client, Notice{asking.waiter, outcome});
  if (failure) return;
  quiet_until_ = now + kTimeToFall;
  if (leases_.find(source.lease) == nullptr) return;
  Yield& yield = yields_[source.lease];
  yield = {std::move(yield.waiters)};
  yield.waiters.insert(asking.waiter);
  note_yield(source.lease);
}

void OnDemand::note_yield(LeaseId lease) {
  const std::set<LeaseId>& waiters = yields_.at(lease).waiters;
  leases_.scheduler_for(0).set_yielded(lease, !waiters.empty());
  Holding& holding = *leases_.find(lease);
  holding.record.findings.yielded_to.assign(waiters.begin(), waiters.end());
  leases_.note_change(holding);
}

void OnDemand::restore_yields() {
  for (const auto& [id, holding] : leases_.all()) {
    for (const LeaseId waiter : holding.record.findings.yielded_to) {
      // One that was still waiting asks again when it comes back.
      if (leases_.find(waiter) != nullptr && holding.record.parent == 0) yields_[id].waiters.insert(waiter);
    }
    if (yields_.contains(id)) note_yield(id);
  }
}

void OnDemand::on_ended(LeaseId id) {
  yields_.erase(id);
  for (auto& [lease, yield] : yields_) {
    if (yield.waiters.erase(id) > 0) note_yield(lease);
  }
  std::erase_if(yields_, [](const auto& entry) { return entry.second.waiters.empty(); });
}

void OnDemand::on_reading() {
  for (auto& [id, yield] : yields_) {
    const Holding& holding = *leases_.find(id);
    const auto used = holding.used();
    if (!used) continue;
    yield.least_used = std::min(yield.least_used, *used);
    if (*used < yield.least_used + kLeastRegrowth || std::exchange(yield.regrew, true)) continue;
    Event event = lease_event(
        EventKind::regrowth, holding.record,
        formatted("has grown from {} to {} while {} has its memory", format_bytes(yield.least_used),
                  format_bytes(*used), format_lease_id(*yield.waiters.begin())));
    event.used_bytes = used;
    events_.publish(std::move(event));
  }
}

}  // namespace berth
