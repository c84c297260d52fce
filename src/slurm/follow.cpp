#include "slurm/follow.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "slurm/sbatch.hpp"
#include "slurm/verdict.hpp"

namespace berth::slurm {
namespace {

using Order = Followed::Order;

// A call that timed out may still be carried out, so a batch is given up only if it is missing twice. One
// that turns up after that does not run, and is cancelled.
constexpr std::int64_t kSecondLookMs = 2'000;
// The controller saves its jobs every few seconds, so one that it has had this long survives its crash.
constexpr std::int64_t kSavedAfterMs = 30'000;
// By then every node has told a restarted controller what it runs.
constexpr std::int64_t kReportedAfterMs = 120'000;
constexpr std::int64_t kOverdueMs = 3'000;
constexpr Duration kLongestExclusion = std::chrono::minutes(5);
constexpr size_t kMaxVoidBatches = 100;
constexpr size_t kIdsPerCall = 500;

// One controller's list of this user's jobs. Once it has failed to answer, it is not asked again in this
// look.
class Controller {
 public:
  explicit Controller(Tools tools) : tools_(std::move(tools)) {}

  /// False if it cannot be had.
  bool list() {
    if (is_listed_ || !problem_.empty()) return problem_.empty();
    auto rows = tools_.queue({formatted("--user={}", getuid())});
    if (!rows) problem_ = rows.error().message;
    if (!rows) return false;
    rows_.clear();
    found_.clear();
    for (QueueRow& row : *rows) {
      if (!row.comment.starts_with(formatted("berth:{}.", row.folder_name)))
        rows_[formatted("{}/{}", row.folder_name, row.job)].push_back(row);
      rows_[row.comment].push_back(std::move(row));
    }
    return is_listed_ = true;
  }
  /// Those with the batch's tag; and, since a comment can be changed, those with its id that work in its
  /// folder.
  [[nodiscard]] const std::vector<QueueRow>& rows(const Folder& folder, std::uint32_t batch,
                                                  const std::string& job) {
    const std::string tag = folder.tag(batch);
    const auto [entry, is_new] = found_.try_emplace({tag, job}, rows_[tag]);
    if (is_new) {
      const auto& untagged =
          rows_[formatted("{}/{}", folder.path().substr(folder.path().rfind('/') + 1), job)];
      entry->second.insert(entry->second.end(), untagged.begin(), untagged.end());
    }
    return entry->second;
  }
  [[nodiscard]] const Tools& tools() const { return tools_; }
  [[nodiscard]] const std::string& problem() const { return problem_; }
  void note(const Error& error) {
    if (error.code == ErrorCode::unavailable) problem_ = error.message;
  }

  /// Runs the command on those jobs.
  Result<> tell(const std::vector<std::string>& command, const std::vector<std::string>& ids) {
    Result<> told;
    for (size_t at = 0; at < ids.size() && problem_.empty(); at += kIdsPerCall) {
      std::vector<std::string> words = command;
      const auto first = ids.begin() + static_cast<std::ptrdiff_t>(at);
      words.insert(words.end(), first,
                   first + static_cast<std::ptrdiff_t>(std::min(kIdsPerCall, ids.size() - at)));
      is_listed_ = false;
      const auto done = tools_.run(words);
      if (done) continue;
      note(done.error());
      told = fail(done.error());
    }
    return told;
  }

  [[nodiscard]] std::optional<std::int64_t> started_ms() {
    const auto time = tools_.site_setting("BOOT_TIME");
    if (!time) note(time.error());
    const auto seconds = to_integer<std::int64_t>(time.value_or(""));
    return seconds ? std::optional(*seconds * 1000) : std::nullopt;
  }

 private:
  Tools tools_;
  bool is_listed_ = false;
  std::map<std::string, std::vector<QueueRow>> rows_;
  std::map<std::pair<std::string, std::string>, std::vector<QueueRow>> found_;
  std::string problem_;
};

// As `--dependency` takes it; empty while Slurm does not have them all.
std::optional<std::string> dependency_text(const std::vector<Dependency>& after) {
  std::vector<std::string> parts;
  for (const Dependency& dependency : after) {
    const Folder folder(dependency.folder);
    const auto submission = folder.submission();
    const auto batches = folder.batches();
    if (!submission || !batches) return std::nullopt;
    std::map<const Batch*, std::vector<std::uint32_t>> indices;
    for (const Member& member : dependency.members)
      indices[batch_of(*batches, member)].push_back(member.index);
    std::string& text = parts.emplace_back(dependency.needs_success ? "afterok" : "afterany");
    for (const auto& [batch, wanted] : indices) {
      const auto job = batch == nullptr ? std::nullopt : folder.slurm_job(batch->number);
      if (!job || *job == kVoidBatch) return std::nullopt;
      if (wanted.size() == batch->members.size()) text += ":" + *job;
      if (wanted.size() == batch->members.size()) continue;
      for (const std::uint32_t index : wanted) text += formatted(":{}_{}", *job, index);
    }
  }
  return join(parts, ",");
}

// One submission's part of a look.
class Look {
 public:
  Look(const Brief& brief, const Submission& submission, std::vector<Batch> batches, Controller& controller)
      : brief_(brief),
        folder_(brief.folder),
        submission_(submission),
        batches_(std::move(batches)),
        controller_(controller) {}

  void run(News& news) {
    // Even with the controller down, a member that has not started now never will.
    for (const Followed& followed : brief_.members) {
      if (followed.order == Order::cancel) note(folder_.mark(Folder::cancellation(followed.member)));
    }
    if (controller_.list()) {
      folder_.refresh();
      settle_batches();
      give_orders();
    }
    // Slurm first: a job that it shows as ended has written its record by then.
    has_list_ = controller_.list();
    folder_.refresh();
    std::vector<MemberNews> found;
    found.reserve(brief_.members.size());
    for (const Followed& followed : brief_.members) found.push_back(news_of(followed));
    hand_over(found);
    for (MemberNews& member : found) {
      if (member.record.is_final() && member.record.latest.ended_ms.value_or(0) == 0)
        member.record.latest.ended_ms = wall_now_ms();
      news.members.push_back(std::move(member));
    }
    if (!problem().empty() && !news.is_unanswered) news.problem = problem();
    news.is_unanswered = news.is_unanswered || !controller_.problem().empty();
  }

 private:
  [[nodiscard]] const std::string& problem() const {
    return controller_.problem().empty() ? problem_ : controller_.problem();
  }

  template <typename T>
  bool note(const Result<T>& result) {
    if (!result) problem_ = result.error().message;
    return result.has_value();
  }

  [[nodiscard]] const std::vector<QueueRow>& rows_of(const Batch& batch) {
    return controller_.rows(folder_, batch.number, job_of(batch).value_or(""));
  }

  // Finds out what became of calls to sbatch that gave no answer.
  void settle_batches() {
    std::vector<std::string> strays;
    for (const Batch& batch : batches_) {
      std::optional<std::string>& job = jobs_[batch.number] = folder_.slurm_job(batch.number);
      const std::vector<QueueRow>& rows = rows_of(batch);
      const std::string missed = formatted("batch-{}.missed", batch.number);
      if (!job && rows.empty()) note(folder_.mark(missed));
      if (!job && (!rows.empty() ||
                   wall_now_ms() - folder_.marked_ms(missed).value_or(wall_now_ms()) >= kSecondLookMs)) {
        const auto settled = folder_.settle(batch.number, rows.empty() ? kVoidBatch : rows[0].job);
        if (note(settled)) job = *settled;
      }
      const std::string saved = formatted("batch-{}.saved", batch.number);
      if (!rows.empty() && wall_now_ms() - batch.sent_ms > kSavedAfterMs && !folder_.marked_ms(saved))
        note(folder_.mark(saved));
      if (job == kVoidBatch && !std::ranges::all_of(rows, &QueueRow::has_ended))
        strays.push_back(rows[0].job);
    }
    note(controller_.tell({"scancel", "--quiet"}, strays));
  }

  [[nodiscard]] const std::optional<std::string>& job_of(const Batch& batch) {
    const auto [entry, is_new] = jobs_.try_emplace(batch.number);
    if (is_new) entry->second = folder_.slurm_job(batch.number);
    return entry->second;
  }

  // Null if Slurm does not have it, and is not about to.
  [[nodiscard]] const Batch* live_batch(const Member& member) {
    const Batch* batch = batch_of(batches_, member);
    return batch == nullptr || job_of(*batch) == kVoidBatch ? nullptr : batch;
  }

  [[nodiscard]] const QueueRow* row_of(const Batch& batch, const Member& member) {
    const std::vector<QueueRow>& rows = rows_of(batch);
    const auto found = std::ranges::find_if(
        rows, [&](const QueueRow& row) { return !submission_.is_array || row.task == member.index; });
    return found == rows.end() ? nullptr : &*found;
  }

  [[nodiscard]] Result<std::optional<Record>> record_of(const Batch& batch, const Member& member) const {
    auto record = folder_.record(member.index);
    if (record && *record && (*record)->batch != batch.number) record->reset();
    return record;
  }

  // Slurm puts a requeued job off for two minutes if it is slow to leave its node, whatever the node asked
  // for.
  [[nodiscard]] bool is_overdue(const Batch& batch, const Member& member, const QueueRow& row) const {
    if (!row.is_pending() || row.reason != "BeginTime" || row.restarts == 0) return false;
    const auto record = record_of(batch, member).value_or(std::nullopt);
    if (!record || record->stage == Record::Stage::waiting) return true;
    return record->stage == Record::Stage::requeued && wall_now_ms() > record->due_ms + kOverdueMs;
  }

  // The node that gave it back may have room by now. It waits for another as long as it waited there, once
  // Slurm has looked for one.
  [[nodiscard]] bool has_avoided_node_enough(const Batch& batch, const Member& member,
                                             const QueueRow& row) const {
    if (!row.is_pending() || row.restarts == 0) return false;
    const auto record = record_of(batch, member).value_or(std::nullopt);
    const bool was_tried = row.reason != "BeginTime" && row.reason != "None";
    const Duration patience =
        was_tried ? std::min(submission_.node_wait, kLongestExclusion) : kLongestExclusion;
    return record && record->avoids_its_node &&
           std::chrono::milliseconds(wall_now_ms() - record->due_ms) > patience;
  }

  bool update(const QueueRow& row, const std::string& change) {
    if (!controller_.problem().empty()) return false;
    const auto updated = controller_.tools().update_job(row.id(), change);
    if (!updated) controller_.note(updated.error());
    return updated.has_value();
  }

  void help_along(const Batch& batch, const Member& member, const QueueRow& row) {
    // A node refuses a job that comes back in the second in which it was requeued: "Job credential revoked".
    if (is_overdue(batch, member, row)) update(row, "StartTime=now+2");
    if (!has_avoided_node_enough(batch, member, row)) return;
    const std::string lifted = formatted("{}.any-node-{}.{}", member.index, batch.number, row.restarts);
    if (!folder_.marked_ms(lifted) && update(row, "ExcNodeList=")) note(folder_.mark(lifted));
  }

  // False if it is too late. The node records a start and then looks for this mark, so one sees the other.
  bool stop_from_starting(const Batch& batch, const Member& member, const QueueRow& row) {
    const auto is_too_late = [&] {
      const auto record = record_of(batch, member);
      return !record || (*record && ((*record)->has_begun() || (*record)->is_final()));
    };
    if (!is_too_late()) {
      if (!note(folder_.mark(hold_on_node(member.index, batch.number, row.restarts)))) return false;
      if (!is_too_late()) return true;
    }
    problem_ = formatted("job {} has just started, too late to be held", member.job);
    return false;
  }

  void give_orders() {
    std::map<Order, std::vector<std::string>> ids;
    std::vector<std::string> held_on_nodes;
    for (const Followed& followed : brief_.members) {
      const Batch* batch = live_batch(followed.member);
      const QueueRow* row = batch == nullptr ? nullptr : row_of(*batch, followed.member);
      if (row == nullptr || row->has_ended()) continue;
      if (followed.order == Order::none) {
        help_along(*batch, followed.member, *row);
      } else if (followed.order != Order::hold || row->state != "RUNNING") {
        ids[followed.order].push_back(row->id());
      } else if (stop_from_starting(*batch, followed.member, *row)) {
        held_on_nodes.push_back(row->id());
      }
    }
    note(controller_.tell({"scancel", "--quiet"}, ids[Order::cancel]));
    note(controller_.tell({"scontrol", "hold"}, ids[Order::hold]));
    note(controller_.tell({"scontrol", "requeuehold"}, held_on_nodes));
    note(controller_.tell({"scontrol", "release"}, ids[Order::resume]));
  }

  // A controller that crashes loses the jobs of its last seconds.
  [[nodiscard]] bool was_forgotten(const Batch& batch) {
    if (!rows_of(batch).empty() || folder_.marked_ms(formatted("batch-{}.saved", batch.number))) return false;
    if (!std::exchange(has_asked_for_start_, true)) controller_started_ms_ = controller_.started_ms();
    return controller_started_ms_ >= batch.sent_ms / 1000 * 1000;
  }

  MemberNews news_before_slurm(const Followed& followed) {
    MemberNews news{followed.member, not_started(Cause::slurm, "it has not reached Slurm yet")};
    news.done = followed.order;
    news.is_held = followed.order == Order::hold || (followed.is_held && followed.order != Order::resume);
    if (followed.order == Order::cancel) {
      news.record = not_started(Cause::cancelled, "");
      news.record.stage = Record::Stage::cancelled;
    } else if (brief_.awaits_other_jobs) {
      news.record.latest.explain(Cause::dependency, "");
    } else if (!news.is_held) {
      unsent_.push_back(followed.member);
    }
    return news;
  }

  // Slurm kills what it does not know, once the node reports to it. Until then the command may yet finish.
  MemberNews news_of_forgotten(const Followed& followed, MemberNews news) {
    Record& record = news.record;
    if (!record.has_begun()) return news_before_slurm(followed);
    if (record.stage == Record::Stage::running &&
        wall_now_ms() < controller_started_ms_.value_or(0) + kReportedAfterMs)
      return news;
    if (record.attempts <= submission_.retries && followed.order != Order::cancel)
      return news_before_slurm(followed);
    record.stage = Record::Stage::lost;
    record.latest.explain(Cause::unseen, "Slurm's controller crashed and forgot it, after it had started");
    return news;
  }

  MemberNews news_of(const Followed& followed) {
    const Member& member = followed.member;
    const Batch* batch = live_batch(member);
    if (batch == nullptr) return news_before_slurm(followed);
    auto record = record_of(*batch, member);
    // Its command may have run, which is all that a damaged record shows.
    if (!note(record) && record.error().code == ErrorCode::invalid)
      record = Record{.stage = Record::Stage::running};
    const auto& job = job_of(*batch);
    const Evidence evidence{record.value_or(std::nullopt), row_of(*batch, member), !rows_of(*batch).empty(),
                            followed.order == Order::cancel, submission_.request.terms.time_limit};
    MemberNews news{member, evidence.record.value_or(not_started(Cause::none, "")), followed.is_held,
                    job ? slurm_id(*job, member) : ""};
    if (news.record.is_final()) return news;
    if (record && job && has_list_ && was_forgotten(*batch))
      return news_of_forgotten(followed, std::move(news));
    if (!record || !job || !controller_.problem().empty()) {
      if (news.record.stage == Record::Stage::requeued)
        news.record.latest.explain(
            Cause::slurm, problem().empty() ? "it is not yet known whether Slurm has it" : problem());
      return news;
    }
    news.record = judge_member(evidence);
    news.is_held = evidence.row != nullptr && is_held(*evidence.row);
    if (followed.order != Order::cancel) news.done = followed.order;
    return news;
  }

  [[nodiscard]] std::string slurm_id(const std::string& job, const Member& member) const {
    return submission_.is_array ? formatted("{}_{}", job, member.index) : job;
  }

  // An error is `invalid` only if the members will never be accepted.
  Result<std::string> send_batch() {
    if (!controller_.problem().empty()) return fail(ErrorCode::unavailable, "{}", controller_.problem());
    const auto dependency = dependency_text(brief_.after);
    if (!dependency) return fail(ErrorCode::busy, "a job that it needs has not reached Slurm yet");
    const auto is_void = [&](const Batch& batch) { return job_of(batch) == kVoidBatch; };
    if (static_cast<size_t>(std::ranges::count_if(batches_, is_void)) >= kMaxVoidBatches)
      return fail(ErrorCode::invalid, "Slurm has not taken it in {} tries; see `scontrol ping`",
                  kMaxVoidBatches);
    const Batch batch{static_cast<std::uint32_t>(batches_.size() + 1), unsent_, brief_.after, wall_now_ms()};
    if (auto added = folder_.add(batch); !added) return fail(std::move(added.error()));
    auto job = send(folder_, submission_, batch, *dependency);
    if (!job) controller_.note(job.error());
    if (!job && (job.error().code == ErrorCode::unavailable || job.error().code == ErrorCode::system))
      return job;
    auto settled = folder_.settle(batch.number, job.value_or(std::string(kVoidBatch)));
    if (settled && *settled == kVoidBatch)
      return job ? fail(ErrorCode::busy, "another process gave it up while it was being handed to Slurm")
                 : job;
    return settled;
  }

  void hand_over(std::vector<MemberNews>& found) {
    if (unsent_.empty()) return;
    const auto job = send_batch();
    if (!job && job.error().code != ErrorCode::invalid && job.error().code != ErrorCode::busy) note(job);
    for (MemberNews& news : found) {
      if (!std::ranges::binary_search(unsent_, news.member.index, {}, &Member::index)) continue;
      if (job) news.slurm_job = slurm_id(*job, news.member);
      news.record.latest.explain(Cause::slurm, job ? "pending in Slurm" : job.error().message);
      if (!job && job.error().code == ErrorCode::invalid) news.record.stage = Record::Stage::failed;
    }
  }

  const Brief& brief_;
  Folder folder_;
  const Submission& submission_;
  std::vector<Batch> batches_;
  Controller& controller_;
  std::map<std::uint32_t, std::optional<std::string>> jobs_;
  std::vector<Member> unsent_;
  bool has_list_ = false;
  bool has_asked_for_start_ = false;
  std::optional<std::int64_t> controller_started_ms_;
  std::string problem_;
};

// Without its folder nothing can be learned of a job, and no node can start it. One that
// cannot be read may be mended, so its jobs are given up only when they are cancelled.
void report_unreadable(const Brief& brief, const Error& error, News& news) {
  news.problem = error.message;
  for (const Followed& followed : brief.members) {
    if (error.code != ErrorCode::not_found && followed.order != Order::cancel) continue;
    Record& record =
        news.members.emplace_back(MemberNews{followed.member, not_started(Cause::unseen, error.message)})
            .record;
    record.stage = Record::Stage::lost;
    record.latest.ended_ms = wall_now_ms();
  }
}

}  // namespace

News follow(const std::vector<Brief>& briefs) {
  News news;
  std::map<std::string, Controller> controllers;
  for (const Brief& brief : briefs) {
    const Folder folder(brief.folder);
    const auto submission = folder.submission();
    auto batches = folder.batches();
    if (!submission || !batches) {
      report_unreadable(brief, submission ? batches.error() : submission.error(), news);
      continue;
    }
    // One user may submit to several clusters.
    std::string cluster;
    for (const std::string& entry : submission->environment)
      cluster += entry.starts_with("SLURM_CONF") || entry.starts_with("SLURM_CLUSTERS=") ? entry : "";
    Controller& controller = controllers.try_emplace(cluster, tools_for(*submission)).first->second;
    Look(brief, *submission, std::move(*batches), controller).run(news);
  }
  return news;
}

}  // namespace berth::slurm
