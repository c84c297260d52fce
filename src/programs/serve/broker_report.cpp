#include "programs/serve/broker_report.hpp"

namespace berth {

BrokerReport::BrokerReport(EventLoop& loop, std::list<Server>& servers)
    : servers_(servers), session_(client_paths()) {
  session_.watch_with(loop, [this] { take_orders(); });
}

void BrokerReport::take_orders() {
  while (const auto message = session_.receive()) {
    const auto* order = std::get_if<OrderServer>(&*message);
    if (order == nullptr) continue;
    for (Server& server : servers_) server.obey(*order);
  }
}

void BrokerReport::advance(Time now) {
  constexpr Duration kCountsInterval = std::chrono::milliseconds(250);
  const bool is_new_broker = session_.advance(now);
  ServerReport report;
  report.servers.reserve(servers_.size());
  for (const Server& server : servers_) report.servers.push_back(server.facts(now));
  const auto has_same_state = [](const ServerFacts& present, ServerFacts told) {
    told.counts = present.counts;
    return present == told;
  };
  if (!is_new_broker && now < counts_due_ &&
      std::ranges::equal(report.servers, sent_.servers, has_same_state)) {
    if (report.servers != sent_.servers) counts_due_ = std::min(counts_due_, now + kCountsInterval);
    return;
  }
  counts_due_ = kNever;
  sent_ = std::move(report);
  session_.tell(sent_);
  session_.advance(now);
}

}  // namespace berth
