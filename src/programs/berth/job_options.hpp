#pragma once

#include "job/command.hpp"
#include "programs/berth/request_options.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// The options about a command that `run` and `submit` share.
void add_job_options(Options& options, Command& command, Acquire& request);
/// What the command and those options mean for the request.
[[nodiscard]] Result<> complete_request(RequestOptions& asked, const Command& command);

}  // namespace berth
