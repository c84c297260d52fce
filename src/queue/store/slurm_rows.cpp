#include "queue/store/slurm_rows.hpp"

namespace berth {

std::map<JobId, std::string> SlurmRows::folders() {
  std::map<JobId, std::string> folders;
  for (auto rows = database_.query("SELECT id, slurm_folder FROM submissions WHERE slurm_folder IS NOT NULL");
       rows.next();) {
    const auto submission = rows.number<JobId>();
    folders.emplace(submission, rows.bytes());
  }
  return folders;
}

bool SlurmRows::has_unfinished() {
  return database_.number("SELECT 1 FROM unfinished_slurm_jobs").has_value();
}

std::map<JobId, slurm::Brief> SlurmRows::briefs() {
  std::map<JobId, slurm::Brief> briefs;
  for (auto rows = database_.query(
           "SELECT submission, slurm_folder, coalesce(array_index, 0) AS place, jobs.id, slurm_round, "
           "slurm_order, state FROM unfinished_slurm_jobs AS jobs "
           "JOIN submissions ON submissions.id = submission "
           "ORDER BY place");
       rows.next();) {
    slurm::Brief& brief = briefs[rows.number<JobId>()];
    brief.folder = rows.bytes();
    brief.members.push_back(
        {{rows.number<std::uint32_t>(), rows.number<JobId>(), rows.number<std::uint32_t>()},
         rows.number<slurm::Followed::Order>(),
         rows.number<JobState>() == JobState::held});
  }
  return briefs;
}

std::vector<JobId> SlurmRows::among(const JobRanges& jobs, JobStates states) {
  std::vector<JobId> ids;
  for (const JobRange& range : jobs) {
    for (auto rows =
             database_.query("SELECT jobs.id FROM submissions INDEXED BY slurm_submissions CROSS JOIN jobs "
                             "WHERE slurm_folder IS NOT NULL AND jobs.id BETWEEN max(submissions.id, ?1) AND "
                             "min(last_job, ?2) "
                             "AND (?3 >> state) & 1",
                             {range.first, range.last, states});
         rows.next();) {
      ids.push_back(rows.number<JobId>());
    }
  }
  return ids;
}

std::vector<JobId> SlurmRows::give_order(const ActOnJobs& act) {
  if (!act.is_order_for_slurm()) return {};
  const auto order = act.action == ActOnJobs::Action::cancel ? slurm::Followed::Order::cancel
                     : act.action == ActOnJobs::Action::hold ? slurm::Followed::Order::hold
                                                             : slurm::Followed::Order::resume;
  std::vector<JobId> ids = among(act.jobs, act.states & states_for(act.action));
  for (const JobId id : ids) {
    database_.change("UPDATE jobs SET slurm_order = ?2 WHERE id = ?1 AND slurm_order != ?3",
                     {id, order, slurm::Followed::Order::cancel});
  }
  return ids;
}

bool SlurmRows::is_current(const slurm::Member& member) {
  return database_
      .number("SELECT 1 FROM unfinished_slurm_jobs WHERE id = ? AND slurm_round = ?",
              {member.job, member.round})
      .has_value();
}

void SlurmRows::save_news(const slurm::MemberNews& news) {
  database_.change(
      "UPDATE jobs SET slurm_job = ?2, slurm_order = CASE slurm_order WHEN ?3 THEN 0 ELSE slurm_order END "
      "WHERE id = ?1",
      {news.member.job, news.slurm_job, news.done});
}

}  // namespace berth
