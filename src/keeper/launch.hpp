#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/broker_link.hpp"
#include "job/launch_plan.hpp"
#include "keeper/cap_folder.hpp"
#include "keeper/channel.hpp"
#include "keeper/containers.hpp"
#include "os/spawn.hpp"

namespace berth {

/// A job's start, and what its keeper has to hold for it afterwards.
struct Launch {
  /// Zero if the command has not started, and `outcome` then says why.
  pid_t pid = 0;
  Outcome outcome;
  /// For --port. The keeper holds it too, since a program may close what it inherits.
  Fd port_claim;
  /// Empty for a job that has no cap and no guard. It is an error for one that was to have a strict cap.
  std::optional<Result<CapFolder>> cap_folder;
  Containers containers;
  /// With the placeholders of its hooks filled in.
  Command command;
};

/// Prepares the job's port, cap and containers, and starts its command. `job` comes with the environment that
/// the command would have without berth, and leaves as it was started. The preparations can take seconds, so
/// `is_interrupted` is asked after them: if it gives a signal, the job counts as ended by that.
[[nodiscard]] Launch launch(Spawn& job, const JobSpec& spec, const Granted& granted, AttemptFacts facts,
                            BrokerLink& link, const Tell& tell, const std::function<int()>& is_interrupted);

}  // namespace berth
