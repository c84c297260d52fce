#include "keeper/keeper.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "base/text.hpp"
#include "client/tether.hpp"
#include "job/learned_peaks.hpp"
#include "job/outcome.hpp"
#include "job/verdict.hpp"
#include "keeper/job_cap.hpp"
#include "keeper/job_control.hpp"
#include "keeper/launch.hpp"
#include "keeper/lease_fitter.hpp"
#include "keeper/log_trimmer.hpp"
#include "keeper/service_hooks.hpp"
#include "os/clock.hpp"
#include "os/signals.hpp"

namespace berth {
namespace {

// `docker stop` alone may take the whole grace period.
constexpr Duration kHookAllowance = std::chrono::seconds(30);
constexpr Duration kLongerThanAPromptGrant = std::chrono::milliseconds(5);
constexpr Duration kUsagePatience = std::chrono::seconds(2);
constexpr Duration kContainerLookInterval = std::chrono::milliseconds(250);

// A key pressed before the command existed reached only the front and the keeper.
int pending_interrupt(const InheritedSignals& inherited) {
  for (const int signal : {SIGINT, SIGQUIT, SIGHUP}) {
    struct sigaction action {};
    if (!is_pending(signal) || sigismember(&inherited.blocked, signal) == 1) continue;
    if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) return signal;
  }
  return 0;
}

// Returns its signal reader.
Fd become_keeper() {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  return open_signal_reader(signal_set({SIGCHLD, SIGTERM}));
}

// A fresh fork has none of its code mapped, and faulting that in would delay the job's start. So a keeper
// that has to wait anyway goes through the steps of a start once, with a grant of its own making.
void rehearse(const JobSpec& spec, const AttemptFacts& facts, const Environment& environment) {
  const Granted sample{
      {.terms = spec.request.terms, .devices = {{"GPU-0", 0, DeviceKind::nvidia, kGiB, kGiB}}}};
  const auto read_back = decode_broker_message(encode(BrokerMessage(sample)));
  if (read_back) std::ignore = plan_launch(spec, std::get<Granted>(*read_back), environment, facts);
}

class Keeper {
 public:
  Keeper(Tether tether, Channel& front, const Tell& tell, const JobSpec& spec, const AttemptFacts& facts,
         Spawn job, Granted granted, Fd signal_reader)
      : tether_(std::move(tether)),
        front_(front),
        tell_(tell),
        spec_(spec),
        facts_(facts),
        granted_(std::move(granted)),
        signal_reader_(std::move(signal_reader)),
        job_(std::move(job)),
        hooks_(command_, job_.environment, granted_.lease, tether_, tell,
               [this] { return !cap_ || cap_->note_unloaded(); }),
        control_(JobControl::Rules::of(granted_),
                 {[this] { return members(); }, [this](std::string_view text) { say(std::string(text)); },
                  [this](Cause cause, const std::string& why) { on_ending(cause, why); },
                  [this](int signal) { containers_.signal(signal); }}) {}

  /// `log_offset` is where this attempt's output begins in its log.
  void run(Launch launch, std::array<int, 3> kept = {-1, -1, -1}, std::uint64_t log_offset = 0) {
    log_offset_ = log_offset;
    outcome_ = std::move(launch.outcome);
    if (launch.pid == 0) return finish();
    command_ = std::move(launch.command);
    command_pid_ = launch.pid;
    containers_ = std::move(launch.containers);
    tether_.report_start(command_pid_);
    if (launch.cap_folder) cap_.emplace(std::move(*launch.cap_folder), granted_.lease, tether_, tell_);
    if (cap_ && granted_.settle_time)
      fitter_.emplace(*cap_, SizeKeys{spec_.command_key, spec_.program_key}, *granted_.settle_time,
                      facts_.may_shrink);
    if (granted_.max_log_size != 0 && !facts_.log.empty())
      trimmer_.emplace(facts_.log, granted_.max_log_size);
    const JobCap::Descriptors of_cap = cap_ ? cap_->descriptors() : JobCap::Descriptors();
    close_all_except({tether_.descriptor(), front_.descriptor(), signal_reader_.get(),
                      launch.port_claim.get(), of_cap.listener, of_cap.lock, of_cap.libraries_lock, kept[0],
                      kept[1], kept[2]});
    for (bool has_to_reap = false;;) {
      try {
        if ((std::exchange(has_to_reap, false) && !reap()) || !step()) return;
      } catch (const CannotLook&) {
        // The signal that told of a child's end may have been read already.
        has_to_reap = true;
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      }
    }
  }

  [[nodiscard]] std::optional<BrokerLink> take_link() { return tether_.take_link(); }

 private:
  // With a front, the lease is given back first, so that the command after `berth run` in a script finds it
  // gone. With none, the outcome is recorded first, so that the runner can learn from it before the next job
  // is granted.
  void finish() {
    const bool has_front = front_.descriptor() >= 0;
    if (is_preemption(outcome_.ended_by) && control_.was_ignored() && outcome_.wait_status == 0)
      tell_ending(Cause::none, "the job ignored its signal and has finished");
    add_usage();
    const bool has_lingered = std::exchange(outcome_.lingering, false);
    if (!has_front) tell_(CommandEnded{outcome_});
    Outcome of_lease = outcome_;
    // The history tells how the command ended, and not how what it left behind did.
    if (has_lingered) of_lease.ended_by = Cause::none;
    if (of_lease.ended_by != Cause::none && facts_.result_path) of_lease.read_result(*facts_.result_path);
    // The log tells whether a refused allocation is what the job died of, so the history agrees with `berth
    // jobs`.
    if (!facts_.log.empty() && !of_lease.succeeded()) of_lease.read_log(facts_.log, log_offset_);
    tether_.finish(of_lease.for_the_history(), of_lease.exit_status(),
                   memory_it_lacked(of_lease, granted_.lease.bytes_on_each()));
    if (cap_) cap_->remove();
    containers_.remove();
    if (!has_front) return;
    // The kernel tends to wake the broker on this core, where it would wait while this process is torn down.
    if (monotonic_now() > granted_.lease.started + kLongerThanAPromptGrant) sched_yield();
    tell_(CommandEnded{outcome_});
  }

  void say(std::string text) const { tell_(Remark{std::move(text)}); }

  void tell_ending(Cause cause, std::string why) {
    outcome_.ended_by = cause;
    outcome_.why = std::move(why);
    say(outcome_.why);
    tell_(OutcomeSoFar{outcome_});
  }

  void add_usage() {
    const bool has_failed = outcome_.wait_status != 0 && !control_.is_ending();
    if (cap_) cap_->report();
    Shortfall shortfall;
    const bool is_wanted = command_.measured || has_failed || granted_.lease.ram_bytes > 0;
    if (const auto usage =
            is_wanted ? tether_.ask_for_usage(monotonic_now() + kUsagePatience, has_failed) : std::nullopt) {
      outcome_.peak_bytes = usage->peak_bytes;
      outcome_.peak_is_partial = usage->peak_is_partial;
      outcome_.peak_ram_bytes = usage->ram_peak_bytes;
      outcome_.mean_cpus = usage->mean_cpus;
      outcome_.mean_load_percent = usage->mean_load_percent;
      if (usage->lesson && outcome_.succeeded())
        LearnedPeaks().note_appetite(granted_.lease.terms.pace.kind, *usage->lesson);
      outcome_.overran = usage->overrun;
      outcome_.shared_its_card = usage->shared;
      if (has_failed) shortfall.taken_by = usage->taken_by;
      shortfall.taken_by_job = !shortfall.taken_by.empty() && usage->taken_by_job;
    }
    if (cap_) outcome_.peak_bytes = std::max(outcome_.peak_bytes, cap_->peak());
    if (cap_) cap_->add_to(shortfall);
    if (fitter_ && !outcome_.lingering && !control_.is_ending()) fitter_->note_end(!has_failed, shortfall);
    if (trimmer_) trimmer_->trim();
    if (shortfall != Shortfall()) outcome_.shortfall = shortfall;
    if (outcome_.lingering) return;
    explain_ram_peak(outcome_.peak_ram_bytes.value_or(0));
    if (has_failed) explain_failure(shortfall);
  }

  void explain_ram_peak(Bytes peak) const {
    const LeaseRecord& lease = granted_.lease;
    if (lease.ram_bytes == 0 || peak <= lease.ram_bytes || outcome_.ended_by == Cause::out_of_ram) return;
    say(formatted("{} used up to {} of host memory, and had reserved {}; ask for --ram {} or more",
                  format_lease_id(lease.id), format_bytes(peak), format_bytes(lease.ram_bytes),
                  size_to_ask_for(peak)));
  }

  // These lines must not say "out of memory", since the job's log is searched for that.
  void explain_failure(const Shortfall& shortfall) {
    const std::string lease = format_lease_id(granted_.lease.id);
    const Bytes size = shortfall.grown_to.value_or(granted_.lease.bytes_on_each());
    if (shortfall.is_anothers_doing()) {
      say(formatted("{} failed while part of its {} was taken: {}", lease, format_bytes(size),
                    shortfall.taken_by));
    } else if (shortfall.refused_bytes) {
      say(formatted("{} failed after {}", lease, explain_refusal(shortfall, size)));
    }
  }

  // False once there is nothing left to keep.
  bool step() {
    advance(monotonic_now());
    // A lease that was taken from a running command leaves the keeper its other work: the time limit and the
    // exit status.
    if (command_pid_ == 0 && tether_.is_released()) return false;
    std::array<pollfd, 4> ready{{{signal_reader_.get(), POLLIN, 0},
                                 {front_.descriptor(), POLLIN, 0},
                                 {cap_ ? cap_->descriptors().listener : -1, POLLIN, 0},
                                 {tether_.descriptor(), POLLIN, 0}}};
    poll(ready.data(), ready.size(),
         milliseconds_until(
             std::min({control_.next_deadline(), tether_.next_deadline(), hooks_.next_deadline(),
                       cap_ ? cap_->next_deadline() : kNever, fitter_ ? fitter_->next_deadline() : kNever,
                       trimmer_ ? trimmer_->next_deadline() : kNever, containers_.next_deadline(),
                       next_container_look_})));
    if (ready[0].revents != 0) {
      // TERM is how the keeper of an enclosing job ends this one. It is read before the command's death.
      if (read_signal(signal_reader_.get()).value_or(ReceivedSignal{}).number == SIGTERM ||
          is_pending(SIGTERM)) {
        control_.end(
            granted_.lease.terms.is_server ? Cause::stopped : Cause::terminated,
            (granted_.lease.id == 0 ? "the job" : format_lease_id(granted_.lease.id)) + " was told to end");
      }
      if (!reap()) return false;
    }
    if (monotonic_now() >= next_container_look_ && !reap()) return false;
    if (ready[1].revents != 0) forward_signal();
    if (ready[2].revents != 0) cap_->take_call();
    return true;
  }

  void advance(Time now) {
    // This must come before every wait, even if the socket is not readable: the read that brought the answer
    // to a question may have brought the broker's next message too.
    while (const auto message = tether_.poll(now)) on_message(*message, now);
    if (fitter_) fitter_->advance(now);
    if (cap_) cap_->advance(now);
    if (trimmer_) trimmer_->advance(now);
    hooks_.advance(now);
    containers_.advance(now);
    control_.advance(now);
  }

  void on_message(const BrokerMessage& message, Time now) {
    const auto* terminate = std::get_if<Terminate>(&message);
    if (terminate != nullptr) control_.obey(*terminate);
    if (const auto* notice = std::get_if<Notice>(&message)) say(notice->text);
    if (const auto* demand = std::get_if<Demand>(&message)) hooks_.on_demand(*demand, now);
    if (const auto* longer = std::get_if<Lengthened>(&message)) {
      granted_.lease.terms.time_limit = longer->time_limit;
      control_.set_rules(JobControl::Rules::of(granted_));
      tell_(NewTimeLimit{longer->time_limit});
    }
    if (cap_) cap_->on_message(message);
  }

  // With no front, the command's status is told before it is reaped. If this process is killed in between,
  // the runner inherits the command, so the status is never lost.
  pid_t reap_one(int& status) {
    constexpr int kChanges = WNOHANG | WUNTRACED | WCONTINUED;
    if (front_.descriptor() >= 0 || command_pid_ == 0) return waitpid(-1, &status, kChanges);
    siginfo_t child{};
    if (waitid(P_ALL, 0, &child, kChanges | WEXITED | WNOWAIT) != 0) return -1;
    if (child.si_pid == 0) return 0;
    const bool has_exited = child.si_code == CLD_EXITED;
    if (child.si_pid == command_pid_ &&
        (has_exited || child.si_code == CLD_KILLED || child.si_code == CLD_DUMPED))
      tell_(AboutToReap{has_exited ? W_EXITCODE(child.si_status, 0) : child.si_status});
    return waitpid(child.si_pid, &status, kChanges);
  }

  bool reap() {
    int status = 0;
    pid_t pid = 0;
    while ((pid = reap_one(status)) > 0) {
      hooks_.note_exit(pid, status);
      containers_.note_exit(pid, status);
      if (pid == command_pid_) on_command_change(status);
      if (pid == hook_pid_ && !WIFSTOPPED(status) && !WIFCONTINUED(status)) on_hook_exit(status);
    }
    if (command_pid_ != 0) return true;
    hooks_.stop();
    // Children may remain that are not the job's: a broker that it started.
    if (containers_.must_be_polled()) next_container_look_ = monotonic_now() + kContainerLookInterval;
    if ((pid < 0 || !has_members()) && containers_.processes().empty()) {
      finish();
      return false;
    }
    // A job that is being ended is not over until all of it is.
    if (!control_.is_ending() && !outcome_.lingering) {
      tether_.report_lingering();
      add_usage();
      outcome_.lingering = true;
      tell_(CommandEnded{outcome_});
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
      tell_(CommandStopped{WSTOPSIG(status)});
      return;
    }
    if (!WIFCONTINUED(status)) {
      command_pid_ = 0;
      outcome_.wait_status = status;
    }
    if (std::exchange(stopped_, false)) {
      // The front has stopped too, or is about to: the note cancels a stop to come, the signal ends one under
      // way.
      tell_(CommandContinued{});
      if (front_.descriptor() >= 0 && getppid() == front_pid_) kill(front_pid_, SIGCONT);
    }
  }

  // The command is this process's unreaped child, so its pid cannot be another's.
  void forward_signal() {
    const auto forward = front_.receive_forward();
    if (!forward || command_pid_ == 0) return;
    const auto [signal, from_terminal, stops_heard] = *forward;
    // A CONT that is older than the command's last stop must not undo that.
    if (signal == SIGCONT && !from_terminal && stops_heard != stops_reported_) return;
    // A program like `timeout` makes a process group of its own, which the terminal does not signal. Without
    // berth it would have led the terminal's group already, so the terminal's signals are passed on to it.
    const bool left_the_group = getpgid(command_pid_) == command_pid_;
    if (from_terminal && !left_the_group) return;
    // After `fg` the command has had a CONT of its own.
    if (signal == SIGCONT && !read_process(command_pid_).value_or(Process{}).stopped) return;

    // Its new group has no parent in the session, so the kernel would discard a TSTP.
    const bool to_group = left_the_group && (from_terminal || signal == SIGCONT);
    control_.forward(to_group ? -command_pid_ : command_pid_,
                     to_group && signal == SIGTSTP ? SIGSTOP : signal);
  }

  void on_ending(Cause cause, const std::string& why) {
    // A command that had finished must not be run again because what it left behind was preempted.
    if (is_preemption(cause) && command_pid_ == 0) {
      say(why);
    } else {
      tell_ending(cause, ending_notice(granted_.lease, why));
    }
    hooks_.stop();
    if (command_.on_cancel.empty() || hook_spared_until_ != kLongAgo) return;
    const auto hook = spawn({.program = command_.shell,
                             .arguments = shell_command(command_.on_cancel, command_.shell),
                             .environment = job_.environment,
                             .reset_signals = true});
    if (!hook) say("the --on-cancel command could not be started: " + errno_text(hook.error()));
    hook_pid_ = hook.value_or(0);
    hook_spared_until_ = monotonic_now() + granted_.kill_grace + kHookAllowance;
  }

  void on_hook_exit(int status) {
    hook_pid_ = 0;
    if (status != 0) say("the --on-cancel command failed with " + describe_wait_status(status));
  }

  [[nodiscard]] std::vector<ProcessId> members() const {
    std::vector<ProcessId> found;
    std::vector<pid_t> spared = containers_.helpers();
    if (hook_pid_ != 0 && monotonic_now() < hook_spared_until_) spared.push_back(hook_pid_);
    for (const Process& process : descendants(getpid())) {
      if (std::ranges::count(spared, process.parent) > 0) spared.push_back(process.id.pid);
      if (std::ranges::count(spared, process.id.pid) > 0) continue;
      // The keepers of jobs inside this one first, so that they know why their commands die.
      found.insert(process.name == kKeeperName ? found.begin() : found.end(), process.id);
    }
    // The command is the job's even if it is one of the helpers that are otherwise left out.
    std::vector<ProcessId> others = containers_.processes();
    if (const auto command = command_pid_ == 0 ? std::nullopt : read_process(command_pid_))
      others.push_back(command->id);
    for (const ProcessId other : others) {
      if (std::ranges::count(found, other) == 0) found.push_back(other);
    }
    return found;
  }

  Tether tether_;
  Channel& front_;
  const Tell& tell_;
  pid_t front_pid_ = getppid();
  const JobSpec& spec_;
  const AttemptFacts& facts_;
  Command command_ = spec_.command;
  Granted granted_;
  Fd signal_reader_;
  Spawn job_;
  ServiceHooks hooks_;
  JobControl control_;
  Containers containers_;
  Time next_container_look_ = kNever;
  std::optional<JobCap> cap_;
  std::optional<LeaseFitter> fitter_;
  std::optional<LogTrimmer> trimmer_;
  /// Zero once it has been reaped.
  pid_t command_pid_ = 0;
  Outcome outcome_;
  std::uint64_t log_offset_ = 0;
  bool stopped_ = false;
  int stops_reported_ = 0;
  pid_t hook_pid_ = 0;
  Time hook_spared_until_ = kLongAgo;
};

}  // namespace

void name_as_keeper() { prctl(PR_SET_NAME, kKeeperName); }

void keep(const Paths& paths, BrokerLink link, Channel front, const JobSpec& spec, const AttemptFacts& facts,
          const InheritedSignals& signals) {
  // All that does not need the grant is done now, while the broker decides.
  name_as_keeper();
  Fd signal_reader = become_keeper();
  Spawn job{.environment = Environment::inherited(),
            .blocked_signals = signals.blocked,
            .ignore_children = signals.ignores_children};

  const bool has_to_wait = !wait_readable(front.descriptor(), monotonic_now() + kLongerThanAPromptGrant);
  if (has_to_wait) rehearse(spec, facts, job.environment);
  const auto grant = front.receive_bytes();
  if (!grant) _exit(0);
  Granted granted = std::get<Granted>(decode_broker_message(*grant).value());
  const Tell tell = [&](const Note& said) { front.send(said); };
  Launch launched = launch(job, spec, granted, facts, link, tell, [&] { return pending_interrupt(signals); });
  if (launched.pid != 0) front.send(CommandStarted{launched.pid});
  // The command shares this core for a moment, and after a hand-over the GPU is idle until it runs.
  if (has_to_wait) sched_yield();
  // The command keeps the caller's process group and terminal; the keeper must outlive both.
  setsid();

  Tether tether(paths, std::move(link), granted.lease);
  Keeper keeper(std::move(tether), front, tell, spec, facts, std::move(job), std::move(granted),
                std::move(signal_reader));
  keeper.run(std::move(launched));
  _exit(0);
}

std::optional<BrokerLink> keep_unattended(const Paths& paths, BrokerLink link, Granted granted,
                                          const JobSpec& spec, const AttemptFacts& facts, int log,
                                          const Tell& tell, std::function<bool()> record_start,
                                          std::array<int, 2> kept) {
  Fd signal_reader = become_keeper();
  Spawn job{.own_process_group = true, .output = log, .errors = log, .before_exec = std::move(record_start)};
  job.environment.entries() = spec.environment;
  const auto log_offset = static_cast<std::uint64_t>(std::max<off_t>(lseek(log, 0, SEEK_END), 0));
  Launch launched = launch(job, spec, granted, facts, link, tell, [] { return 0; });
  Tether tether(paths, std::move(link), granted.lease);
  Channel nobody;
  Keeper keeper(std::move(tether), nobody, tell, spec, facts, std::move(job), std::move(granted),
                std::move(signal_reader));
  keeper.run(std::move(launched), {log, kept[0], kept[1]}, log_offset);
  return keeper.take_link();
}

}  // namespace berth
