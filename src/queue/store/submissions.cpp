#include "queue/store/submissions.hpp"

#include "base/text.hpp"
#include "os/shell.hpp"
#include "queue/fields.hpp"

namespace berth {

JobRange Submissions::add(Token token, const Submission& submission) {
  const JobId first = database_.number("SELECT next_job FROM counter").value_or(1);
  const JobRange jobs{first, first + submission.job_count() - 1};
  database_.change("UPDATE counter SET next_job = ?", {jobs.last + 1});
  const Acquire& request = submission.request;
  database_.change("INSERT INTO submissions VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, x''), ?)",
                   {first, jobs.last, token, request.name, request.gpus, request.ram_bytes, pack(submission),
                    submission.slurm_folder, !submission.on_done.empty()});
  return jobs;
}

std::optional<JobRange> Submissions::find_by_token(Token token) {
  auto rows = database_.query("SELECT id, last_job FROM submissions WHERE token = ?", {token});
  if (!rows.next()) return std::nullopt;
  return JobRange{rows.number<JobId>(), rows.number<JobId>()};
}

std::shared_ptr<const Submission> Submissions::get(JobId first_job) {
  constexpr size_t kMaxUnpacked = 64;
  if (const auto found = unpacked_.find(first_job); found != unpacked_.end()) return found->second;
  auto rows = database_.query("SELECT packed FROM submissions WHERE id = ?", {first_job});
  auto unpacked = rows.next() ? unpack<Submission>(rows.bytes()) : std::nullopt;
  if (!unpacked || unpacked->folder.empty()) unpacked.emplace().is_damaged = true;
  // Dropping only the lowest number would keep the latest submissions, and drop those that are about to run.
  if (unpacked_.size() >= kMaxUnpacked) unpacked_.clear();
  return unpacked_[first_job] = std::make_shared<const Submission>(std::move(*unpacked));
}

JobRange Submissions::jobs_of(JobId first_job) {
  return {first_job,
          database_.number("SELECT last_job FROM submissions WHERE id = ?", {first_job}).value_or(first_job)};
}

std::vector<JobRange> Submissions::overlapping(JobRange jobs) {
  std::vector<JobRange> found;
  for (auto rows =
           database_.query("SELECT id, last_job FROM submissions WHERE id <= ?2 AND last_job >= ?1 AND "
                           "id >= coalesce((SELECT max(id) FROM submissions WHERE id <= ?1), 0) ORDER BY id",
                           {jobs.first, jobs.last});
       rows.next();)
    found.push_back({rows.number<JobId>(), rows.number<JobId>()});
  return found;
}

std::vector<JobRange> Submissions::with_on_done(JobRange jobs) {
  std::vector<JobRange> found;
  for (auto rows = database_.query("SELECT id, last_job FROM submissions INDEXED BY with_on_done "
                                   "WHERE has_on_done AND last_job >= ? ORDER BY last_job",
                                   {jobs.first});
       rows.next();) {
    const JobRange members{rows.number<JobId>(), rows.number<JobId>()};
    if (members.first > jobs.last) break;
    found.push_back(members);
  }
  return found;
}

std::vector<JobRange> Submissions::latest(size_t count) {
  std::vector<JobRange> found;
  for (auto rows = database_.query("SELECT id, last_job FROM submissions ORDER BY id DESC LIMIT ?", {count});
       rows.next();)
    found.push_back({rows.number<JobId>(), rows.number<JobId>()});
  return found;
}

void Submissions::replace(JobId first_job, const Submission& submission) {
  database_.change("UPDATE submissions SET packed = ? WHERE id = ?", {pack(submission), first_job});
  unpacked_.erase(first_job);
}

JobSpec Submissions::spec_of(const Job& job) {
  const auto given = get(job.submission);
  JobSpec spec = static_cast<const JobSpec&>(*given);
  if (given->is_damaged) return spec;
  if (spec.command.arguments.empty())
    spec.command.arguments = shell_command(join(lines_of({job.id, job.id}), ""), spec.command.shell);
  make_member(spec, given->grid, {job.id, job.index});
  if (job.amendment != 0) amendment(job.amendment).apply_to(spec);
  return spec;
}

SizeKeys Submissions::size_keys_of(const Job& job) {
  const auto given = get(job.submission);
  return {given->grid.key_of(given->command_key, given->grid.params_of(job.index)), given->program_key};
}

std::vector<std::string> Submissions::lines_of(JobRange jobs) {
  std::vector<std::string> lines;
  for (auto rows =
           database_.query("SELECT line FROM jobs WHERE id BETWEEN ? AND ? AND line NOT NULL ORDER BY id",
                           {jobs.first, jobs.last});
       rows.next();)
    lines.push_back(rows.bytes());
  return lines;
}

Amendment Submissions::amendment(std::uint64_t id) {
  auto rows = database_.query("SELECT packed FROM amendments WHERE id = ?", {id});
  return (rows.next() ? unpack<Amendment>(rows.bytes()) : std::nullopt).value_or(Amendment());
}

std::uint64_t Submissions::add_amendment(JobId submission, std::uint64_t earlier, const Amendment& later) {
  Amendment both = amendment(earlier);
  both.add(later);
  database_.change("INSERT INTO amendments VALUES (NULL, ?, ?)", {submission, pack(both)});
  return database_.number("SELECT last_insert_rowid()").value();
}

void Submissions::remove_those_without_jobs() {
  database_.change(
      "DELETE FROM submissions WHERE NOT EXISTS "
      "(SELECT 1 FROM jobs WHERE jobs.id BETWEEN submissions.id AND last_job)");
  database_.change(
      "DELETE FROM amendments WHERE id NOT IN (SELECT amendment FROM jobs WHERE amendment NOT NULL)");
  forget_cached();
}

}  // namespace berth
