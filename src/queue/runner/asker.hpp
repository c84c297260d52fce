#pragma once

#include <functional>
#include <map>

#include "client/broker_session.hpp"
#include "keeper/foreign_servers.hpp"
#include "os/log.hpp"
#include "queue/queue_paths.hpp"
#include "queue/runner/job_sizer.hpp"
#include "queue/runner/suspect_cards.hpp"
#include "queue/runner/window.hpp"
#include "queue/store/job_store.hpp"

namespace berth {

/// A lease that the broker has granted to the runner, for one of its jobs.
struct JobGrant {
  JobId job = 0;
  Granted granted;
  Paths broker;
  pid_t broker_pid = 0;
  ChosenSize asked;
};

/// The runner as a client of the broker. It asks for the jobs that its Window chooses; the rest stay in the
/// store.
class Asker {
 public:
  struct Handlers {
    std::function<void(const JobGrant&)> on_granted;
    /// Its request was cancelled, or its learned size can never be granted.
    std::function<void(JobId, const Error&)> on_refused;
    /// How many jobs of this submission run.
    std::function<size_t(JobId)> running_of;
    /// How many jobs run that have no lease.
    std::function<size_t()> running_without_lease;
  };

  Asker(EventLoop& loop, JobStore& store, JobSizer& sizer, Handlers handlers);

  /// Takes what the broker has said. The handlers run only in here.
  void listen();
  /// Connects if need be, and asks for more.
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const;

  /// Some of these jobs may have been queued, or have moved to another lane.
  void note_queued(JobRange jobs);
  /// A job has ended, which may let another start that a limit has held back.
  void note_ended(const Job& job);
  /// A child of the runner has exited that was no keeper.
  void note_exit(pid_t pid, int wait_status) { foreign_servers_.note_exit(pid, wait_status); }
  /// These jobs have changed.
  void withdraw(const JobRanges& jobs);
  /// From now on it asks for other devices than these. Returns whether that is a change.
  bool avoid(AvoidedCards devices);

  /// Gives back a lease whose job will not start on it.
  void give_back(Token token) { session_.tell(Withdraw{token}); }
  /// Tells the broker whose keeper this process is, where it cannot see that by its mark.
  void vouch_for(LeaseId lease, pid_t keeper) { session_.tell(Started{lease, keeper, 0}); }
  /// Hangs up, which withdraws every request and gives back every lease that no keeper has taken.
  void hang_up_until(Time time);
  /// Also forgets every lane, for when the store has been rolled back.
  void start_afresh_at(Time time);
  /// A broker that was stopped on purpose may be started again.
  void allow_broker_start() { session_.allow_start(); }

  [[nodiscard]] bool has_asked() const { return !requests_.empty(); }
  [[nodiscard]] bool has_work() const { return has_queued_jobs_; }
  /// Why the broker cannot be asked, or what it keeps refusing; else empty.
  [[nodiscard]] std::string problem() const;
  /// Fills in the reason of a queued job.
  void explain(Job& job, const JobLane& lane) const;

 private:
  /// One that the broker has yet to answer.
  struct OpenRequest {
    JobId job = 0;
    JobId submission = 0;
    JobLane lane;
    JobSizer::Question sized_by;
    ChosenSize size;
    /// Its submission limits how many run at once.
    bool is_limited = false;
  };

  struct SweepFacts {
    JobRange jobs;
    GroupKey group = 0;
  };

  [[nodiscard]] Window make_window();
  [[nodiscard]] const SweepFacts& sweep_of(JobId job);
  void on_message(BrokerMessage message);
  void on_refusal(const Refused& refusal);
  Window::Asked ask_for(JobId id);
  [[nodiscard]] Acquire request_for(const StoredJob& stored, const Submission& submission,
                                    const ChosenSize& size);
  [[nodiscard]] bool is_held_back(const StoredJob& stored, const Submission& submission);
  void hand_over(Granted granted);
  OpenRequest close_request(Token token);
  void withdraw_if(const std::function<bool(const OpenRequest&)>& is_meant);
  [[nodiscard]] bool lacks_broker() const;

  JobStore& store_;
  JobSizer& sizer_;
  Handlers handlers_;
  BrokerSession session_{client_paths()};
  pid_t broker_pid_ = 0;
  bool has_mail_ = false;
  bool has_queued_jobs_ = false;
  std::optional<SweepFacts> last_sweep_;
  Window window_ = make_window();
  std::map<Token, OpenRequest> requests_;
  std::optional<JobLane> refused_lane_;
  AvoidedCards avoided_;
  std::uint32_t queue_id_ = queue_paths().id();
  /// The shapes of the submissions that may not start yet, by the time at which they may.
  std::set<std::pair<std::int64_t, std::uint64_t>> not_yet_;
  /// The shapes of the lanes that wait for a job to end, by their submission, or by zero for those that need
  /// no GPU.
  std::map<JobId, std::set<std::uint64_t>> at_limit_;
  /// For jobs that need no lease. They are handed over by listen(), like the broker's grants.
  std::deque<Granted> own_grants_;
  bool has_asked_for_learned_sizes_ = false;
  ForeignServers foreign_servers_{log_line};
  Time foreign_servers_due_ = kNever;
};

}  // namespace berth
