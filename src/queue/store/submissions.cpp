#include "queue/store/submissions.hpp"

#include "os/shell.hpp"
#include "queue/fields.hpp"

namespace berth {

std::vector<std::string> arguments_for(const Command& command, std::optional<std::int64_t> index,
                                       std::string_view line) {
  std::vector<std::string> arguments =
      command.arguments.empty() ? shell_command(std::string(line), command.shell) : command.arguments;
  if (index) fill_in(arguments, "{array_index}", std::to_string(*index));
  return arguments;
}

JobRange Submissions::add(Token token, const Submission& submission) {
  const JobId first = database_.number("SELECT next_job FROM counter").value_or(1);
  const JobRange jobs{first, first + submission.job_count() - 1};
  database_.change("UPDATE counter SET next_job = ?", {jobs.last + 1});
  const Acquire& request = submission.request;
  database_.change("INSERT INTO submissions VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, x''))",
                   {first, jobs.last, token, request.name, request.gpus, request.ram_bytes, pack(submission),
                    submission.slurm_folder});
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
  if (unpacked_.size() >= kMaxUnpacked) unpacked_.erase(unpacked_.begin());
  return unpacked_[first_job] = std::make_shared<const Submission>(std::move(*unpacked));
}

JobRange Submissions::jobs_of(JobId first_job) {
  return {first_job,
          database_.number("SELECT last_job FROM submissions WHERE id = ?", {first_job}).value_or(first_job)};
}

std::vector<std::string> Submissions::arguments_of(const Job& job) {
  const auto given = get(job.submission);
  if (given->is_damaged) return {};
  if (!given->command.arguments.empty()) return arguments_for(given->command, job.index, "");
  auto rows = database_.query("SELECT line FROM jobs WHERE id = ?", {job.ids.first});
  return arguments_for(given->command, job.index, rows.next() ? rows.bytes() : "");
}

void Submissions::remove_those_without_jobs() {
  database_.change(
      "DELETE FROM submissions WHERE NOT EXISTS "
      "(SELECT 1 FROM jobs WHERE jobs.id BETWEEN submissions.id AND last_job)");
  forget_cached();
}

}  // namespace berth
