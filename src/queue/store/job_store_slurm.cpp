// The jobs that go to Slurm. They wait as `blocked`, so the broker is never asked for them, and only news
// from Slurm starts or ends them.
#include "queue/store/job_store.hpp"

namespace berth {

using Order = slurm::Followed::Order;
using Action = ActOnJobs::Action;

std::map<JobId, std::string> JobStore::slurm_folders() {
  std::map<JobId, std::string> folders;
  for (auto rows = database_.query("SELECT id, slurm_folder FROM submissions WHERE slurm_folder IS NOT NULL");
       rows.next();) {
    const auto submission = rows.number<JobId>();
    folders.emplace(submission, rows.bytes());
  }
  return folders;
}

bool JobStore::has_unfinished_slurm_jobs() {
  return database_
      .number("SELECT 1 FROM jobs INDEXED BY unfinished_in_slurm WHERE slurm_order IS NOT NULL AND state < 4")
      .has_value();
}

std::map<JobId, slurm::Brief> JobStore::slurm_briefs() {
  std::map<JobId, slurm::Brief> briefs;
  for (auto rows = database_.query(
           "SELECT submission, slurm_folder, coalesce(array_index, 0) AS place, jobs.id, slurm_round, "
           "slurm_order, state FROM jobs INDEXED BY unfinished_in_slurm "
           "JOIN submissions ON submissions.id = submission "
           "WHERE slurm_order IS NOT NULL AND state < 4 ORDER BY place");
       rows.next();) {
    slurm::Brief& brief = briefs[rows.number<JobId>()];
    brief.folder = rows.bytes();
    brief.members.push_back(
        {{rows.number<std::uint32_t>(), rows.number<JobId>(), rows.number<std::uint32_t>()},
         rows.number<Order>(),
         rows.number<JobState>() == JobState::held});
  }
  return briefs;
}

std::vector<JobId> JobStore::slurm_jobs(const JobRanges& jobs, JobStates states) {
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

std::vector<JobId> JobStore::give_slurm_order(const ActOnJobs& act) {
  if (act.action > Action::resume) return {};
  const Order order = act.action == Action::cancel ? Order::cancel
                      : act.action == Action::hold ? Order::hold
                                                   : Order::resume;
  std::vector<JobId> ids = slurm_jobs(act.jobs, act.states & states_for(act.action));
  for (const JobId id : ids) {
    database_.change("UPDATE jobs SET slurm_order = ?2 WHERE id = ?1 AND slurm_order != ?3",
                     {id, order, Order::cancel});
  }
  return ids;
}

bool JobStore::is_current(const slurm::Member& member) {
  return database_
      .number("SELECT 1 FROM jobs WHERE id = ? AND slurm_round = ? AND state < 4", {member.job, member.round})
      .has_value();
}

void JobStore::save_slurm_news(const slurm::MemberNews& news) {
  database_.change(
      "UPDATE jobs SET slurm_job = ?2, slurm_order = CASE slurm_order WHEN ?3 THEN 0 ELSE slurm_order END "
      "WHERE id = ?1",
      {news.member.job, news.slurm_job, news.done});
}

}  // namespace berth
