#include "queue/runner/job_keeper.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/text.hpp"
#include "keeper/keeper.hpp"
#include "os/clock.hpp"
#include "os/signals.hpp"
#include "os/socket.hpp"
#include "queue/client/runner_start.hpp"
#include "queue/frames.hpp"
#include "queue/packing.hpp"
#include "queue/runner/record_file.hpp"

namespace berth {
namespace {

using Phase = AttemptRecord::Phase;

constexpr unsigned kSecondsForRoom = 2;

// Or `pkill -f berth-runner` would end every job. The runner has one argument, which follows its name.
void retitle(std::string_view title) {
  char* const words = program_invocation_name;
  static const size_t kRoom = std::strlen(words) + 1 + std::strlen(words + std::strlen(words) + 1);
  std::memset(words, 0, kRoom);
  title.copy(words, kRoom);
}

bool has_children() {
  siginfo_t child{};
  return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/// What a keeper has from one job to the next.
struct Ties {
  const QueuePaths& paths;
  const Paths& broker;
  int line = -1;
  pid_t runner = 0;
  FrameReader input;
  std::optional<BrokerLink> link;

  /// Empty once the runner has hung up.
  std::optional<std::string> next_frame() {
    for (;;) {
      if (auto payload = input.next()) return payload;
      if (!input.fill_from(line)) return std::nullopt;
    }
  }
};

/// One attempt, for which its record and its log stand in for a front.
class JobKeeper {
 public:
  JobKeeper(Ties& ties, JobOrder order) : ties_(ties), order_(std::move(order)) {}

  /// True if this process is as it was before, and so fit for another job.
  bool run() {
    retitle(formatted("berth-keeper {}", order_.job));
    set_mark(order_.granted.lease.token);
    // All this overlaps the runner's wait for the disk.
    const bool has_lease = take_lease();
    const int log_error = open_log();
    // That is no fault of the job's, which is queued again; but not at once.
    if (log_error == ENOSPC || log_error == EDQUOT) {
      sleep(kSecondsForRoom);
      return false;
    }
    file_.reset(open(ties_.paths.record_in(order_.record_slot).c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW));
    submission_.limits.apply();
    Spawn job = describe(std::move(order_.arguments));
    // A TERM is a cancel of this job, or a late one of the last: the runner knows whether to queue it again.
    if (!ties_.next_frame() || is_pending(SIGTERM)) return false;
    // Where processes cannot be marked, the broker knows this one only since the runner has vouched for it.
    if (!has_lease && !take_lease()) return false;
    record_.phase = Phase::started;
    if (!write_record(file_.get(), record_)) return false;

    if (order_.attempt > 1) note(formatted("attempt {} of job {} starts", order_.attempt, order_.job));
    if (const auto why = explain_card_names(order_.granted, submission_.command.visible_as, job.arguments))
      note(*why);
    program_name_ = job.arguments[0];
    if (!check_log(log_error) || !enter_folder() || !find(job)) {
      ties_.link->tell(Finish{order_.granted.lease.id});
      return true;
    }
    umask(submission_.umask);
    order_.submission.command.measured = true;
    ties_.link = keep_unattended(ties_.broker, std::move(*ties_.link), order_.granted, submission_.command,
                                 std::move(job), [this](const Note& said) { hear(said); },
                                 {log_.get(), file_.get(), ties_.line});
    return !has_lingered_ && record_.phase == Phase::ended && !has_children();
  }

 private:
  // Returns errno.
  int open_log() {
    const std::string path = ties_.paths.log_of(order_.job);
    const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (order_.attempt == 1 ? O_TRUNC : 0);
    umask(077);
    log_.reset(open(path.c_str(), flags, 0600));
    // Removing the folder is one way to make room.
    if (!log_ && errno == ENOENT && make_folder(ties_.paths.logs_folder()))
      log_.reset(open(path.c_str(), flags, 0600));
    if (!log_) return errno;
    record_.log_offset = static_cast<std::uint64_t>(std::max<off_t>(lseek(log_.get(), 0, SEEK_END), 0));
    return 0;
  }

  bool check_log(int error) {
    if (error != 0) {
      end_unstarted(error, formatted("its log {} cannot be made: {}", ties_.paths.log_of(order_.job),
                                     errno_text(error)));
    }
    return error == 0;
  }

  // Only from the broker that granted it: a later one may have found no process of this job, and so have
  // given the memory to another.
  bool take_lease() {
    std::optional<BrokerLink>& link = ties_.link;
    if (!link) link = BrokerLink::try_connect(ties_.broker).value_or(std::nullopt);
    if (link && (peer_of(link->descriptor()).value_or(Credentials{}).pid != order_.broker_pid ||
                 !link->ask<Attached>(Attach{order_.granted.lease})))
      link.reset();
    return link.has_value();
  }

  [[nodiscard]] Spawn describe(std::vector<std::string> arguments) const {
    Spawn job{.arguments = std::move(arguments),
              .own_process_group = true,
              .output = log_.get(),
              .errors = log_.get()};
    Environment& environment = job.environment;
    environment.entries() = submission_.environment;
    const auto index = order_.index ? std::optional(std::to_string(*order_.index)) : std::nullopt;
    environment.apply({{"BERTH_JOB", std::to_string(order_.job)},
                       {"BERTH_ATTEMPT", std::to_string(order_.attempt)},
                       {"BERTH_ARRAY_INDEX", index},
                       {"BERTH_RESULT", ties_.paths.result_of(order_.job)}});
    environment.apply(
        job_variables(environment, order_.granted, submission_.command.visible_as, job.arguments));
    return job;
  }

  bool enter_folder() {
    if (chdir(submission_.folder.c_str()) == 0) return true;
    const int error = errno;
    record_.folder_is_gone = true;
    const std::string folder = printable(submission_.folder, 200);
    end_unstarted(error, error == ENOENT
                             ? formatted("its folder {} no longer exists", folder)
                             : formatted("its folder {} cannot be entered: {}", folder, errno_text(error)));
    return false;
  }

  bool find(Spawn& job) {
    auto program = find_program(program_name_, job.environment.get("PATH"));
    if (!program)
      end_unstarted(program.error().exit_status == 127 ? ENOENT : EACCES, program.error().message);
    if (program) job.program = std::move(*program);
    return program.has_value();
  }

  void end_unstarted(int error, const std::string& why) {
    note(why);
    record_.why = why;
    record_.outcome.start_error = error;
    record_end();
  }

  void hear(const Note& said) {
    using Kind = Note::Kind;
    if (said.kind == Kind::not_started)
      return end_unstarted(said.value, cannot_run(program_name_, said.value).message);
    if (said.kind == Kind::notice || said.kind == Kind::ending) note(said.text);
    if (said.kind == Kind::ending) record_.why = said.text;
    if (said.kind == Kind::started) record_.command = read_process(said.value).value_or(Process{}).id;
    has_lingered_ = has_lingered_ || said.kind == Kind::exited_lingering;
    if (record_.outcome.take(said)) return record_end();
    if (said.kind == Kind::started || said.kind == Kind::ending) save();
  }

  void record_end() {
    record_.phase = Phase::ended;
    record_.ended_ms = wall_clock_ms(monotonic_now());
    save();
    // So that a queue goes on with nobody logged in. Only a runner that was killed leaves its socket behind.
    if (getppid() == ties_.runner || !exists(ties_.paths.socket)) return;
    if (const auto started = start_runner(ties_.paths, monotonic_now() + kBrokerTimeout); !started)
      note(started.error().message);
  }
  void save() {
    if (!write_record(file_.get(), record_)) note("cannot record how this job ends: " + errno_text(errno));
  }
  void note(std::string_view text) const { write_all(log_.get(), formatted("berth: {}\n", printable(text))); }

  Ties& ties_;
  JobOrder order_;
  const Submission& submission_ = order_.submission;
  std::string program_name_;
  Fd log_;
  Fd file_;
  AttemptRecord record_{order_.granted.lease.token};
  bool has_lingered_ = false;
};

}  // namespace

void keep_jobs(const QueuePaths& paths, const Paths& broker, int line, JobOrder order) noexcept {
  name_as_keeper();
  close_all_except({line});
  setsid();
  Ties ties{paths, broker, line, getppid()};
  while (JobKeeper(ties, std::move(order)).run()) {
    set_mark(kDaemonMark);
    const auto payload = write_all(line, "!") ? ties.next_frame() : std::nullopt;
    auto next = payload ? unpack<JobOrder>(*payload) : std::nullopt;
    if (!next) break;
    order = std::move(*next);
  }
  _exit(0);
}

}  // namespace berth
