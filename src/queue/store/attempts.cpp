#include "queue/store/attempts.hpp"

namespace berth {

std::vector<Attempt> Attempts::under_way() {
  std::vector<Attempt> attempts;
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

void Attempts::save(const Attempt& attempt) {
  database_.change("REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                   {attempt.job, attempt.boot, attempt.keeper.pid, attempt.keeper.start, attempt.token,
                    attempt.has_whole_device, attempt.time_limit_ends.time_since_epoch().count(),
                    attempt.kill_grace.count(), attempt.record_slot, attempt.is_cancelled,
                    attempt.started.time_since_epoch().count(), attempt.output});
}

void Attempts::erase(JobId job) { database_.change("DELETE FROM attempts WHERE job = ?", {job}); }

void Attempts::keep_end_of(const Job& job) {
  database_.change("REPLACE INTO ended_attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                   {job.ids.first, job.attempts, job.state, to_string(job.reason), job.detail, job.started_ms,
                    job.ended_ms, job.exit_code, job.granted_bytes, job.peak_bytes, job.devices});
}

std::vector<EndedAttempt> Attempts::earlier_than(const Job& job) {
  // All are stored, but a page of a listing has to stay small.
  constexpr int kMostListed = 100;
  const std::uint32_t last = job.attempts - (job.started_ms && job.attempts > 0 ? 1 : 0);
  std::vector<EndedAttempt> attempts;
  if (last == 0) return attempts;
  for (auto rows = database_.query(
           "SELECT number, state, reason, detail, started_ms, ended_ms, exit_code, granted, peak, devices "
           "FROM ended_attempts WHERE job = ?1 AND number <= ?2 AND number > ?2 - ?3 ORDER BY number",
           {job.ids.first, last, kMostListed});
       rows.next();) {
    attempts.push_back({rows.number<std::uint32_t>(), rows.number<JobState>(), Reason::parse(rows.bytes()),
                        rows.bytes(), rows.number_or_null<std::int64_t>(),
                        rows.number_or_null<std::int64_t>(), rows.number_or_null<int>(),
                        rows.number_or_null<Bytes>(), rows.number_or_null<Bytes>(), rows.bytes()});
  }
  return attempts;
}

}  // namespace berth
