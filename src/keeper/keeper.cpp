#include "keeper/keeper.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/text.hpp"
#include "client/tether.hpp"
#include "keeper/outcome.hpp"
#include "keeper/port.hpp"
#include "keeper/service_hooks.hpp"
#include "keeper/termination.hpp"
#include "os/clock.hpp"
#include "os/signals.hpp"

namespace berth {
namespace {

using Kind = Note::Kind;
using EndedBy = Outcome::EndedBy;

constexpr const char* kKeeperName = "berth-keeper";
// `docker stop` alone may take the whole grace period.
constexpr Duration kHookAllowance = std::chrono::seconds(30);
constexpr Duration kUsagePatience = std::chrono::seconds(2);

// A key pressed before the command existed reached only the front and the keeper.
int pending_interrupt(const InheritedSignals& inherited) {
  for (const int signal : {SIGINT, SIGQUIT, SIGHUP}) {
    struct sigaction action {};
    if (!is_pending(signal) || sigismember(&inherited.blocked, signal) == 1) continue;
    if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) return signal;
  }
  return 0;
}

EndedBy cause_of(const Terminate& terminate) {
  if (terminate.overrun) return EndedBy::overrun;
  return terminate.ram_overrun ? EndedBy::ram_overrun : EndedBy::cancel;
}

// Returns its signal reader.
Fd become_keeper() {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  return open_signal_reader(signal_set({SIGCHLD, SIGTERM}));
}

struct Launch {
  /// It says how the command's start went.
  Note note;
  /// For --port. The keeper holds it too, since a program may close what it inherits.
  Fd port_claim;
};

Launch launch(Spawn& job, const Command& command) {
  auto port = command.wants_port ? claim_free_port() : Port{};
  if (!port) return {{Kind::not_started, EADDRINUSE, {}}};
  if (command.wants_port) {
    for (const char* name : kPortVariables) job.environment.set(name, std::to_string(port->number));
    fill_in_port(job.arguments, port->number);
  }
  fill_in(job.arguments, "{devices}", job.environment.get("BERTH_DEVICES").value_or(""));
  const auto pid = spawn(job);
  return {pid ? Note{Kind::started, *pid, {}} : Note{Kind::not_started, pid.error(), {}},
          std::move(port->claim)};
}

class Keeper {
 public:
  Keeper(Tether tether, Channel& front, const Tell& tell, const Command& command, Spawn job, Granted granted,
         Fd signal_reader)
      : tether_(std::move(tether)),
        front_(front),
        tell_(tell),
        command_(command),
        granted_(std::move(granted)),
        signal_reader_(std::move(signal_reader)),
        job_(std::move(job)),
        hooks_(command, job_.environment, granted_.lease, tether_, tell) {}

  void run(const Launch& launch, std::array<int, 3> kept = {-1, -1, -1}) {
    if (launch.note.kind != Kind::started) return end_with(launch.note);
    command_pid_ = launch.note.value;
    tether_.report_start(command_pid_);
    close_all_except({tether_.descriptor(), front_.descriptor(), signal_reader_.get(),
                      launch.port_claim.get(), kept[0], kept[1], kept[2]});
    time_limit_ends_ = after(monotonic_now(), granted_.lease.terms.time_limit);
    while (step()) {
    }
  }

  [[nodiscard]] std::optional<BrokerLink> take_link() { return tether_.take_link(); }

 private:
  // Whatever follows `berth run` must find the lease gone. With no front it is the other way round: whatever
  // is granted next must find this job's outcome.
  void end_with(const Note& note) {
    const bool has_front = front_.descriptor() >= 0;
    tell_usage();
    if (!has_front) tell_(note);
    tether_.finish();
    if (has_front) tell_(note);
  }

  void tell_usage() {
    if (!command_.measured) return;
    if (const auto usage = tether_.ask_for_usage(monotonic_now() + kUsagePatience))
      tell_(
          {Kind::usage, usage->overrun ? 1 : 0, usage->peak_bytes ? std::to_string(*usage->peak_bytes) : ""});
  }

  // False once there is nothing left to keep.
  bool step() {
    std::array<pollfd, 3> ready{{{signal_reader_.get(), POLLIN, 0},
                                 {front_.descriptor(), POLLIN, 0},
                                 {tether_.descriptor(), POLLIN, 0}}};
    const Time sweep_due = termination_ ? termination_->due() : time_limit_ends_;
    poll(ready.data(), ready.size(),
         milliseconds_until(std::min({sweep_due, tether_.next_deadline(), hooks_.next_deadline()})));
    const Time now = monotonic_now();
    if (ready[0].revents != 0) {
      // TERM is how the keeper of an enclosing job ends this one. It is read before the command's death.
      if (read_signal(signal_reader_.get()).value_or(ReceivedSignal{}).number == SIGTERM ||
          is_pending(SIGTERM)) {
        begin_termination(EndedBy::signal_to_keeper, format_lease_id(granted_.lease.id) + " was told to end",
                          now);
      }
      if (!reap()) return false;
    }
    if (ready[1].revents != 0) forward_signal();
    if (ready[2].revents != 0 || now >= tether_.next_deadline()) {
      while (const auto message = tether_.poll(now)) on_message(*message, now);
    }
    hooks_.advance(now);
    if (now >= time_limit_ends_)
      begin_termination(EndedBy::time_limit, time_limit_notice(granted_.lease), now);
    if (termination_ && now >= termination_->due()) tell_of(termination_->sweep(members(now)));
    return !tether_.is_released();
  }

  void on_message(const BrokerMessage& message, Time now) {
    if (const auto* terminate = std::get_if<Terminate>(&message))
      begin_termination(cause_of(*terminate), terminate->why, now);
    if (const auto* notice = std::get_if<Notice>(&message)) tell_({Kind::notice, 0, notice->text});
    if (const auto* demand = std::get_if<Demand>(&message)) hooks_.on_demand(*demand, now);
  }

  void tell_of(const Result<>& outcome) {
    if (!outcome) tell_({Kind::notice, 0, outcome.error().message});
  }

  bool reap() {
    int status = 0;
    pid_t pid = 0;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
      hooks_.note_exit(pid, status);
      if (pid == command_pid_) on_command_change(status);
      if (pid == hook_pid_ && !WIFSTOPPED(status) && !WIFCONTINUED(status)) on_hook_exit(status);
    }
    if (command_pid_ != 0) return true;
    hooks_.stop();
    // Children may remain that are not the job's: a broker that it started.
    if (pid < 0 || !has_members()) {
      end_with({Kind::exited, command_status_, {}});
      return false;
    }
    // A job that is being ended is not over until all of it is.
    if (!termination_ && !std::exchange(lingering_, true)) {
      tether_.report_lingering();
      tell_usage();
      tell_({Kind::exited_lingering, command_status_, {}});
    }
    return true;
  }

  // A process that exits while the tree is listed can hide its children. So a living child of the keeper that
  // is not a daemon, or a newly dead one, each mean that there may be more.
  static bool has_members() {
    siginfo_t dead{};
    return !descendants(getpid()).empty() ||
           (waitid(P_ALL, 0, &dead, WEXITED | WNOHANG | WNOWAIT) == 0 && dead.si_pid != 0);
  }

  void on_command_change(int status) {
    if (WIFSTOPPED(status)) {
      stopped_ = true;
      ++stops_reported_;
      tell_({Kind::stopped, WSTOPSIG(status), {}});
      return;
    }
    if (!WIFCONTINUED(status)) {
      command_pid_ = 0;
      command_status_ = status;
    }
    if (std::exchange(stopped_, false)) {
      // The front has stopped too, or is about to: the note cancels a stop to come, the signal ends one under
      // way.
      tell_({Kind::continued, 0, {}});
      if (front_.descriptor() >= 0 && getppid() == front_pid_) kill(front_pid_, SIGCONT);
    }
  }

  // The command is this process's unreaped child, so its pid cannot be another's.
  void forward_signal() {
    const auto note = front_.receive();
    if (!note || command_pid_ == 0) return;
    // A CONT that is older than the command's last stop must not undo that.
    if (note->kind == Kind::resume && note->value != stops_reported_) return;
    const int signal = note->kind == Kind::resume ? SIGCONT : note->value;
    // Run bare it would have led the terminal's group, and a program like `timeout` would not have left that.
    const bool left_the_group = getpgid(command_pid_) == command_pid_;
    const bool from_terminal = note->kind == Kind::terminal_signal;
    if (from_terminal && !left_the_group) return;
    // After `fg` the command has had a CONT of its own.
    if (signal == SIGCONT && !read_process(command_pid_).value_or(Process{}).stopped) return;
    if (granted_.lease.extras.mps_pipe_directory && is_for_ending(signal)) {
      tell_of(leave_mps(granted_.lease.extras.mps_pipe_directory, members(monotonic_now())));
    }
    // Its new group has no parent in the session, so the kernel would discard a TSTP.
    const bool to_group = left_the_group && (from_terminal || signal == SIGCONT);
    kill(to_group ? -command_pid_ : command_pid_, to_group && signal == SIGTSTP ? SIGSTOP : signal);
  }

  void begin_termination(EndedBy cause, const std::string& why, Time now) {
    if (termination_) return;
    tell_({Kind::ending, static_cast<int>(cause), why});
    termination_.emplace(granted_.kill_grace, granted_.lease.extras.mps_pipe_directory);
    hooks_.stop();
    if (command_.on_cancel.empty()) return;
    const auto hook = spawn({.program = command_.shell,
                             .arguments = shell_command(command_.on_cancel, command_.shell),
                             .environment = job_.environment,
                             .reset_signals = true});
    if (!hook)
      tell_({Kind::notice, 0, "the --on-cancel command could not be started: " + errno_text(hook.error())});
    hook_pid_ = hook.value_or(0);
    hook_spared_until_ = now + granted_.kill_grace + kHookAllowance;
  }

  void on_hook_exit(int status) {
    hook_pid_ = 0;
    if (status != 0)
      tell_({Kind::notice, 0, "the --on-cancel command failed with " + describe_wait_status(status)});
  }

  [[nodiscard]] std::vector<ProcessId> members(Time now) const {
    std::vector<ProcessId> found;
    std::vector<pid_t> spared;
    if (hook_pid_ != 0 && now < hook_spared_until_) spared.push_back(hook_pid_);
    for (const Process& process : descendants(getpid())) {
      if (std::ranges::count(spared, process.parent) > 0) spared.push_back(process.id.pid);
      if (std::ranges::count(spared, process.id.pid) > 0) continue;
      // The keepers of jobs inside this one first, so that they know why their commands die.
      found.insert(process.name == kKeeperName ? found.begin() : found.end(), process.id);
    }
    return found;
  }

  Tether tether_;
  Channel& front_;
  const Tell& tell_;
  pid_t front_pid_ = getppid();
  const Command& command_;
  Granted granted_;
  Fd signal_reader_;
  Spawn job_;
  ServiceHooks hooks_;
  /// Zero once it has been reaped.
  pid_t command_pid_ = 0;
  int command_status_ = 0;
  bool stopped_ = false;
  int stops_reported_ = 0;
  bool lingering_ = false;
  Time time_limit_ends_ = kNever;
  std::optional<Termination> termination_;
  pid_t hook_pid_ = 0;
  Time hook_spared_until_ = kLongAgo;
};

}  // namespace

void name_as_keeper() { prctl(PR_SET_NAME, kKeeperName); }

std::string time_limit_notice(const LeaseRecord& lease) {
  return formatted("{} reached its time limit of {}, and is being ended", format_lease_id(lease.id),
                   format_duration(lease.terms.time_limit));
}

void keep(const Paths& paths, BrokerLink link, Channel front, const Command& command, Environment environment,
          const InheritedSignals& signals) {
  // All that does not need the grant is done before it, while the broker decides.
  name_as_keeper();
  Fd signal_reader = become_keeper();
  Spawn job{command.program, command.arguments, std::move(environment), signals.blocked};
  job.ignore_children = signals.ignores_children;

  const auto note = front.receive();
  if (!note || note->kind != Kind::start) _exit(0);
  const auto parts = split(note->text, '\0');
  for (const std::string_view change : std::span(parts).subspan(1)) {
    job.environment.unset(change.substr(0, change.find('=')));
    if (change.find('=') != std::string_view::npos) job.environment.entries().emplace_back(change);
  }
  const int interrupt = pending_interrupt(signals);
  const Launch launched = interrupt != 0 ? Launch{{Kind::exited, interrupt, {}}} : launch(job, command);
  if (launched.note.kind == Kind::started) front.send(launched.note);
  // The command keeps the caller's process group and terminal; the keeper must outlive both.
  setsid();

  // And all that can wait is done after it, while the command loads.
  Granted granted = std::get<Granted>(decode_broker_message(parts[0]).value());
  Tether tether(paths, std::move(link), granted.lease);
  const Tell tell = [&](const Note& said) { front.send(said); };
  Keeper keeper(std::move(tether), front, tell, command, std::move(job), std::move(granted),
                std::move(signal_reader));
  keeper.run(launched);
  _exit(0);
}

std::optional<BrokerLink> keep_unattended(const Paths& paths, BrokerLink link, Granted granted,
                                          const Command& command, Spawn job, const Tell& tell,
                                          std::array<int, 3> kept) {
  Fd signal_reader = become_keeper();
  const Launch launched = launch(job, command);
  if (launched.note.kind == Kind::started) tell(launched.note);
  Tether tether(paths, std::move(link), granted.lease);
  Channel nobody;
  Keeper keeper(std::move(tether), nobody, tell, command, std::move(job), std::move(granted),
                std::move(signal_reader));
  keeper.run(launched, kept);
  return keeper.take_link();
}

}  // namespace berth
