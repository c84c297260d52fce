#pragma once

#include "cli/request_options.hpp"
#include "keeper/command.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// The options about a command that `run` and `submit` share.
void add_job_options(Options& options, Command& command, Acquire& request);
/// What the command and those options mean for the request.
[[nodiscard]] Result<> complete_request(RequestOptions& asked, const Command& command);
/// Says why, and returns the exit status for it.
int explain(const CannotRun& problem);

}  // namespace berth
