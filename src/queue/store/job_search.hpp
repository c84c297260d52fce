#pragma once

#include "queue/messages.hpp"
#include "queue/store/run_notes.hpp"
#include "queue/store/submissions.hpp"
#include "queue/store/wanted_values.hpp"

namespace berth {

/// Finds stored jobs by what they are, and not by their numbers.
class JobSearch {
 public:
  JobSearch(Database& database, Submissions& submissions) : database_(database), submissions_(submissions) {}

  /// Fails if none of the jobs has a parameter that is asked for.
  [[nodiscard]] Result<JobRanges> select(const SelectJobs& wanted);
  /// It looks at the last 10,000 failed jobs.
  [[nodiscard]] std::vector<JobGroup> group_errors(const JobRanges& jobs);
  [[nodiscard]] std::vector<MixedCode> mixed_code(const JobRanges& jobs) {
    return find_mixed_code(database_, jobs);
  }
  [[nodiscard]] std::vector<JobGroup> reruns(const JobRanges& jobs) { return find_reruns(database_, jobs); }

 private:
  void select_members(const Submission& sweep, JobRange members, const SelectJobs& wanted,
                      WantedValues& values, JobRanges& found);

  Database& database_;
  Submissions& submissions_;
};

}  // namespace berth
