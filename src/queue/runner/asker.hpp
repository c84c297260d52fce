#pragma once

#include <set>

#include "client/broker_link.hpp"
#include "job/learned_peaks.hpp"
#include "os/event_loop.hpp"
#include "queue/runner/sizer.hpp"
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

/// The runner as a client of the broker. It asks for the first few jobs of each lane; the rest stay rows.
class Asker {
 public:
  struct Handlers {
    std::function<void(const JobGrant&)> on_granted;
    /// Its request was cancelled, or its learned size can never be granted.
    std::function<void(JobId, const Error&)> on_refused;
    /// How many jobs of this submission run.
    std::function<size_t(JobId)> running_of;
  };

  Asker(EventLoop& loop, JobStore& store, const LearnedPeaks& peaks, Handlers handlers)
      : loop_(loop), store_(store), peaks_(peaks), handlers_(std::move(handlers)) {}

  /// Takes what the broker has said. The handlers run only in here.
  void listen();
  /// Connects if need be, and asks for more.
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const;

  /// The job has been queued.
  void note_queued(const StoredJob& stored);
  /// Any jobs may have been.
  void reload_lanes();
  /// A job of this shape has ended, so another may start.
  void note_ended(std::uint64_t shape);
  /// These jobs have changed.
  void withdraw(const JobRanges& jobs);
  /// Their size is no longer the learned one.
  void withdraw_sized_by(CommandKey command);
  /// From now on it asks for other devices than these, by id, where a job can run on others. Returns whether
  /// that is a change.
  bool avoid(std::vector<std::string> devices);
  /// Gives back a lease whose job will not start on it.
  void give_back(Token token);
  /// Tells the broker whose keeper this process is, where it cannot see that by its mark.
  void vouch_for(LeaseId lease, pid_t keeper);
  /// Hangs up, which withdraws every request and gives back every lease that no keeper has taken.
  void hang_up_until(Time time);
  /// A broker that was stopped on purpose may be started again.
  void allow_broker_start() { may_start_broker_ = true; }

  [[nodiscard]] bool has_asked() const { return !asks_.empty(); }
  [[nodiscard]] bool has_work() const { return !lanes_.empty(); }
  /// Why the broker cannot be asked, or what it keeps refusing; else empty.
  [[nodiscard]] std::string problem() const;
  /// Fills in the reason of a queued job.
  void explain(Job& job, const JobLane& lane) const;

 private:
  struct Ask {
    JobId job = 0;
    JobId submission = 0;
    JobLane lane;
    std::optional<CommandKey> sized_by;
    ChosenSize size;
    /// Its submission limits how many run at once.
    bool is_limited = false;
  };
  struct LaneState {
    /// No job before this has yet to be asked for.
    JobId next = 0;
    size_t asked = 0;
    bool may_have_more = true;
    /// Its submission has as many running or asked for as may run at once.
    bool is_at_limit = false;
    Time resumes = kLongAgo;
    /// The broker's last word on any of its jobs.
    std::string reason;
    std::string detail;
  };
  using Asks = std::map<Token, Ask>;

  void connect(Time now);
  void on_message(BrokerMessage message, Time now);
  void on_refusal(Asks::iterator ask, const Error& error, Time now);
  void fill_lanes(Time now);
  void fill(const JobLane& lane, LaneState& state);
  void ask_for(const StoredJob& stored, const Submission& submission);
  Ask forget(Asks::iterator ask);
  void withdraw_if(const std::function<bool(const Ask&)>& is_meant);
  void report_backlog();
  [[nodiscard]] size_t asked_of(JobId submission) const;

  EventLoop& loop_;
  JobStore& store_;
  const LearnedPeaks& peaks_;
  Handlers handlers_;

  Paths broker_;
  pid_t broker_pid_ = 0;
  std::optional<BrokerLink> link_;
  std::optional<EventLoop::Watch> watch_;
  bool has_mail_ = false;
  bool may_start_broker_ = true;
  Time next_attempt_ = kLongAgo;
  Duration pause_{};
  std::string problem_;

  std::map<JobLane, LaneState> lanes_;
  std::optional<JobLane> refused_lane_;
  std::vector<std::string> avoided_;
  Asks asks_;
  std::set<JobId> asked_jobs_;
  Time next_fill_ = kNever;
  Time backlog_due_ = kNever;
};

}  // namespace berth
