#pragma once

#include <deque>

#include "broker/parts.hpp"

namespace berth {

/// Answers the questions about the past, one at a time, from the history's thread.
class HistoryDesk {
 public:
  explicit HistoryDesk(BrokerParts& parts) : parts_(parts) {}

  Result<> handle(const Client& client, const GetHistory& request, Time now);
  Result<> handle(const Client& client, const GetUsageSums& request, Time now);
  Result<> handle(const Client& client, const GetDay& request, Time now);

 private:
  using Question = std::variant<GetHistory, GetUsageSums, GetDay>;

  [[nodiscard]] Result<> queue(const Client& client, Question question);
  [[nodiscard]] History::Reading reading_for(const Question& question, Time now);
  void answer_next();

  BrokerParts& parts_;
  std::deque<std::pair<ClientId, Question>> questions_;
  bool is_reading_ = false;
};

}  // namespace berth
