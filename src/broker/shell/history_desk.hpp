#pragma once

#include <deque>
#include <map>

#include "broker/core.hpp"
#include "broker/record/history.hpp"
#include "broker/shell/server.hpp"

namespace berth {

/// Answers the questions about the past, one at a time, from the history's thread. Users take turns, so
/// that nobody waits for more than one question of each other user.
class HistoryDesk {
 public:
  HistoryDesk(EventLoop& loop, Server& server, History& history, Core& core)
      : loop_(loop), server_(server), history_(history), core_(core) {}

  Result<> handle(const Client& client, const GetHistory& request);
  Result<> handle(const Client& client, const GetUsageSums& request);
  Result<> handle(const Client& client, const GetDay& request);

 private:
  using Question = std::variant<GetHistory, GetUsageSums, GetDay>;

  [[nodiscard]] Result<> queue(const Client& client, Question question);
  [[nodiscard]] History::Reading reading_for(const Question& question, Time now);
  void answer_next();

  EventLoop& loop_;
  Server& server_;
  History& history_;
  Core& core_;
  /// Only users who have a question waiting are in it.
  std::map<Uid, std::deque<std::pair<ClientId, Question>>> questions_;
  Uid last_served_ = 0;
  bool is_reading_ = false;
};

}  // namespace berth
