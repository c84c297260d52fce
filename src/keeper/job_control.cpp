#include "keeper/job_control.hpp"

#include <csignal>
#include <utility>

#include "base/text.hpp"
#include "berth/mps.hpp"
#include "os/clock.hpp"
#include "os/members.hpp"

namespace berth {

namespace {

constexpr Duration kKillInterval = std::chrono::milliseconds(100);

bool handles_signal(ProcessId process, int signal) {
  const std::string status = read_file(formatted("/proc/{}/status", process.pid)).value_or("");
  for (const std::string_view line : split(status, '\n')) {
    if (line.starts_with("SigCgt:"))
      return (to_integer<std::uint64_t>(trim(line.substr(7)), 16).value_or(0) >> (signal - 1) & 1U) != 0;
  }
  return false;
}

}  // namespace

void JobControl::end(EndedBy cause, const std::string& why) {
  if (cause_ && cause_ != EndedBy::preemption) return;
  if (grace_ends_) {
    grace_ends_ = std::min(*grace_ends_, monotonic_now() + rules_.kill_grace);
    next_signal_ = last_signal_ == 0 ? kLongAgo : std::min(next_signal_, *grace_ends_);
    own_signal_ = 0;
  }
  cause_ = cause;
  if (hooks_.on_ending) hooks_.on_ending(cause, why);
}

void JobControl::preempt(const Terminate& order) {
  if (cause_) return;
  end(EndedBy::preemption, order.why);
  own_signal_ = order.signal == SIGTERM ? 0 : order.signal;
  grace_ends_ = order.grace_ends;
}

void JobControl::note_command_ended() {
  own_signal_ = 0;
  if (last_signal_ == 0) next_signal_ = kLongAgo;
}

bool JobControl::send_own_signal(std::vector<ProcessId> members) {
  std::erase_if(members, [&](ProcessId member) { return !handles_signal(member, own_signal_); });
  signal_members(members, std::exchange(own_signal_, 0));
  return !members.empty();
}

void JobControl::advance(Time now) {
  if (now >= rules_.time_limit_ends && !cause_) end(EndedBy::time_limit);
  if (!cause_ || now < next_signal_) return;
  try {
    send_next_signal();
  } catch (const CannotLook&) {
    next_signal_ = now + kKillInterval;
  }
}

void JobControl::send_next_signal() {
  const std::vector<ProcessId> members = hooks_.find_members();
  if (own_signal_ != 0 && send_own_signal(members)) {
    next_signal_ = grace_ends_.value_or(kLongAgo);
    return;
  }
  const int signal = last_signal_ == 0 ? SIGTERM : SIGKILL;
  if (std::exchange(last_signal_, signal) != signal) leave_mps(members);
  signal_members(members, signal);
  // Leaving MPS can take seconds, which must not come out of the grace period.
  next_signal_ = monotonic_now() + (signal == SIGTERM ? rules_.kill_grace : kKillInterval);
  if (signal == SIGTERM && grace_ends_) next_signal_ = *grace_ends_;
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
