#pragma once

#include <functional>

#include "broker/host.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct Core;

/// A question that is answered once the devices have been read again.
struct Question {
  Time asked;
  std::function<void()> answer;
};

// The messages about the broker as a whole.

Result<> handle(Core& core, const Client& client, const GetStatus& request);
Result<> handle(Core& core, const Client& client, const GetUsage& request);
Result<> handle(Core& core, const Client& client, const Ping& ping);
Result<> handle(Core& core, const Client& client, QueueReport& report);
/// Once every device has been read afresh, or has had its time.
[[nodiscard]] Result<> answer_after_reading(Core& core, std::function<void()> answer);
void answer_questions(Core& core);
[[nodiscard]] std::vector<std::string> standing_notices(Core& core);
[[nodiscard]] Time deadline_of_questions(const Core& core);
Result<> handle(Core& core, const Client& client, const Stop& stop);

}  // namespace berth
