#include "broker/waiting/served.hpp"

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/leases/ending.hpp"

namespace berth {
namespace {

using Departure = ServedServers::Departure;

// A `berth serve` that has not answered an order within this is stopped, as by Ctrl-Z, and serves nobody.
constexpr Duration kTimeToObey = std::chrono::seconds(10);

// Null if no `berth serve` has told of it.
const ServerFacts* facts_about(const Core& core, const Holding& holding) {
  if (!holding.record.terms.is_server) return nullptr;
  for (const auto& [client, report] : core.served.reports) {
    const auto found = std::ranges::find(report.servers, holding.record.token, &ServerFacts::token);
    if (report.uid == holding.record.terms.uid && found != report.servers.end()) return &*found;
  }
  return nullptr;
}

// Null while it has no lease.
Holding* lease_of_server(Core& core, Uid uid, const ServerFacts& facts) {
  Holding* holding = core.leases.find_by_token(uid, facts.token);
  return holding != nullptr && holding->record.terms.is_server ? holding : nullptr;
}

bool has_gpu_load(const Core& core, const Holding& holding) { return core.now < holding.measured.busy_until; }

void set_servers_course(Core& core, const Holding& holding, Course course) {
  core.leases.scheduler_for(holding.record.parent).set_course(holding.record.id, course);
  core.has_news = true;
}

void let_server_stay(Core& core, const Holding& holding) {
  core.served.departures.erase(holding.record.id);
  update_offer(core, holding);
  set_servers_course(core, holding, Course::runs);
}

bool can_be_recalled(const Core& core, const Holding& holding) {
  const ServerFacts* facts = facts_about(core, holding);
  const auto sent = core.served.unconfirmed.find(holding.record.id);
  return !holding.record.ending && facts != nullptr && facts->order != ServerOrder::stop &&
         (sent == core.served.unconfirmed.end() || sent->second.first != ServerOrder::stop);
}

// A waiter need not wait for the end of a long stream on one server if another has become idle.
void reconsider_busy_departures(Core& core) {
  for (const auto& [id, departure] : std::map(core.served.departures)) {
    const Holding* holding = core.leases.find(id);
    if (holding != nullptr && departure.waiter != 0 && !departure.drained_at &&
        can_be_recalled(core, *holding))
      let_server_stay(core, *holding);
  }
}

bool is_still_to_leave(const Core& core, const Holding& holding, const Departure& departure) {
  if (departure.waiter == 0) return desktop_wants_gpu(core);
  const PlacedLease* claim = core.leases.scheduler_for(holding.record.parent).lease(departure.waiter);
  if (claim == nullptr || claim->course != Course::is_claim) return false;
  // One that was chosen for being idle may have got work since.
  const auto offer = offer_of_server(core, holding);
  return departure.way == Way::stop_busy || (offer && offer->way <= departure.way);
}

ServerOrder order_for(Core& core, const Holding& holding, const ServerFacts& facts) {
  const auto found = core.served.departures.find(holding.record.id);
  if (found == core.served.departures.end()) return ServerOrder::run;
  Departure& departure = found->second;
  if (facts.order == ServerOrder::run || facts.state == ServerState::busy) {
    departure.drained_at.reset();
    return ServerOrder::drain;
  }
  // A game's own load could hide that the server has none, and a game does not wait.
  if (departure.waiter == 0) return ServerOrder::stop;
  if (!departure.drained_at)
    departure.drained_at = core.readings.all_loads_asked = core.readings.refresh_asked = core.now;
  const bool is_quiet = has_seen_loads_since(core, *departure.drained_at) && !has_gpu_load(core, holding) &&
                        knows_who_is_busy(core);
  return is_quiet ? ServerOrder::stop : ServerOrder::drain;
}

void take_facts(Core& core, Holding& holding, const ServerFacts& facts) {
  const LeaseId id = holding.record.id;
  const auto sent = core.served.unconfirmed.find(id);
  if (sent != core.served.unconfirmed.end() &&
      (sent->second.first == facts.order || facts.order == ServerOrder::stop))
    core.served.unconfirmed.erase(sent);
  if (facts.state != ServerState::starting && holding.record.terms.starts_alone)
    core.leases.note_ready(holding);
  update_offer(core, holding);
  if (holding.record.ending) return;
  // This broker may be the successor of the one that gave the order.
  if (facts.order == ServerOrder::stop) set_servers_course(core, holding, Course::leaves);
  if (facts.state == ServerState::stopped)
    end_lease(core, holding, Cause::stopped, "is stopped by `berth serve`", core.config.kill_grace);
}

}  // namespace

Result<> handle(Core& core, const Client& client, ServerReport& report) {
  if (report.servers.size() > kMaxReportedServers)
    return fail(ErrorCode::invalid, "a report can have at most {} servers; use two connections",
                kMaxReportedServers);
  const bool is_first = !core.served.reports.contains(client.id);
  ServedServers::Report& known = core.served.reports[client.id];
  const std::vector<ServerFacts> before =
      std::exchange(known, {client.peer.uid, std::move(report.servers)}).servers;
  bool has_new_idler = false;
  for (ServerFacts& facts : known.servers) {
    facts.name = printable(facts.name, kMaxNameCharacters);
    // No sum with these times may overflow, whatever a client says.
    facts.idle_since = std::clamp(facts.idle_since, Time(), core.now);
    facts.turn_ends = std::clamp(facts.turn_ends, Time(), core.now + kMaxDuration);
    facts.keep = std::clamp(facts.keep, Duration(), kMaxDuration);
    Holding* holding = lease_of_server(core, client.peer.uid, facts);
    if (holding == nullptr) continue;
    // An order that was sent on a connection which has been lost will never be answered.
    if (is_first) core.served.unconfirmed.erase(holding->record.id);
    take_facts(core, *holding, facts);
    const auto earlier = std::ranges::find(before, facts.token, &ServerFacts::token);
    has_new_idler = has_new_idler || (facts.state == ServerState::idle && facts.order == ServerOrder::run &&
                                      (earlier == before.end() || earlier->state != ServerState::idle));
  }
  if (has_new_idler) reconsider_busy_departures(core);
  core.has_news = true;
  return {};
}

std::optional<WayOffer> offer_of_server(const Core& core, const Holding& holding) {
  const ServerFacts* facts = facts_about(core, holding);
  if (facts == nullptr || holding.record.ending || holding.growth != 0) return std::nullopt;
  if (facts->state == ServerState::busy && core.now >= facts->turn_ends)
    return WayOffer{Way::stop_busy, {}, facts->turn_ends};
  if (!facts->is_unwanted() || has_gpu_load(core, holding)) return std::nullopt;
  const Time last_used = std::max(facts->idle_since, holding.measured.last_busy);
  return WayOffer{core.now >= last_used + facts->keep ? Way::stop_unused : Way::stop_idle, {}, last_used};
}

void ask_server_to_leave(Core& core, const Holding& holding, Way way, LeaseId waiter, std::string for_whom) {
  if (holding.record.ending) return;
  const Departure departure{way, waiter, std::move(for_whom)};
  if (core.served.departures.try_emplace(holding.record.id, departure).second)
    set_servers_course(core, holding, Course::leaves);
}

void review_departures(Core& core) {
  const auto has_ended = [&](const auto& entry) { return core.leases.find(entry.first) == nullptr; };
  std::erase_if(core.served.departures, has_ended);
  std::erase_if(core.served.unconfirmed, has_ended);
  for (const auto& [id, departure] : std::map(core.served.departures)) {
    const Holding& holding = *core.leases.find(id);
    if (can_be_recalled(core, holding) && !is_still_to_leave(core, holding, departure))
      let_server_stay(core, holding);
  }
}

void order_servers(Core& core) {
  for (const auto& [client, report] : core.served.reports) {
    for (const ServerFacts& facts : report.servers) {
      const Holding* holding = lease_of_server(core, report.uid, facts);
      if (holding == nullptr || !can_be_recalled(core, *holding)) continue;
      const LeaseId id = holding->record.id;
      const ServerOrder order = order_for(core, *holding, facts);
      // No order is sent until the last is confirmed, or an old report could be taken for the answer to it.
      if (order == facts.order || !core.served.unconfirmed.try_emplace(id, order, core.now).second) continue;
      core.out.send(client,
                    OrderServer{facts.token, order,
                                order == ServerOrder::run ? "" : core.served.departures.at(id).for_whom});
    }
  }
}

void end_abandoned_servers(Core& core) {
  for (auto& [id, holding] : core.leases.all()) {
    if (!holding.record.terms.is_server || holding.record.ending) continue;
    const auto sent = core.served.unconfirmed.find(id);
    const bool is_ignored =
        sent != core.served.unconfirmed.end() && core.now >= sent->second.second + kTimeToObey;
    // The `berth run` that owns the lease ends with `berth serve`, and also when the server's command does.
    if (facts_about(core, holding) == nullptr ? !core.host.living(holding.record.owner) : is_ignored)
      end_lease(core, holding, Cause::stopped, "is stopped, since no request can reach it",
                core.config.kill_grace);
  }
}

bool is_server_at_work(const Core& core, LeaseId lease, Time load_seen) {
  const Holding* holding = core.leases.find(lease);
  const ServerFacts* facts = holding == nullptr ? nullptr : facts_about(core, *holding);
  return facts != nullptr &&
         (facts->state != ServerState::idle || load_seen < facts->idle_since || has_gpu_load(core, *holding));
}

std::vector<ServerStatus> server_statuses(Core& core) {
  std::vector<ServerStatus> statuses;
  for (const auto& [client, report] : core.served.reports) {
    for (const ServerFacts& facts : report.servers) {
      ServerStatus& status = statuses.emplace_back(ServerStatus{facts.name, report.uid, facts.state});
      const Holding* holding = lease_of_server(core, report.uid, facts);
      if (holding != nullptr) status.lease = holding->record.id;
      if (holding != nullptr && facts.state == ServerState::idle && has_gpu_load(core, *holding))
        status.state = ServerState::busy;
      if (status.state == ServerState::idle) status.idle_for = core.now - facts.idle_since;
      status.is_making_way = facts.order != ServerOrder::run && facts.state != ServerState::stopped;
      status.has_failed = facts.has_failed;
      status.counts = facts.counts;
    }
  }
  return statuses;
}

}  // namespace berth
