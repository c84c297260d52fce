#pragma once

#include "os/process.hpp"
#include "os/sqlite/database.hpp"
#include "queue/job.hpp"

namespace berth {

/// An attempt that is under way: what a later runner needs to follow it.
struct OpenAttempt {
  JobId job = 0;
  std::string boot;
  ProcessId keeper;
  Token token = 0;
  bool has_whole_device = false;
  Time time_limit_ends = kNever;
  Duration kill_grace{};
  std::uint32_t record_slot = 0;
  bool is_cancelled = false;
  /// Zero if the first release started it.
  Time started;
  /// Its log, if that is not in the queue's folder.
  std::string output;
};

/// Every stored attempt: those that are under way, and how the others ended.
class Attempts {
 public:
  explicit Attempts(Database& database) : database_(database) {}

  [[nodiscard]] std::vector<OpenAttempt> under_way();
  void save(const OpenAttempt& attempt);
  void erase(JobId job);
  /// Keeps the end that `job` describes, which its next attempt will overwrite there.
  void keep_end_of(const Job& job);
  /// Those of the job's attempts that its own fields do not describe.
  [[nodiscard]] std::vector<EndedAttempt> earlier_than(const Job& job);

 private:
  Database& database_;
};

}  // namespace berth
