// The batch script of one member: whether it may run, with what size, and what follows from how it went.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "job/command.hpp"
#include "job/launch_plan.hpp"
#include "job/learned_peaks.hpp"
#include "job/verdict.hpp"
#include "os/clock.hpp"
#include "os/log_file.hpp"
#include "os/spawn.hpp"
#include "programs/slurm/attempt.hpp"
#include "programs/slurm/commands.hpp"
#include "programs/slurm/node.hpp"
#include "slurm/sbatch.hpp"
#include "ui/console.hpp"

namespace berth::slurm {
namespace {

using namespace std::chrono_literals;
using Stage = Record::Stage;

constexpr std::uint32_t kMaxRequeues = 100;
constexpr std::uint32_t kMaxShortfalls = 3;
// Slurm ignores a start time that has passed by the time the job has left its node.
constexpr Duration kLeastRequeueDelay = 2s;
constexpr Duration kLongestRequeueDelay = 5min;
constexpr Duration kControllerPatience = 30min;

template <typename Number>
std::optional<Number> number_setting(const char* variable) {
  return to_integer<Number>(setting(variable).value_or(""));
}

class MemberRun {
 public:
  MemberRun(Folder folder, Submission submission, Batch batch, Member member, std::string slurm_job,
            CommandKey sweeps_key)
      : folder_(std::move(folder)),
        submission_(std::move(submission)),
        batch_(std::move(batch)),
        member_(member),
        array_(std::move(slurm_job)),
        id_(submission_.is_array ? formatted("{}_{}", array_, member.index) : array_),
        sweeps_key_(sweeps_key) {}

  /// Returns the batch script's exit status, by which Slurm decides on its dependants.
  Result<int> run() {
    auto earlier = folder_.record(member_.index);
    if (!earlier) return fail(std::move(earlier.error()));
    record_ = earlier->value_or(Record{});
    if (record_.batch != batch_.number) record_ = {{.attempts = record_.attempts}, batch_.number};
    record_.has_opened_output = earlier->has_value() && (*earlier)->has_opened_output;
    if (record_.is_final()) return exit_status();
    check_that_it_may_start();
    if (!record_.is_final()) attempt();
    if (!record_.is_final() && record_.stage != Stage::interrupted) return kExitTryAgain;
    record_.latest.ended_ms = wall_now_ms();
    return save().map([&] { return exit_status(); });
  }

 private:
  [[nodiscard]] Result<> save() const { return folder_.write(member_.index, record_); }

  [[nodiscard]] int exit_status() const {
    return record_.stage == Stage::succeeded ? 0
                                             : std::max(record_.latest.exit_code.value_or(kExitRefused), 1);
  }

  void conclude(Stage stage, Reason reason, std::string detail) {
    record_.stage = stage;
    record_.latest.explain(reason, std::move(detail));
  }

  void refuse(Reason reason, const std::string& detail) {
    say(detail);
    conclude(Stage::failed, reason, detail);
  }

  [[nodiscard]] bool is_cancelled() const {
    folder_.refresh();
    return folder_.marked_ms(Folder::cancellation(member_)).has_value();
  }

  [[nodiscard]] bool is_held() const { return is_held_here(folder_, member_.index, batch_.number); }

  // Slurm takes a dependency for met if it has forgotten the job, or if that was an array's task and was
  // cancelled before it started.
  [[nodiscard]] std::optional<std::uint64_t> failed_dependency() const {
    for (const Dependency& after : batch_.after) {
      const Folder folder(after.folder);
      folder.refresh();
      if (!after.needs_success || !exists(after.folder)) continue;
      for (const Member& needed : after.members) {
        const auto record = folder.record(needed.index).value_or(std::nullopt);
        if (!record || record->stage != Stage::succeeded) return needed.job;
      }
    }
    return std::nullopt;
  }

  void check_that_it_may_start() {
    if (is_cancelled()) return conclude(Stage::cancelled, Cause::cancelled, "while it waited");
    // Slurm starts a job again after preemption, a node's failure or `scontrol requeue`.
    if (record_.has_begun() && record_.reruns.retries++ >= submission_.retries) {
      return conclude(
          record_.stage == Stage::running ? Stage::lost : Stage::failed,
          record_.stage == Stage::running ? Cause::unseen : Cause::terminated,
          formatted("Slurm requeued it while it ran on {}; with --retries it would have run again",
                    record_.node));
    }
    record_.node = this_node();
    record_.latest.devices = formatted("{}:{}", record_.node, setting("SLURM_JOB_GPUS").value_or("?"));
    record_.latest.exit_code.reset();
    if (const auto culprit = failed_dependency())
      return refuse(Cause::dependency, formatted("its dependency, job {}, did not succeed", *culprit));
    if (const std::string& output = submission_.output; !output.empty()) {
      const bool is_its_own = record_.attempts > 0 || record_.has_opened_output;
      const Fd log = open_users_log(output, is_its_own ? IfFileExists::append : submission_.if_output_exists);
      if (!log) {
        const std::string why = why_log_failed(errno);
        return refuse(Cause::cannot_run,
                      formatted("on {}, its log {} {}", record_.node, printable(output, 400), why));
      }
      record_.has_opened_output = true;
      dup2(log.get(), STDOUT_FILENO);
      dup2(log.get(), STDERR_FILENO);
    }
    if (submission_.mps) submission_.request.extras.mps_pipe_directory = mps_pipe_directory();
    const Outcome checked = check_before_start(submission_, setting("PATH"), say);
    static_cast<Observations&>(record_.latest) = static_cast<const Observations&>(checked);
    if (checked.start_error == 0) return;
    judge(checked, record_.latest);
    refuse(record_.latest.reason, formatted("on {}, {}", record_.node, checked.why));
  }

  // For `--vram auto`. False if Slurm has given it too little for that.
  bool size_within_shards() {
    const Gres& gres = submission_.gres;
    const auto shards = number_setting<std::uint32_t>("SLURM_SHARDS_ON_NODE");
    record_.asked = peaks_.size_for({{submission_.command_key}, record_.own_size()});
    const bool has_whole_card = !shards || *shards >= gres.shards_per_card;
    if (has_whole_card && record_.asked.size != Size()) {
      record_.asked.size = Size();
      record_.asked.origin.explanation += ", on a whole GPU";
    }
    if (has_whole_card || *shards >= gres.resized(record_.asked.size).count) return true;
    // The sweep's peak has grown since this was scheduled. Less margin is better than another wait.
    const Bytes given = gres.card_bytes / gres.shards_per_card * *shards;
    const auto peak = peaks_.find(submission_.command_key);
    if (record_.asked.size == record_.size || !peak || given <= *peak) return false;
    record_.asked.size = Size::of_bytes(given);
    return true;
  }

  void attempt() {
    record_.asked.size = submission_.request.terms.size;
    if (submission_.auto_size && !size_within_shards()) {
      if (record_.shortfalls++ < kMaxShortfalls) return requeue("it needs more than Slurm gave it", false);
      return refuse(Cause::slurm,
                    formatted("it needs {}, but Slurm does not let it grow; submit it with that size",
                              format_size(record_.asked.size)));
    }
    record_.shortfalls = 0;
    record_.stage = Stage::waiting;
    record_.latest.explain(Cause::node, formatted("waiting for its memory on {}", record_.node));
    const std::uint32_t runs_before = record_.attempts;
    const auto attempt =
        save().and_then([&] { return make_attempt(folder_, submission_, member_, record_, signals_); });
    clear_allocation(own_paths());
    if (!attempt) return refuse(ErrorCode::system, attempt.error().message);
    record_ = folder_.record(member_.index).value_or(std::nullopt).value_or(record_);
    if (record_.attempts == runs_before) return after_no_start(*attempt);
    after_run(*attempt);
  }

  void after_no_start(const Outcome& outcome) {
    const Error refusal =
        outcome.refusal
            ? Error{*outcome.refusal, outcome.why}
            : Error{ErrorCode::system, "its wait was ended by " + describe_wait_status(outcome.wait_status)};
    const std::string detail = formatted("on {}, {}", record_.node, refusal.message);
    if (is_cancelled()) return conclude(Stage::cancelled, Cause::cancelled, "while it waited");
    if (signals_.ask_for_an_end()) return;
    if (is_held()) return requeue("it was held while it waited", false);
    if (refusal.code == ErrorCode::never_fits && submission_.auto_size && record_.asked.size != Size()) {
      record_.fall_back_to_whole_device();
      record_.asked.size = Size();
      return requeue(detail, false);
    }
    const bool may_pass = is_temporary(refusal.code) || WIFSIGNALED(outcome.wait_status) ||
                          refusal.code == ErrorCode::no_device;
    if (may_pass && record_.requeues++ < kMaxRequeues) return requeue(detail, true);
    record_.latest.exit_code = outcome.exit_status();
    conclude(Stage::failed, refusal.code,
             may_pass ? formatted("it could not start in {} tries; {}", kMaxRequeues, detail) : detail);
  }

  // Slurm signals a job's processes one by one, so the command can die before this one has heard.
  bool is_being_ended() {
    if (signals_.ask_for_an_end() || is_cancelled()) return true;
    const auto row = tools_.job(id_);
    return (row && (!*row || (*row)->state != "RUNNING")) || signals_.ask_for_an_end();
  }

  void after_run(const Outcome& outcome) {
    const Measurement run =
        outcome.measurement(record_.latest.granted_bytes.value_or(0), record_.asked.size == Size());
    const JobState state = judge(outcome, record_.latest);
    const bool was_signalled = outcome.exit_status() > 128 || outcome.ended_by == Cause::terminated;
    if (signals_.ask_for_an_end() || (was_signalled && is_being_ended())) {
      if (is_cancelled()) return conclude(Stage::cancelled, Cause::cancelled, "while it ran");
      return conclude(Stage::interrupted, Cause::none, "");
    }
    record_.stage = state == JobState::succeeded ? Stage::succeeded : Stage::failed;
    if (state == JobState::cancelled)
      conclude(Stage::cancelled, Cause::cancelled, "its lease was cancelled on " + record_.node);
    record_.auto_size = submission_.auto_size;
    if (submission_.auto_size && peaks_.learn(submission_.command_key, run)) resize_pending_members();
    const std::uint32_t enlargements = record_.reruns.enlargements;
    if (state != JobState::failed || !plan_rerun(outcome, run, submission_, record_)) return;
    if (record_.reruns.enlargements != enlargements) record_.asked.size = *record_.size;
    requeue("last time: " + record_.latest.detail, false);
  }

  // Only a hint: a member that is given too little asks for more itself.
  void resize_pending_members() {
    const auto peak = peaks_.find(submission_.command_key);
    if (!peak || !submission_.is_array || submission_.gres.shards_per_card == 0) return;
    const std::string gres = submission_.gres.resized(Size::of_bytes(with_margin(*peak))).text();
    std::vector<std::uint32_t> tasks;
    for (const QueueRow& row : tools_.queue({"--jobs=" + array_}).value_or(std::vector<QueueRow>())) {
      const Grid& grid = submission_.grid;
      if (row.task && row.is_pending() && row.restarts == 0 && !row.gres.ends_with(gres) &&
          grid.key_of(sweeps_key_, grid.params_of(*row.task)) == submission_.command_key)
        tasks.push_back(*row.task);
    }
    std::ranges::sort(tasks);
    if (tasks.empty()) return;
    [[maybe_unused]] const auto updated =
        tools_.update_job(formatted("{}_[{}]", array_, format_indices(tasks)), "Gres=" + gres);
  }

  // Slurm would choose the same card again, since it knows nothing of what is on it.
  [[nodiscard]] bool has_another_node() const {
    const auto chooses_nodes = [](const std::string& option) {
      return std::ranges::any_of(std::array{"--exclude", "--node", "--constraint", "--reservation"},
                                 [&](std::string_view start) { return option.starts_with(start); });
    };
    if (std::ranges::any_of(submission_.sbatch_options, chooses_nodes) || setting("SBATCH_CONSTRAINT") ||
        setting("SBATCH_RESERVATION"))
      return false;
    const auto offers = tools_.run(sinfo_for_offers())
                            .and_then([](const std::string& nodes) {
                              return parse_offers(nodes, setting("SLURM_JOB_PARTITION").value_or(""));
                            })
                            .value_or(std::vector<Offer>());
    return std::ranges::any_of(offers, [&](const Offer& own) {
      return own.node == record_.node && std::ranges::any_of(offers, [&](const Offer& other) {
               return other.node != own.node && other.node_is_up && other.type == own.type &&
                      other.cards >= own.cards && other.shards_per_card == own.shards_per_card;
             });
    });
  }

  // False if Slurm has ended the job instead: `scontrol requeue` would bring even a cancelled one back.
  Result<bool> ask_for_requeue() {
    for (const Time deadline = monotonic_now() + kControllerPatience;; signals_.pause(5s)) {
      const auto row = tools_.job(id_);
      const auto restarts = number_setting<std::uint32_t>("SLURM_RESTART_COUNT").value_or(0);
      // An earlier call that timed out has been carried out after all.
      if (row && *row && (*row)->restarts > restarts) return true;
      if (signals_.ask_for_an_end() || is_cancelled() || (row && (!*row || (*row)->state != "RUNNING")))
        return false;
      const auto done =
          row ? tools_.run({"scontrol", is_held() ? "requeuehold" : "requeue", id_}) : fail(row.error());
      if (done) return true;
      if (done.error().code != ErrorCode::unavailable || monotonic_now() > deadline)
        return fail(done.error());
    }
  }

  // If a call after the requeue fails, Slurm still starts the job again: two minutes later, and with its old
  // size, which it then finds too small.
  void requeue(const std::string& why, bool is_for_the_node) {
    Record if_not = record_;
    const Duration delay = std::min<Duration>(
        kLeastRequeueDelay * (1U << (is_for_the_node ? std::min(record_.requeues / 2, 10U) : 0U)),
        kLongestRequeueDelay);
    const std::string elsewhere = is_for_the_node && has_another_node() ? record_.node : "";
    const bool was_kept_away = std::exchange(record_.avoids_its_node, !elsewhere.empty());
    conclude(Stage::requeued, Cause::slurm, why);
    record_.due_ms = wall_now_ms() + delay / 1ms;
    const auto is_requeued = save().and_then([&] { return ask_for_requeue(); });
    if (!is_requeued || !*is_requeued) record_ = std::move(if_not);
    if (!is_requeued) {
      const std::string detail =
          formatted("{}; it could not be requeued: {}", why, is_requeued.error().message);
      refuse(record_.is_final() ? record_.latest.reason : Reason(Cause::slurm), detail);
    }
    if (!is_requeued || !*is_requeued) return;
    std::vector<std::string> changes;
    if (submission_.auto_size && submission_.gres.shards_per_card > 0)
      changes.push_back("Gres=" + submission_.gres.resized(record_.asked.size).text());
    // An empty list lifts the last one.
    if (!elsewhere.empty() || was_kept_away) changes.push_back("ExcNodeList=" + elsewhere);
    changes.push_back(formatted("StartTime=now+{}", delay / 1s));
    for (const std::string& change : changes) {
      if (const auto updated = tools_.update_job(id_, change); !updated) say(updated.error().message);
    }
  }

  Folder folder_;
  Submission submission_;
  Batch batch_;
  Member member_;
  std::string array_;
  std::string id_;
  /// The key of the whole sweep. The submission has this member's own.
  CommandKey sweeps_key_;
  BatchSignals signals_;
  Tools tools_{Environment::inherited()};
  LearnedPeaks peaks_;
  Record record_;
};

void become_the_job(const Folder& folder, const Submission& submission, const Member& member) {
  const Fd log(
      open(folder.log(member.index).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (log) {
    fchmod(log.get(), 0600);
    dup2(log.get(), STDOUT_FILENO);
    dup2(log.get(), STDERR_FILENO);
  }
  Environment environment = environment_on_node(submission);
  environment.set("SLURM_SUBMIT_DIR", submission.folder);
  clearenv();
  for (const std::string& entry : environment.entries()) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) setenv(entry.substr(0, equals).c_str(), entry.c_str() + equals + 1, 0);
  }
  umask(submission.umask);
}

}  // namespace

Result<int> member_command(Arguments arguments) {
  const auto number = arguments.size() == 3 ? to_integer<std::uint32_t>(arguments[2]) : std::nullopt;
  if (!number || !setting("SLURM_JOB_ID"))
    return fail(ErrorCode::invalid,
                "`berth slurm member` is for berth's own use; see `berth submit --slurm`");
  const Folder folder(arguments[1]);
  folder.refresh();
  auto submission = folder.submission();
  const auto batches = folder.batches();
  if (!submission || !batches) return fail(submission ? batches.error() : submission.error());
  const std::string job =
      *setting(submission->is_array && setting("SLURM_ARRAY_JOB_ID") ? "SLURM_ARRAY_JOB_ID" : "SLURM_JOB_ID");
  const auto index = submission->is_array ? number_setting<std::uint32_t>("SLURM_ARRAY_TASK_ID") : 0;
  const auto holds_it = [&](const Batch& batch) { return index && batch.find(*index) != nullptr; };
  const auto latest = std::find_if(batches->rbegin(), batches->rend(), holds_it);
  const auto settled = folder.settle(*number, job);
  if (!settled) return fail(settled.error());
  if (*settled != job || latest == batches->rend() || latest->number != *number)
    return fail(ErrorCode::cancelled,
                "Slurm job {} was given up and submitted anew, so this one does not run", job);
  const Member member = *latest->find(*index);
  become_the_job(folder, *submission, member);
  const CommandKey sweeps_key = submission->command_key;
  submission->command.arguments = std::vector(submission->arguments_of(member.index));
  make_member(*submission, submission->grid,
              {member.job, submission->is_array ? std::optional<std::int64_t>(member.index) : std::nullopt});
  return MemberRun(folder, std::move(*submission), *latest, member, job, sweeps_key).run();
}

}  // namespace berth::slurm
