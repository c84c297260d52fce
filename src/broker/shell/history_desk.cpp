#include "broker/shell/history_desk.hpp"

#include "broker/leases/ended_lease.hpp"
#include "os/clock.hpp"

namespace berth {

Result<> HistoryDesk::handle(const Client& client, const GetHistory& request) {
  return queue(client, request);
}

Result<> HistoryDesk::handle(const Client& client, const GetUsageSums& request) {
  const std::vector<std::int64_t>& starts = request.day_starts_ms;
  if (starts.size() > UsageAdder::kMaxDays || !std::ranges::is_sorted(starts) ||
      (request.by == UsageKey::day && starts.empty())) {
    return fail(ErrorCode::invalid,
                "day_starts_ms has {} times; for the sums by day, give 1 to {} of them, in order",
                starts.size(), UsageAdder::kMaxDays);
  }
  return queue(client, request);
}

Result<> HistoryDesk::handle(const Client& client, const GetDay& request) { return queue(client, request); }

Result<> HistoryDesk::queue(const Client& client, Question question) {
  constexpr size_t kMaxQuestionsPerUser = 1024;
  const auto own = questions_.find(client.peer.uid);
  if (server_.is_congested() || server_.has_unread(client.id) ||
      (own != questions_.end() && own->second.size() >= kMaxQuestionsPerUser))
    return fail(ErrorCode::queue_full, "the broker has too many unread answers; try again later");
  questions_[client.peer.uid].emplace_back(client.id, std::move(question));
  answer_next();
  return {};
}

History::Reading HistoryDesk::reading_for(const Question& question, Time now) {
  if (const auto* wanted = std::get_if<GetHistory>(&question))
    return [wanted = *wanted](HistoryStore& store) { return HistoryReply{store.list(wanted)}; };
  if (const auto* sums = std::get_if<GetUsageSums>(&question)) {
    // A lease that has been held for days is what an administrator most wants to see.
    UsageAdder adder(*sums);
    for (const auto& [id, holding] : core_.leases.all()) {
      if (const auto so_far = as_ended(holding, now, core_.epoch))
        adder.add(UsageAdder::Lease::of(*so_far, sums->by));
    }
    return [adder = std::move(adder)](HistoryStore& store) mutable {
      store.add_up(adder);
      return UsageSums{std::move(adder).rows()};
    };
  }
  return [since_ms = wall_clock_ms(now) - std::chrono::hours(24) / std::chrono::milliseconds(1)](
             HistoryStore& store) { return store.day_since(since_ms); };
}

void HistoryDesk::answer_next() {
  while (!is_reading_ && !questions_.empty()) {
    auto turn = questions_.upper_bound(last_served_);
    if (turn == questions_.end()) turn = questions_.begin();
    last_served_ = turn->first;
    const ClientId client = turn->second.front().first;
    const Question question = std::move(turn->second.front().second);
    turn->second.pop_front();
    if (turn->second.empty()) questions_.erase(turn);
    if (!server_.is_connected(client)) continue;
    const Time now = monotonic_now();
    // The ended leases are about to be written, so the lease store has to forget them first. If it cannot,
    // the broker says so in its next turn.
    std::ignore = core_.leases.commit(core_.store, now, true);
    const auto deliver = [this, client, mailbox = loop_.mailbox()](std::string line) {
      mailbox->post([this, client, line = std::move(line)] {
        server_.send_line(client, line);
        is_reading_ = false;
        answer_next();
      });
    };
    auto begun = history_.read(reading_for(question, now), deliver);
    is_reading_ = begun.has_value();
    if (!begun) server_.send(client, Refused{0, std::move(begun.error())});
  }
}

}  // namespace berth
