#include "keeper/foreign_servers.hpp"

#include "os/clock.hpp"

namespace berth {

// Read only now, since a job that starts at once has no use for the config.
void ForeignServers::offer(BrokerLink& link, LeaseId id) {
  constexpr size_t kMaxRemembered = 8192;
  if (offered_.size() == kMaxRemembered) offered_.clear();
  if (!offered_.insert(id).second) return;
  // A runner has many requests waiting at once.
  if (const Time now = monotonic_now(); now > read_at_ + std::chrono::seconds(1)) {
    read_at_ = now;
    auto config = load_config(own_paths().config);
    if (!config) return say_("no on-demand commands can be run: " + config.error().message);
    servers_ = std::move(config->foreign_servers);
  }
  CanFree offer{id};
  for (const ForeignServer& server : servers_) offer.processes.push_back(server.process);
  if (!servers_.empty()) link.tell(offer);
}

Time ForeignServers::on_message(BrokerLink& link, const BrokerMessage* message) {
  constexpr Duration kPollInterval = std::chrono::milliseconds(20);
  const Time now = monotonic_now();
  if (const auto* waiting = std::get_if<Waiting>(message)) offer(link, waiting->id);
  if (const auto* demand = std::get_if<Demand>(message)) {
    waiter_ = demand->id;
    const auto server = std::ranges::find(servers_, demand->process, &ForeignServer::process);
    if (server != servers_.end())
      running_.emplace(server->command, Environment::inherited(), demand->timeout, now);
  }
  if (!running_) return kNever;
  const auto outcome = running_->poll(now);
  if (!outcome) return now + kPollInterval;
  running_.reset();
  link.tell(Freed{waiter_, *outcome ? std::nullopt : std::optional(outcome->error().message)});
  return kNever;
}

}  // namespace berth
