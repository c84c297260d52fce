#include "slurm/verdict.hpp"

#include <sys/wait.h>

#include "base/text.hpp"
#include "job/outcome.hpp"

namespace berth::slurm {
namespace {

using Stage = Record::Stage;

Record ended(Record record, Stage stage, Reason reason, std::string detail) {
  record.stage = stage;
  record.latest.explain(reason, std::move(detail));
  return record;
}

Record out_of_time(Record record) {
  record.latest.exit_code = kExitTimeLimit;
  return ended(std::move(record), Stage::failed, Cause::time_limit, "Slurm ended it at its time limit");
}

Record judge_active(Record record, const QueueRow& row) {
  if (!row.is_pending() && (record.has_begun() || record.stage == Stage::waiting)) return record;
  // What the node said on giving it back is worth more than "BeginTime".
  const std::string earlier = record.latest.detail.empty() ? "" : record.latest.detail + "; ";
  const std::string state = lowercase(row.state);
  record.stage = Stage::requeued;
  record.latest.explain(row.reason == "Dependency" ? Cause::dependency : Cause::slurm,
                        row.is_pending() ? formatted("{}pending in Slurm: {}", earlier, row.reason)
                                         : formatted("{}{} in Slurm on {}", earlier, state, row.node));
  return record;
}

// Its batch script ended by itself, yet left no final record.
Record judge_unrecorded(Record record, const QueueRow& row) {
  // Even if the command then exited with 0: its batch script did not, and Slurm has failed its dependants.
  if (record.stage == Stage::interrupted)
    return ended(std::move(record), Stage::failed, Cause::terminated, "it was sent a signal through Slurm");
  if (record.stage == Stage::running) {
    return ended(std::move(record), Stage::lost, Cause::unseen,
                 formatted("its end on {} was not recorded; Slurm says {}", row.node, row.state));
  }
  const bool has_status = row.reason != "JobLaunchFailure" && WIFEXITED(row.wait_status);
  if (has_status) record.latest.exit_code = WEXITSTATUS(row.wait_status);
  return ended(std::move(record), Stage::failed, Cause::cannot_run,
               formatted("it did not start on {} (Slurm says {}); the nodes must share berth's state folder, "
                         "and have berth at the same path",
                         row.node, row.reason));
}

Record judge_ended(Record record, const QueueRow& row, bool is_cancelled) {
  if (row.state == "TIMEOUT") return out_of_time(std::move(record));
  if (is_cancelled) return ended(std::move(record), Stage::cancelled, Cause::cancelled, "");
  if (row.state == "CANCELLED" && row.reason == "DependencyNeverSatisfied")
    return ended(std::move(record), Stage::failed, Cause::dependency, "a job that it needed did not succeed");
  if (row.state == "CANCELLED")
    return ended(std::move(record), Stage::cancelled, Cause::cancelled, "it was cancelled in Slurm");
  if (row.state == "COMPLETED" || row.state == "FAILED") return judge_unrecorded(std::move(record), row);
  if (row.state == "NODE_FAIL" || row.state == "BOOT_FAIL")
    return ended(std::move(record), Stage::lost, Cause::unseen, formatted("its node, {}, failed", row.node));
  if (row.state == "OUT_OF_MEMORY") {
    return ended(std::move(record), Stage::failed, Cause::out_of_ram,
                 "it used more host memory than Slurm gave it; ask for more with --ram");
  }
  return ended(std::move(record), Stage::failed, Cause::slurm, "Slurm ended it: " + row.state);
}

Record judge_unlisted(Record record, const Evidence& evidence) {
  if (evidence.is_cancelled) return ended(std::move(record), Stage::cancelled, Cause::cancelled, "");
  if (record.stage == Stage::interrupted) {
    // Slurm's clock for it started before the wait on the node, which is at most a tenth of the limit.
    const std::chrono::milliseconds ran(record.latest.ended_ms.value_or(0) -
                                        record.latest.started_ms.value_or(0));
    if (evidence.time_limit != kForever && ran >= evidence.time_limit / 10 * 9)
      return out_of_time(std::move(record));
    return ended(std::move(record), Stage::cancelled, Cause::cancelled,
                 "Slurm ended it, and no longer says why");
  }
  if (record.stage == Stage::running)
    return ended(record, Stage::lost, Cause::unseen, formatted("nobody saw it end on {}", record.node));
  // A task that is cancelled before it starts leaves its array at once.
  if (evidence.array_is_listed)
    return ended(std::move(record), Stage::cancelled, Cause::cancelled, "it was cancelled in Slurm");
  return ended(std::move(record), Stage::lost, Cause::unseen,
               "it left Slurm's queue without running, and nobody saw why");
}

}  // namespace

Record not_started(Reason reason, std::string detail) {
  return ended({}, Stage::requeued, reason, std::move(detail));
}

bool is_held(const QueueRow& row) {
  return row.state == "REQUEUE_HOLD" || row.state == "SPECIAL_EXIT" ||
         ((row.is_pending() || row.state == "COMPLETING") &&
          lowercase(row.reason).find("held") != std::string::npos);
}

std::string hold_on_node(std::uint32_t index, std::uint32_t batch, std::uint32_t restarts) {
  return formatted("{}.held-{}.{}", index, batch, restarts);
}

Record judge_member(const Evidence& evidence) {
  Record record = evidence.record.value_or(not_started(Cause::none, ""));
  if (record.is_final()) return record;
  if (evidence.row == nullptr) return judge_unlisted(std::move(record), evidence);
  if (!evidence.row->has_ended()) return judge_active(std::move(record), *evidence.row);
  return judge_ended(std::move(record), *evidence.row, evidence.is_cancelled);
}

}  // namespace berth::slurm
