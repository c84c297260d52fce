#include "keeper/job_control.hpp"

#include <csignal>
#include <utility>

#include "base/text.hpp"
#include "berth/mps.hpp"
#include "job/shell_line.hpp"
#include "keeper/recipients.hpp"
#include "os/clock.hpp"
#include "os/members.hpp"

namespace berth {

namespace {

constexpr Duration kKillInterval = std::chrono::milliseconds(100);

// How often berth checks whether the processes that it has signalled have exited.
constexpr Duration kExitLookInterval = std::chrono::milliseconds(20);
// An engine that is killed with its container leaves that listed as running, so it has this long to tidy up.
constexpr Duration kEngineAllowance = std::chrono::seconds(10);

// These give a container its files and its network, and record its end.
bool serves_container(const Process& process) {
  return is_container_supervisor(process) ||
         is_among(process.name, {"docker", "podman", "sudo", "runc", "crun", "exe", "fuse-overlayfs",
                                 "slirp4netns", "pasta", "pasta.avx2", "rootlessport"});
}

}  // namespace

JobControl::Rules JobControl::Rules::of(const Granted& granted) {
  const LeaseRecord& lease = granted.lease;
  Rules rules{lease.time_limit_ends(), granted.kill_grace, lease.extras.mps_pipe_directory};
  if (lease.extras.preempt_signal == 0 || rules.time_limit_ends == kNever) return rules;
  // A job whose limit is about as short as its grace still gets half of its time for its work.
  rules.warning_due = rules.time_limit_ends - std::min(granted.preempt_grace, lease.terms.time_limit / 2);
  rules.warning_signal = lease.extras.preempt_signal;
  return rules;
}

void JobControl::end(Cause cause, const std::string& why) {
  // A job that was preempted, or warned of its time limit, has a long grace in which to save its work. Ending
  // it for another cause shortens that grace to kill_grace.
  const bool has_long_grace = is_preempted() || is_warned_of_limit_;
  if (cause_ && !has_long_grace) return;
  if (has_long_grace) {
    grace_ends_ = std::min(*grace_ends_, monotonic_now() + rules_.kill_grace);
    next_signal_ = kLongAgo;
    is_warned_of_limit_ = false;
  }
  cause_ = cause;
  if (hooks_.on_ending) hooks_.on_ending(cause, why);
}

void JobControl::obey(const Terminate& order) {
  if (!is_preemption(order.ending.cause)) return end(order.ending.cause, order.ending.why);
  if (cause_) return;
  end(order.ending.cause, order.ending.why);
  signal_ = order.signal == 0 ? SIGTERM : order.signal;
  grace_ends_ = order.ending.grace_ends;
}

void JobControl::advance(Time now) {
  try {
    if (now >= rules_.time_limit_ends && !cause_) end(Cause::time_limit);
    if (now >= rules_.warning_due && !cause_) warn_of_time_limit();
    if (cause_ && now >= next_signal_) send_next_signal(now);
  } catch (const CannotLook&) {
    next_signal_ = now + kKillInterval;
    if (rules_.warning_due <= now) rules_.warning_due = next_signal_;
  }
}

// A job that cannot use the warning keeps all of its time.
void JobControl::warn_of_time_limit() {
  const bool has_handler = !find_recipients(find_targets(), rules_.warning_signal).handlers.empty();
  const Duration left = rules_.time_limit_ends - std::exchange(rules_.warning_due, kNever);
  if (!has_handler) return;
  end(Cause::time_limit,
      formatted("the job reaches its time limit in {}, and is told to save its work", format_duration(left)));
  signal_ = rules_.warning_signal;
  grace_ends_ = rules_.time_limit_ends;
  is_warned_of_limit_ = true;
}

std::vector<ProcessId> JobControl::find_targets() {
  std::vector<ProcessId> members = hooks_.find_members();
  // Without the engine's help, a container that this user may not signal can be reached only through its
  // client.
  const auto is_reachable_work = [&](ProcessId member) {
    const auto parent = read_process(living(member).value_or(Process{}).parent);
    return parent && is_container_supervisor(*parent) &&
           (hooks_.signal_containers || kill(member.pid, 0) == 0);
  };
  has_container_ = has_container_ || std::ranges::any_of(members, is_reachable_work);
  if (has_container_ && (!first_kill_ || monotonic_now() < *first_kill_ + kEngineAllowance))
    std::erase_if(members,
                  [](ProcessId member) { return serves_container(living(member).value_or(Process{})); });
  return members;
}

void JobControl::send_next_signal(Time now) {
  // At the time limit itself, a job that was warned of it is ended like any other.
  if (is_warned_of_limit_ && now >= *grace_ends_) {
    is_warned_of_limit_ = false;
    signal_ = SIGTERM;
    grace_ends_.reset();
    untold_.reset();
    saving_.clear();
  }
  const bool is_first = !untold_;
  if (is_first) {
    untold_ = find_targets();
    leave_mps(*untold_);
    // Leaving MPS can take seconds, which must not come out of the grace period.
    told_at_ = monotonic_now();
    if (!grace_ends_) grace_ends_ = told_at_ + rules_.kill_grace;
    first_handlers_ = *untold_;
    std::erase_if(first_handlers_, [&](ProcessId member) { return !handles_signal(member, signal_); });
    was_ignored_ =
        !untold_->empty() && first_handlers_.empty() &&
        std::ranges::all_of(*untold_, [](ProcessId member) { return ignores_signal(member, SIGTERM); });
    if (!has_container_ && hooks_.signal_containers) hooks_.signal_containers(SIGTERM);
  } else if (now >= *grace_ends_) {
    return kill_the_rest(find_targets(), now);
  }
  std::erase_if(saving_, [](ProcessId process) { return !living(process); });
  if (saving_.empty()) tell_next_processes();
  next_signal_ =
      untold_->empty() ? *grace_ends_ : std::min(*grace_ends_, monotonic_now() + kExitLookInterval);
}

void JobControl::tell_next_processes() {
  // One that has stopped handling the signal has had it from its wrapper, and is saving its work.
  for (const ProcessId process : first_handlers_) {
    if (living(process) && !handles_signal(process, signal_) && std::erase(*untold_, process) > 0)
      saving_.push_back(process);
  }
  if (!saving_.empty()) return;
  Recipients recipients = find_recipients(*untold_, signal_);
  const int signal = recipients.handlers.empty() ? SIGTERM : signal_;
  if (signal != signal_) recipients = find_recipients(*untold_, signal);
  if (recipients.handlers.empty()) return send(std::exchange(*untold_, {}), SIGTERM);
  // The shells go first, or one could start its next command when a quick handler has exited.
  send(recipients.in_the_way, SIGTERM);
  send(recipients.handlers, signal);
  std::erase_if(*untold_, [&](ProcessId member) {
    return std::ranges::count(recipients.handlers, member) +
               std::ranges::count(recipients.in_the_way, member) >
           0;
  });
  saving_ = std::move(recipients.handlers);
}

void JobControl::kill_the_rest(std::vector<ProcessId> members, Time now) {
  was_ignored_ = false;
  if (!first_kill_) {
    first_kill_ = now;
    leave_mps(members);
    if (!members.empty()) {
      hooks_.say(formatted(
          "the job had not ended {} after it was told to, and is killed; if it needs longer to save its "
          "work, {}",
          format_duration(std::chrono::round<std::chrono::milliseconds>((*grace_ends_ - told_at_) / 100) *
                          100),
          is_preempted() ? "give it a longer --preempt-grace" : "raise kill_grace in the config"));
    }
    if (hooks_.signal_containers) hooks_.signal_containers(SIGKILL);
  }
  signal_members(members, SIGKILL);
  next_signal_ = monotonic_now() + kKillInterval;
}

void JobControl::send(std::span<const ProcessId> targets, int signal) {
  if (!signal_members(targets, signal) && has_container_ && hooks_.signal_containers)
    hooks_.signal_containers(signal);
}

void JobControl::forward(pid_t target, int signal) const {
  const bool is_for_ending = signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
  if (is_for_ending && rules_.mps_pipe_directory) leave_mps(hooks_.find_members());
  kill(target, signal);
}

void JobControl::leave_mps(std::span<const ProcessId> members) const {
  if (!rules_.mps_pipe_directory) return;
  std::vector<int> pids;
  for (const ProcessId member : members) pids.push_back(member.pid);
  if (const Result<> left = terminate_mps_clients(*rules_.mps_pipe_directory, pids); !left)
    hooks_.say("the job was signalled without leaving MPS first, which can harm the other clients: " +
               left.error().message);
}

std::string ending_notice(const LeaseRecord& lease, const std::string& why) {
  if (!why.empty()) return why;
  return formatted("{} reached its time limit of {}, and is being ended",
                   lease.id == 0 ? "the job" : format_lease_id(lease.id),
                   format_duration(lease.terms.time_limit));
}

}  // namespace berth
