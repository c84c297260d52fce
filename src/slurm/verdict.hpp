#pragma once

#include "slurm/submission.hpp"
#include "slurm/tools.hpp"

namespace berth::slurm {

/// What is known of one member that Slurm has been given.
struct Evidence {
  /// Empty if no node has had it.
  std::optional<Record> record;
  /// Null if Slurm no longer lists it.
  const QueueRow* row = nullptr;
  /// Slurm still lists other tasks of its array.
  bool array_is_listed = false;
  bool is_cancelled = false;
  Duration time_limit = kForever;
};

/// Where it stands. A node's final word counts most, since Slurm forgets a job minutes after its end.
[[nodiscard]] Record judge_member(const Evidence& evidence);

/// The record of a member that no node has had.
[[nodiscard]] Record not_started(Reason reason, std::string detail);
[[nodiscard]] bool is_held(const QueueRow& row);
/// The fact that a member was held while it waited on a node. It covers only that stay there.
[[nodiscard]] std::string hold_on_node(std::uint32_t index, std::uint32_t batch, std::uint32_t restarts);

}  // namespace berth::slurm
