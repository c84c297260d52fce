#pragma once

#include <algorithm>
#include <csignal>
#include <functional>
#include <span>

#include "job/outcome.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// Ends, signals and times one job. Its keeper normally does this. If the keeper is killed, the front, the
/// runner or `berth cancel` does, and they differ only in how they find the job's processes.
///
/// To end a job is to tell its topmost processes that handle the signal, or all if none does. When those have
/// exited, the rest are told in the same way. After the grace period, whatever is left is sent KILL again and
/// again. What a job starts in order to clean up is left alone until then.
class JobControl {
 public:
  struct Rules {
    Time time_limit_ends = kNever;
    Duration kill_grace{};
    /// A client of MPS has to leave it before each kind of signal, or it can harm the other clients.
    std::optional<std::string> mps_pipe_directory;

    /// For a job with a --preempt-signal: it is sent that signal at this time, so that it can save its work
    /// before its time limit.
    Time warning_due = kNever;
    int warning_signal = 0;

    [[nodiscard]] static Rules of(const Granted& granted);
  };

  struct Hooks {
    /// The job's processes as they are now.
    std::function<std::vector<ProcessId>()> find_members;
    /// Takes a line for the job's user.
    std::function<void(std::string_view)> say;
    /// Called before the first signal, and again if a cancel takes the place of a preemption. It may be
    /// empty.
    std::function<void(Cause, const std::string& why)> on_ending;
    /// Has a container engine send the signal to the job's containers. It may be empty.
    std::function<void(int signal)> signal_containers;
  };

  JobControl(Rules rules, Hooks hooks) : rules_(std::move(rules)), hooks_(std::move(hooks)) {}

  /// The next advance() begins to end the job, unless that is under way already.
  void end(Cause cause, const std::string& why = "");
  /// The same, on the broker's order. A preemption has the job's own signal and grace. If no process handles
  /// that signal, the job is sent TERM instead.
  void obey(const Terminate& order);
  /// For a job whose time limit has changed. One that is being ended goes on ending.
  void set_rules(Rules rules) { rules_ = std::move(rules); }
  /// Ends the job at its time limit, and sends the signals that are due.
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const {
    return cause_ ? next_signal_ : std::min(rules_.time_limit_ends, rules_.warning_due);
  }
  [[nodiscard]] bool is_ending() const { return cause_.has_value(); }
  /// Every process ignored its signal, so the job has gone on as if it had not been told.
  [[nodiscard]] bool was_ignored() const { return was_ignored_; }
  /// Passes a signal on to `target`, which must be the caller's own unreaped child, or that child's group.
  void forward(pid_t target, int signal) const;

 private:
  [[nodiscard]] bool is_preempted() const { return cause_ && is_preemption(*cause_); }
  void warn_of_time_limit();
  void send_next_signal(Time now);
  void tell_next_processes();
  void kill_the_rest(std::vector<ProcessId> members, Time now);
  /// The job's processes, less those that a container's engine needs in order to see its container out.
  [[nodiscard]] std::vector<ProcessId> find_targets();
  void send(std::span<const ProcessId> targets, int signal);
  void leave_mps(std::span<const ProcessId> members) const;

  Rules rules_;
  Hooks hooks_;
  std::optional<Cause> cause_;
  /// What the job is told with.
  int signal_ = SIGTERM;
  /// Empty until the job has been told, unless a preemption or a time limit has set it.
  std::optional<Time> grace_ends_;
  /// It has been told to save its work, and its grace lasts until its time limit.
  bool is_warned_of_limit_ = false;
  Time next_signal_ = kLongAgo;
  /// Of the processes that it had when it was first told: those that have yet to be, and those that are
  /// saving.
  std::optional<std::vector<ProcessId>> untold_;
  std::vector<ProcessId> saving_;
  /// Those that handled the signal at that time.
  std::vector<ProcessId> first_handlers_;
  Time told_at_;
  std::optional<Time> first_kill_;
  bool has_container_ = false;
  bool was_ignored_ = false;
};

/// What a job is told when it is ended. `why` is the cause in words, or empty for the time limit.
[[nodiscard]] std::string ending_notice(const LeaseRecord& lease, const std::string& why);

}  // namespace berth
