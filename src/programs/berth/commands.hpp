#pragma once

#include "client/broker_link.hpp"
#include "ui/options.hpp"

namespace berth {

// Each returns its exit status.
Result<int> run_command(Arguments arguments);
Result<int> status_command(Arguments arguments);
Result<int> history_command(Arguments arguments);
Result<int> usage_command(Arguments arguments);
Result<int> cancel_command(Arguments arguments);
Result<int> reserve_command(Arguments arguments);
Result<int> renew_command(Arguments arguments);
Result<int> release_command(Arguments arguments);
Result<int> device_command(Arguments arguments);
Result<int> requeue_command(Arguments arguments);
Result<int> events_command(Arguments arguments);
Result<int> gate_command(Arguments arguments);
Result<int> broker_command(Arguments arguments);
Result<int> submit_command(Arguments arguments);
Result<int> jobs_command(Arguments arguments);
Result<int> logs_command(Arguments arguments);
Result<int> wait_command(Arguments arguments);
Result<int> hold_command(Arguments arguments);
Result<int> resume_command(Arguments arguments);
Result<int> retry_command(Arguments arguments);
Result<int> change_command(Arguments arguments);
Result<int> clean_command(Arguments arguments);
Result<int> runner_command(Arguments arguments);

/// For a command that runs until it is interrupted: calls `serve` again with the next broker whenever one is
/// lost.
[[nodiscard]] Result<int> stay_with_broker(const std::function<Result<>(BrokerLink&, bool is_first)>& serve);

}  // namespace berth
