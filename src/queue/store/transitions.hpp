#pragma once

#include <functional>

#include "os/process.hpp"
#include "queue/store/job_table.hpp"
#include "queue/store/queue_clock.hpp"

namespace berth {

/// Jobs with consecutive numbers have gone from one state to another.
struct JobEvent {
  JobRange jobs;
  /// Empty for new jobs.
  std::optional<JobState> from;
  JobState to = JobState::queued;

  /// Brings a tally of the `counted` jobs up to date.
  void count_in(Tally& tally, JobRange counted) const;
};

/// The only code that adds, changes or removes stored jobs. It keeps an event for each change of state, until
/// that is committed.
class Transitions {
 public:
  /// Which of the jobs in a range a change is for.
  struct Selection {
    JobRange jobs;
    JobStates states = kAnyState;
    /// Jobs in Slurm are normally changed only by news from there.
    bool includes_slurm = false;
  };

  Transitions(Database& database, JobTable& table, const QueueClock& clock)
      : database_(database), table_(table), clock_(clock) {}

  /// Makes the submission's jobs. With dependencies, or for Slurm, they are blocked.
  void create(JobRange jobs, const Submit& submit);
  /// Writes what has become of one job.
  void save(const StoredJob& stored);

  // Each of these returns how many jobs it changed.
  std::uint64_t move(const Selection& selection, JobState to);
  std::uint64_t end(const Selection& selection, JobState to, Reason reason, const std::string& detail);
  /// They become blocked, and are as if they had just been submitted.
  std::uint64_t begin_again(const Selection& selection);
  std::uint64_t change_request(const Selection& selection, const ActOnJobs& act);
  /// For jobs of one submission. `amended` gives the amendment that is to follow the one that a job has.
  std::uint64_t amend(const Selection& selection, const std::function<std::uint64_t(std::uint64_t)>& amended);
  /// Moves jobs out of the lanes that they share with others, as they no longer ask for the same. Jobs that
  /// get the same `salt` stay together.
  void reshape(const Selection& selection, std::uint64_t salt);
  /// Also removes their attempts.
  std::uint64_t remove(const Selection& selection, std::int64_t ended_before_ms);

  /// The events since the last call.
  [[nodiscard]] std::vector<JobEvent> take_events() { return std::exchange(events_, {}); }
  [[nodiscard]] const std::vector<JobEvent>& uncommitted_events() const { return events_; }
  [[nodiscard]] bool has_queued_jobs() const;

 private:
  /// The one function that changes a stored state. `also` makes the other changes to each run of jobs.
  std::uint64_t transit(const Selection& selection, JobState to,
                        const std::function<void(JobRange)>& also = {});
  void record(const JobEvent& event);
  [[nodiscard]] std::int64_t note_arrival();

  Database& database_;
  JobTable& table_;
  const QueueClock& clock_;
  std::string boot_ = boot_id();
  std::vector<JobEvent> events_;
};

}  // namespace berth
