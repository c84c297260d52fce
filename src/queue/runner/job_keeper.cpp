#include "queue/runner/job_keeper.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/text.hpp"
#include "keeper/keeper.hpp"
#include "keeper/self_test.hpp"
#include "os/clock.hpp"
#include "os/log_file.hpp"
#include "os/own_files.hpp"
#include "os/signals.hpp"
#include "os/socket.hpp"
#include "os/title.hpp"
#include "queue/client/runner_start.hpp"
#include "queue/fields.hpp"
#include "queue/frames.hpp"
#include "queue/runner/record_file.hpp"

namespace berth {
namespace {

using Phase = AttemptRecord::Phase;

// A keeper is a fork of the runner, so it still has that program if the installation has been moved or
// removed.
std::string runner_program() {
  const std::string installed = sibling_program("berth-runner");
  return exists(installed) ? installed : "/proc/self/exe";
}

bool has_children() {
  siginfo_t child{};
  return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/// What a keeper has from one job to the next.
struct KeeperState {
  const QueuePaths& paths;
  const Paths& broker;
  int line = -1;
  pid_t runner = 0;
  FrameReader input;
  std::optional<BrokerLink> link;

  [[nodiscard]] bool runner_may_be_stopped() const {
    try {
      return read_process(runner).value_or(Process{}).stopped;
    } catch (const CannotLook&) {
      return true;
    }
  }

  /// Empty once the runner has hung up, or is stopped.
  std::optional<std::string> next_frame() {
    for (;;) {
      if (auto payload = input.next()) return payload;
      if (!wait_readable(line, monotonic_now() + std::chrono::seconds(1))) {
        // A runner that someone has stopped must not keep a card with no job on it.
        if (runner_may_be_stopped()) return std::nullopt;
      } else if (!input.fill_from(line)) {
        return std::nullopt;
      }
    }
  }
};

/// One attempt, for which its record and its log stand in for a front.
class JobKeeper {
 public:
  JobKeeper(KeeperState& state, JobOrder order) : state_(state), order_(std::move(order)) {}

  /// True if this process is as it was before, and so fit for another job.
  bool run() {
    const AttemptFacts& facts = order_.facts;
    // Or `pkill -f berth-runner` would end every job.
    set_title(formatted("berth-keeper {}", facts.job));
    set_mark(order_.granted.lease.token);
    // All this overlaps the runner's wait for the disk.
    const bool has_lease = take_lease();
    file_ = open_record(state_.paths, order_.record_slot);
    const int log_error = open_log();
    const std::string log_failure =
        log_error == 0 ? ""
                       : formatted("its log {} {}", printable(facts.log, 400), why_log_failed(log_error));
    if (log_error != 0 && !concerns_only_this_log(log_error)) return stay_queued(log_failure);
    // A TERM is a cancel of this job, or a late one of the last: the runner knows whether to queue it again.
    if (!state_.next_frame() || is_pending(SIGTERM)) return false;
    // Where processes cannot be marked, the broker knows this one only since the runner has vouched for it.
    if (!has_lease && !take_lease()) return false;

    if (order_.tests_cards && (!cards_pass_their_test() || is_pending(SIGTERM))) return false;
    if (facts.attempt > 1) note(formatted("attempt {} of job {} starts", facts.attempt, facts.job));
    record_.outcome = log_error != 0 ? Outcome{.start_error = log_error, .why = log_failure}
                                     : check_before_start(spec_, Environment(spec_.environment).get("PATH"),
                                                          [this](std::string_view line) { note(line); });
    if (record_.outcome.start_error != 0) {
      note_end();
      state_.link->tell(Finish{order_.granted.lease.id, Cause::cannot_run});
      save_in_the_end();
      return record_.phase == Phase::ended;
    }
    order_.facts.seen = static_cast<const Observations&>(record_.outcome);
    for (const std::string& notice : launch_notices(spec_, order_.granted, false)) note(notice);
    umask(spec_.umask);
    spec_.command.measured = true;
    state_.link = keep_unattended(
        state_.broker, std::move(*state_.link), order_.granted, spec_, facts, log_.get(),
        [this](const Note& said) { hear(said); }, [this] { return record_start(); },
        {file_.get(), state_.line});
    save_in_the_end();
    return !has_lingered_ && record_.phase == Phase::ended && !has_children();
  }

 private:
  // Returns errno.
  int open_log() {
    if (!spec_.output.empty()) {
      umask(spec_.umask);
      log_ = open_users_log(spec_.output,
                            order_.facts.attempt == 1 ? spec_.if_output_exists : IfFileExists::append);
      record_.has_no_log = !log_;
    } else {
      open_own_log();
    }
    if (!log_) return errno;
    record_.log_offset = static_cast<std::uint64_t>(std::max<off_t>(lseek(log_.get(), 0, SEEK_END), 0));
    return 0;
  }

  void open_own_log() {
    const std::string& path = order_.facts.log;
    const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (order_.facts.attempt == 1 ? O_TRUNC : 0);
    umask(077);
    log_.reset(open(path.c_str(), flags, 0600));
    // Removing the folder is one way to make room.
    if (!log_ && errno == ENOENT && (mkdir(state_.paths.logs_folder().c_str(), 0700) == 0 || errno == EEXIST))
      log_.reset(open(path.c_str(), flags, 0600));
  }

  [[nodiscard]] bool concerns_only_this_log(int error) const {
    if (!spec_.output.empty()) return !is_shortage(error) && error != ENOSPC && error != EDQUOT;
    return error == EISDIR ||
           (error == EACCES && access(state_.paths.logs_folder().c_str(), W_OK | X_OK) == 0);
  }

  // For a fault of the host. The runner finds that the command never started, and tries it again later.
  bool stay_queued(const std::string& why) {
    // The next try would take berth's own notes for content that has appeared in the file.
    if (log_ && order_.facts.attempt == 1 && spec_.if_output_exists == IfFileExists::refuse)
      std::ignore = ftruncate(log_.get(), 0);
    record_.phase = Phase::prepared;
    record_.outcome.why = why;
    save();
    return false;
  }

  // Only from the broker that granted it: a later one may have found no process of this job, and so have
  // given the memory to another.
  bool take_lease() {
    std::optional<BrokerLink>& link = state_.link;
    if (!spec_.needs_lease()) {
      link = BrokerLink::closed();
      return true;
    }
    if (!link || link->descriptor() < 0) link = BrokerLink::try_connect(state_.broker).value_or(std::nullopt);
    if (link && (peer_of(link->descriptor()).value_or(Credentials{}).pid != order_.broker_pid ||
                 !link->ask<Attached>(Attach{order_.granted.lease})))
      link.reset();
    return link.has_value();
  }

  bool cards_pass_their_test() {
    const LeaseRecord& lease = order_.granted.lease;
    const Environment environment =
        plan_launch(spec_, order_.granted, Environment(spec_.environment), order_.facts).environment;
    for (size_t device = 0; device < lease.devices.size(); ++device) {
      const TestResult result = test_card(*state_.link, lease, device, environment);
      if (result.kind != TestResult::Kind::failed) continue;
      record_.broken_card = lease.devices[device].id;
      stay_queued(result.why);
      state_.link->tell(Finish{lease.id});
      return false;
    }
    return true;
  }

  // This runs in the command's own process. So whenever the keeper is killed, the record either names that
  // process or truly says that nothing ran.
  bool record_start() noexcept {
    try {
      record_.command = read_process(getpid()).value_or(Process{}).id;
    } catch (const CannotLook&) {
      return false;
    }
    record_.phase = Phase::started;
    return identity_of(file_.get()) == identity_of(state_.paths.record_in(order_.record_slot)) &&
           write_record(file_.get(), record_);
  }

  void hear(const Note& said) {
    if (const auto* remark = std::get_if<Remark>(&said)) {
      note(remark->text);
    } else if (const auto* exited = std::get_if<AboutToReap>(&said)) {
      record_.note_exit(exited->wait_status);
      save();
    } else if (const auto* longer = std::get_if<NewTimeLimit>(&said)) {
      record_.new_time_limit = longer->time_limit;
      save();
    } else if (const auto* news = std::get_if<OutcomeSoFar>(&said)) {
      record_.outcome = news->outcome;
      save();
    } else if (const auto* ended = std::get_if<CommandEnded>(&said)) {
      record_.outcome = ended->outcome;
      has_lingered_ = has_lingered_ || ended->outcome.lingering;
      note_end();
    }
  }

  void note_end() {
    if (const int error = record_.outcome.start_error; is_shortage(error)) {
      stay_queued(formatted("the host cannot start a process: {}", errno_text(error)));
      return;
    }
    if (record_.outcome.start_error != 0) note(record_.outcome.why);
    record_.end_now();
    save();
    // So that a queue goes on with nobody logged in. Only a runner that was killed leaves its socket behind.
    if (getppid() == state_.runner || !exists(state_.paths.socket)) return;
    if (const auto started = start_runner(state_.paths, monotonic_now() + kBrokerTimeout, runner_program());
        !started)
      note(started.error().message);
  }
  void save() {
    // The runner finds the record by its name, so a file that was removed has to be made again.
    if (const std::string path = state_.paths.record_in(order_.record_slot);
        identity_of(file_.get()) != identity_of(path)) {
      // If another job's record has taken its place, this job's queue is gone.
      is_saved_ = is_saved_ || exists(path);
      if (exists(path)) return;
      file_ = open_record(state_.paths, order_.record_slot);
    }
    const bool was_saved = std::exchange(is_saved_, write_record(file_.get(), record_));
    if (was_saved && !is_saved_) note("cannot record how this job ends: " + errno_text(errno));
  }

  // The lease has been given back by now, so waiting for the disk costs nobody anything.
  void save_in_the_end() {
    const Time deadline = monotonic_now() + std::chrono::hours(24);
    while (!is_saved_ && exists(state_.paths.folder) && monotonic_now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      save();
    }
  }
  void note(std::string_view text) const { write_all(log_.get(), formatted("berth: {}\n", printable(text))); }

  KeeperState& state_;
  JobOrder order_;
  JobSpec& spec_ = order_.spec;
  Fd log_;
  Fd file_;
  AttemptRecord record_{order_.granted.lease.token};
  bool has_lingered_ = false;
  bool is_saved_ = true;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): this forked process must end, and never return into the runner
void keep_jobs(const QueuePaths& paths, const Paths& broker, int line, JobOrder order) noexcept {
  name_as_keeper();
  close_all_except({line});
  setsid();
  KeeperState state{paths, broker, line, getppid()};
  while (JobKeeper(state, std::move(order)).run()) {
    set_mark(kDaemonMark);
    const auto payload = write_all(line, "!") ? state.next_frame() : std::nullopt;
    auto next = payload ? unpack<JobOrder>(*payload) : std::nullopt;
    if (!next) break;
    order = std::move(*next);
  }
  _exit(0);
}

}  // namespace berth
