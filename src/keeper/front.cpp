#include "keeper/front.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "keeper/cap_folder.hpp"
#include "keeper/job_control.hpp"
#include "keeper/preemption_listener.hpp"
#include "os/clock.hpp"
#include "os/environment.hpp"
#include "os/members.hpp"

namespace berth {

namespace {

// From here on the kernel sends TERM when the caller ends. While this process waits, that withdraws the
// request.
void tie_to_caller() {
  const auto caller = setting(kCallerVariable);
  if (!caller) return;
  unsetenv(kCallerVariable);
  std::signal(SIGTERM, SIG_DFL);
  const sigset_t term = signal_set({SIGTERM});
  sigprocmask(SIG_UNBLOCK, &term, nullptr);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (*caller != std::to_string(getppid())) raise(SIGTERM);
}

// For a job that is tied to its caller, TERM is not just passed on to a command that might ignore it.
bool ends_the_whole_job(const ReceivedSignal& signal) {
  int on_callers_end = 0;
  return signal.number == SIGTERM && prctl(PR_GET_PDEATHSIG, &on_callers_end) == 0 &&
         on_callers_end == SIGTERM;
}

}  // namespace

Front::Front(const Paths& paths, const JobSpec& spec, const AttemptFacts& facts,
             std::function<void(std::string_view)> say)
    : paths_(paths), spec_(spec), facts_(facts), say_(std::move(say)) {
  inherited_.ignores_children = std::signal(SIGCHLD, SIG_DFL) == SIG_IGN;
  tie_to_caller();
}

void Front::wake_keeper() const {
  siginfo_t stopped{};
  if (waitid(P_PID, keeper_pid_, &stopped, WSTOPPED | WNOHANG) == 0 && stopped.si_pid != 0)
    kill(keeper_pid_, SIGCONT);
}

void Front::dismiss_keeper() {
  if (keeper_pid_ == 0) return;
  kill(keeper_pid_, SIGKILL);
  waitpid(std::exchange(keeper_pid_, 0), nullptr, 0);
}

Result<> Front::prepare_keeper(BrokerLink& link, Token token) {
  // The keeper is born marked, so there is no moment at which a job could exist unmarked. This process takes
  // the mark before it ends the previous keeper, because a restarted broker keeps a waiter's place only while
  // some process carries its mark.
  const Token own_mark = set_mark(token);
  dismiss_keeper();
  keeper_.reset();
  auto ends = Channel::make_pair();
  if (!ends) {
    set_mark(own_mark);
    return fail(std::move(ends.error()));
  }
  inherited_.blocked = set_signal_mask(all_signals());
  const pid_t pid = fork();
  if (pid == 0) {
    ends->first.close();
    keep(paths_, std::move(link), std::move(ends->second), spec_, facts_, inherited_);
  }
  Result<> forked = pid < 0 ? Result<>(system_failure("start a keeper")) : Result<>();
  set_mark(own_mark);
  set_signal_mask(inherited_.blocked);
  keeper_pid_ = std::max(pid, 0);
  keeper_ = std::move(ends->first);
  // If the keeper is killed, the command becomes this process's child.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  return forked;
}

Result<> Front::hand_over(BrokerLink& link, const Granted& granted) {
  const Token token = granted.lease.token;
  const std::string start = spec_.needs_lease() ? link.last_line() : encode(BrokerMessage(granted));
  set_signal_mask(all_signals());
  if (keeper_->send_bytes(start)) return {};
  // The keeper was killed during the wait.
  set_signal_mask(inherited_.blocked);
  if (auto prepared = prepare_keeper(link, token); !prepared) return prepared;
  set_signal_mask(all_signals());
  return keeper_->send_bytes(start) ? Result<>() : system_failure("hand the lease to a keeper");
}

Result<Outcome> Front::run(BrokerLink link, const Granted& granted, bool is_quiet, int kept) {
  // The daemon may have gone during the wait.
  if (auto served = check_mps_is_served(spec_); !served) {
    link.tell(Finish{granted.lease.id, Cause::cannot_run});
    return fail(std::move(served.error()));
  }
  for (const std::string& notice : launch_notices(spec_, granted, is_quiet)) say_(notice);
  if (auto handed = hand_over(link, granted); !handed) return fail(std::move(handed.error()));
  // Only the keeper may hold the connection, so that the broker notices if it dies.
  link.close();
  signals_ = open_signal_reader(all_signals());
  wake_keeper();
  // Only the command may hold its pipes, or their other ends would not see it close them.
  close_all_except({STDERR_FILENO, keeper_->descriptor(), signals_.get(), kept});

  for (;;) {
    std::array<pollfd, 2> ready{{{keeper_->descriptor(), POLLIN, 0}, {signals_.get(), POLLIN, 0}}};
    poll(ready.data(), ready.size(), -1);
    if (ready[0].revents != 0) {
      const auto note = keeper_->receive_note();
      if (!note) return wait_without_keeper(granted);
      if (!on_note(*note)) continue;
      // Reaping it adds the job's CPU time to this process's, where `time` looks for it.
      if (!outcome_.lingering) waitpid(keeper_pid_, nullptr, 0);
      keeper_pid_ = 0;
      return outcome_;
    }
    const auto signal = read_signal(signals_.get());
    // A keeper that stayed stopped would miss the time limit, a cancel and the job's end.
    if (signal && signal->number == SIGCHLD) wake_keeper();
    if (signal && ends_the_whole_job(*signal)) {
      kill(keeper_pid_, SIGTERM);
    } else if (signal && should_forward(*signal)) {
      keeper_->send(Forward{signal->number, false, stops_heard_});
    } else if (signal && signal->from_kernel && getpgrp() == getpid()) {
      keeper_->send(Forward{signal->number, true, stops_heard_});
    }
  }
}

Result<Admission> Front::prepare_without_lease() {
  Admission admission{BrokerLink::closed(), grant_without_lease(spec_.request)};
  return prepare_keeper(admission.link, admission.granted.lease.token).map([&] {
    return std::move(admission);
  });
}

bool Front::should_forward(const ReceivedSignal& signal) const {
  if (signal.number == SIGCHLD || signal.sender == getpid()) return false;
  if (keeper_pid_ != 0 && signal.sender == keeper_pid_) return false;
  // The terminal signals the whole process group, the command included; but a hang-up, the session's leader
  // alone.
  if (signal.from_kernel) {
    if (signal.number == SIGHUP || signal.number == SIGCONT) return getsid(0) == getpid();
    return signal.number == SIGALRM;
  }
  // The command has signalled its own group, as an editor does to suspend itself, or its parent.
  return command_pid_ == 0 || signal.sender != command_pid_;
}

// So that the shell sees the job stop. The signal is raised while blocked: if the command has gone on
// meanwhile, either the keeper's note is here by now, or its CONT will discard or undo the stop.
void Front::stop_like_the_command(int signal) {
  if (signal == SIGSTOP) signal = SIGTSTP;
  std::signal(signal, SIG_DFL);
  raise(signal);
  if (keeper_->descriptor() >= 0 && wait_readable(keeper_->descriptor(), kLongAgo)) return;
  sigset_t others = all_signals();
  sigdelset(&others, signal);
  set_signal_mask(others);
  set_signal_mask(all_signals());
}

bool Front::on_note(const Note& note) {
  if (const auto* started = std::get_if<CommandStarted>(&note)) command_pid_ = started->pid;
  if (const auto* remark = std::get_if<Remark>(&note)) say_(remark->text);
  if (const auto* stopped = std::get_if<CommandStopped>(&note)) {
    ++stops_heard_;
    stop_like_the_command(stopped->signal);
  }
  if (const auto* longer = std::get_if<NewTimeLimit>(&note)) new_time_limit_ = longer->time_limit;
  if (const auto* news = std::get_if<OutcomeSoFar>(&note)) outcome_ = news->outcome;
  if (const auto* ended = std::get_if<CommandEnded>(&note)) outcome_ = ended->outcome;
  return std::holds_alternative<CommandEnded>(note);
}

// The broker now follows the job by its mark. What is left to do here is the exit status and the time limit.
Result<Outcome> Front::wait_without_keeper(Granted granted) {
  if (new_time_limit_) granted.lease.terms.time_limit = *new_time_limit_;
  waitpid(std::exchange(keeper_pid_, 0), nullptr, 0);
  const LeaseRecord& lease = granted.lease;
  const auto on_ending = [&](Cause cause, const std::string& why) {
    outcome_.ended_by = cause;
    outcome_.why = ending_notice(lease, why);
    say_(outcome_.why);
  };
  JobControl control(JobControl::Rules::of(granted), {[&] { return find_members(lease); }, say_, on_ending});
  constexpr Duration kListenInterval = std::chrono::milliseconds(200);
  PreemptionListener listener(paths_);
  for (;;) {
    int status = 0;
    const pid_t changed = command_pid_ == 0 ? -1 : waitpid(command_pid_, &status, WNOHANG | WUNTRACED);
    if (changed < 0) {
      return fail(ErrorCode::system,
                  "the keeper of {} was killed, and the command's exit status with it; `berth status` shows "
                  "whether it runs",
                  format_lease_id(lease.id));
    }
    if (changed > 0 && !WIFSTOPPED(status)) {
      outcome_.wait_status = status;
      read_abandoned_cap(lease.token, monotonic_now(), outcome_);
      return outcome_;
    }
    if (changed > 0) stop_like_the_command(WSTOPSIG(status));
    const Time now = monotonic_now();
    if (const auto order = listener.order_for(lease.token, now)) control.obey(*order);
    const auto signal =
        wait_readable(signals_.get(), std::min(control.next_deadline(), now + kListenInterval))
            ? read_signal(signals_.get())
            : std::nullopt;
    if (signal && ends_the_whole_job(*signal)) {
      control.end(Cause::terminated, "the job was told to end");
    } else if (signal && should_forward(*signal)) {
      control.forward(command_pid_, signal->number);
    }
    if (!signal) control.advance(monotonic_now());
  }
}

std::vector<ProcessId> Front::find_members(const LeaseRecord& lease) const {
  const std::array known{read_process(command_pid_).value_or(Process{}).id};
  return Census().members(lease.token, getuid(), known);
}

}  // namespace berth
