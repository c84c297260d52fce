#include "keeper/job_control.hpp"

#include <csignal>
#include <utility>

#include "berth/mps.hpp"
#include "os/clock.hpp"
#include "os/members.hpp"

namespace berth {

namespace {

constexpr Duration kKillInterval = std::chrono::milliseconds(100);

}  // namespace

void JobControl::end(EndedBy cause, const std::string& why) {
  if (!std::exchange(is_ending_, true) && hooks_.on_ending) hooks_.on_ending(cause, why);
}

void JobControl::advance(Time now) {
  if (now >= rules_.time_limit_ends) end(EndedBy::time_limit);
  if (!is_ending_ || now < next_signal_) return;
  try {
    send_next_signal();
  } catch (const CannotLook&) {
    next_signal_ = now + kKillInterval;
  }
}

void JobControl::send_next_signal() {
  const std::vector<ProcessId> members = hooks_.find_members();
  const int signal = last_signal_ == 0 ? SIGTERM : SIGKILL;
  if (std::exchange(last_signal_, signal) != signal) leave_mps(members);
  signal_members(members, signal);
  // Leaving MPS can take seconds, which must not come out of the grace period.
  next_signal_ = monotonic_now() + (signal == SIGTERM ? rules_.kill_grace : kKillInterval);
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
  return formatted("{} reached its time limit of {}, and is being ended", format_lease_id(lease.id),
                   format_duration(lease.terms.time_limit));
}

}  // namespace berth
