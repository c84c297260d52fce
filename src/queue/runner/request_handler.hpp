#pragma once

#include "queue/runner/dispatcher.hpp"
#include "queue/runner/estimator.hpp"
#include "queue/runner/slurm_jobs.hpp"

namespace berth {

/// Answers the clients' questions about jobs, and carries out their changes. The store must have no changes
/// when a request comes, and has none afterwards: nobody is told what is not on the disk.
class RequestHandler {
 public:
  /// `store_problem` says why nothing can be stored just now, and is otherwise empty.
  RequestHandler(const QueuePaths& paths, JobStore& store, Dispatcher& dispatcher, SlurmJobs& slurm,
                 const std::string& store_problem)
      : paths_(paths), store_(store), dispatcher_(dispatcher), slurm_(slurm), store_problem_(store_problem) {}

  [[nodiscard]] Result<Submitted> handle(const Submit& submit);
  [[nodiscard]] Result<JobList> handle(const ListJobs& list);
  [[nodiscard]] Result<JobCount> handle(const CountJobs& count);
  [[nodiscard]] Result<JobDetails> handle(const DescribeJob& describe);
  [[nodiscard]] Result<Acted> handle(const ActOnJobs& act);
  [[nodiscard]] Result<Selected> handle(const SelectJobs& select);
  [[nodiscard]] Result<Members> handle(const DescribeMembers& describe);
  /// What keeps the runner from starting jobs; else empty.
  [[nodiscard]] std::string problem() const;

 private:
  [[nodiscard]] Result<> check_exist(const JobRanges& jobs);
  [[nodiscard]] Result<> check_exist(const std::vector<Dependency>& dependencies);
  void pass_snapshot_on(const std::string& snapshot, const JobRanges& dependants);
  void remove_snapshots(const std::vector<std::string>& unused);
  [[nodiscard]] Result<> check_maximum_holds(const ActOnJobs& act);
  [[nodiscard]] Result<> check_logs_are_still_theirs(const ActOnJobs& act);
  [[nodiscard]] std::uint64_t clean(const ActOnJobs& act, bool names_slurm_jobs);
  [[nodiscard]] JobList overview(const JobRanges& jobs);
  void explain(ListedJob& job);
  void add_own_parts(ListedJob& job, Estimator& estimator);
  [[nodiscard]] std::string log_of(const Job& job);

  const QueuePaths& paths_;
  JobStore& store_;
  Dispatcher& dispatcher_;
  SlurmJobs& slurm_;
  const std::string& store_problem_;
  bool has_warned_of_logout_ = false;
};

}  // namespace berth
