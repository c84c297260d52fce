#pragma once

#include <functional>
#include <span>

#include "job/outcome.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// Ends, signals and times one job. Its keeper normally does this. If the keeper is killed, the front, the
/// runner or `berth cancel` does, and they differ only in how they find the job's processes.
///
/// To end a job is to send TERM to all its processes, and after the grace period KILL to whatever is left,
/// again and again. So what a job starts in order to clean up is left alone until then.
class JobControl {
 public:
  struct Rules {
    Time time_limit_ends = kNever;
    Duration kill_grace{};
    /// A client of MPS has to leave it before each kind of signal, or it can harm the other clients.
    std::optional<std::string> mps_pipe_directory;

    [[nodiscard]] static Rules of(const Granted& granted) {
      return {granted.lease.time_limit_ends(), granted.kill_grace, granted.lease.extras.mps_pipe_directory};
    }
  };
  struct Hooks {
    /// The job's processes as they are now.
    std::function<std::vector<ProcessId>()> find_members;
    /// Takes a line for the job's user.
    std::function<void(std::string_view)> say;
    /// Called before the first signal, and again if a cancel takes the place of a preemption. It may be
    /// empty.
    std::function<void(EndedBy, const std::string& why)> on_ending;
  };

  JobControl(Rules rules, Hooks hooks) : rules_(std::move(rules)), hooks_(std::move(hooks)) {}

  /// The next advance() begins to end the job, unless that is under way already.
  void end(EndedBy cause, const std::string& why = "");
  /// The same, but with the job's own signal and grace. That signal goes only to the processes that handle
  /// it, and if none does the job is sent TERM instead.
  void preempt(const Terminate& order);
  /// What a command leaves behind has no use for the rest of its grace, so it is sent TERM.
  void note_command_ended();
  /// Ends the job at its time limit, and sends the signals that are due.
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const { return cause_ ? next_signal_ : rules_.time_limit_ends; }
  [[nodiscard]] bool is_ending() const { return cause_.has_value(); }
  /// Passes a signal on to `target`, which must be the caller's own unreaped child, or that child's group.
  void forward(pid_t target, int signal) const;

 private:
  void send_next_signal();
  [[nodiscard]] bool send_own_signal(std::vector<ProcessId> members);
  void leave_mps(std::span<const ProcessId> members) const;

  Rules rules_;
  Hooks hooks_;
  std::optional<EndedBy> cause_;
  /// For a preemption: the signal that is still to be sent in place of TERM, and when the grace ends.
  int own_signal_ = 0;
  std::optional<Time> grace_ends_;
  Time next_signal_ = kLongAgo;
  int last_signal_ = 0;
};

/// What a job is told when it is ended. `why` is the cause in words, or empty for the time limit.
[[nodiscard]] std::string ending_notice(const LeaseRecord& lease, const std::string& why);

}  // namespace berth
