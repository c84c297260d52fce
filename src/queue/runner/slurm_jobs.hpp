#pragma once

#include "os/event_loop.hpp"
#include "os/process.hpp"
#include "queue/store/job_store.hpp"

namespace berth {

/// Keeps the store's Slurm jobs in step with Slurm. Each look is a child process, `berth-slurm`, so the loop
/// never waits for a controller.
class SlurmJobs {
 public:
  using Client = std::uint64_t;
  using Answer = std::function<void(Client, const SlurmSeen&)>;

  SlurmJobs(EventLoop& loop, JobStore& store, Answer answer)
      : loop_(loop), store_(store), answer_(std::move(answer)) {}

  /// Puts the news of a look that has ended into the store.
  void take_news(Time now);
  /// Answers clients and starts a look when one is due. The store must have no changes.
  void advance(Time now, bool is_watched);
  [[nodiscard]] Time next_deadline() const;

  /// Something has changed that Slurm should hear of, or someone wants to know.
  void hurry();
  void note_ended(JobRange ended);
  /// It is answered after a look that starts from now on.
  void ask(Client client, const AskSlurm& request, Time now);
  /// For when no look can be stored.
  void answer_all(const std::string& problem);

  [[nodiscard]] bool has_work() const { return has_jobs_ || child_ || hurried_to_ != kNever; }
  [[nodiscard]] const std::string& problem() const { return last_.problem; }

 private:
  struct Question {
    Client client = 0;
    std::uint64_t look = 0;
    Time deadline;
  };

  [[nodiscard]] std::vector<slurm::Brief> make_briefs();
  void add_dependency(slurm::Brief& brief, JobId submission, const Dependency& after,
                      const std::map<JobId, slurm::Brief>& all);
  void start_look(Time now);
  void read_output();
  void end_look(SlurmSeen seen, Time now);
  /// True if that changed its state.
  bool apply(const slurm::MemberNews& news);

  EventLoop& loop_;
  JobStore& store_;
  Answer answer_;

  bool has_jobs_ = false;
  /// The next look is due by then, whatever the pause.
  Time hurried_to_ = kLongAgo;
  bool is_watched_ = false;
  Duration pause_{};
  Time last_end_ = kLongAgo;
  SlurmSeen last_;
  std::uint64_t looks_started_ = 0;
  std::uint64_t looks_ended_ = 0;
  std::vector<Question> questions_;
  /// What Slurm jobs wait for outside Slurm.
  JobRanges awaited_;
  /// Why a submission's jobs are being cancelled, where that is for a dependency.
  std::map<JobId, std::string> abandoned_;

  std::optional<ProcessId> child_;
  Time child_deadline_ = kNever;
  /// Empty once the child has closed it.
  std::optional<EventLoop::Watch> pipe_;
  std::string output_;
};

}  // namespace berth
