#include "queue/store/attempts.hpp"

#include "queue/store/columns.hpp"

namespace berth {

std::vector<OpenAttempt> Attempts::under_way() {
  std::vector<OpenAttempt> attempts;
  for (auto rows = database_.query("SELECT * FROM attempts"); rows.next();) {
    attempts.push_back({rows.number<JobId>(),
                        rows.bytes(),
                        {rows.number<pid_t>(), rows.number<std::uint64_t>()},
                        rows.number<Token>(),
                        rows.number<bool>(),
                        Time(rows.number<Duration>()),
                        rows.number<Duration>(),
                        rows.number<std::uint32_t>(),
                        rows.number<bool>(),
                        Time(rows.number<Duration>()),
                        rows.bytes()});
  }
  return attempts;
}

void Attempts::save(const OpenAttempt& attempt) {
  database_.change("REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                   {attempt.job, attempt.boot, attempt.keeper.pid, attempt.keeper.start, attempt.token,
                    attempt.has_whole_device, attempt.time_limit_ends.time_since_epoch().count(),
                    attempt.kill_grace.count(), attempt.record_slot, attempt.is_cancelled,
                    attempt.started.time_since_epoch().count(), attempt.output});
}

void Attempts::erase(JobId job) { database_.change("DELETE FROM attempts WHERE job = ?", {job}); }

void Attempts::keep_end_of(const Job& job) {
  static const std::string sql = Columns<Attempt>::in(
      "REPLACE INTO ended_attempts ({names}, job, number, state) VALUES ({values}, ?, ?, ?)");
  database_.change(sql.c_str(), Columns<Attempt>::values(job.latest, {job.id, job.attempts, job.state}));
}

std::vector<EndedAttempt> Attempts::earlier_than(const Job& job) {
  // All are stored, but a page of a listing has to stay small.
  constexpr int kMostListed = 100;
  const std::uint32_t last = job.attempts - (job.latest.started_ms && job.attempts > 0 ? 1 : 0);
  std::vector<EndedAttempt> attempts;
  if (last == 0) return attempts;
  static const std::string sql = Columns<Attempt>::in(
      "SELECT number, state, {names} FROM ended_attempts WHERE job = ?1 AND number <= ?2 AND number > ?2 - "
      "?3 ORDER BY number");
  for (auto rows = database_.query(sql.c_str(), {job.id, last, kMostListed}); rows.next();) {
    attempts.push_back({{}, rows.number<std::uint32_t>(), rows.number<JobState>()});
    Columns<Attempt>::read(rows, attempts.back());
  }
  return attempts;
}

}  // namespace berth
