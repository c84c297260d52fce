#pragma once

#include "broker/leases/lease_table.hpp"
#include "broker/waiting/waiting_room.hpp"

namespace berth {

/// What the users' runners have said of the jobs in their queues, most of which the broker has not been asked
/// for. It serves only the views and the waiters' places.
class SubmittedWork {
 public:
  SubmittedWork(LeaseTable& leases, const WaitingRoom& room) : leases_(leases), room_(room) {}

  void note(const Client& runner, QueueReport report);
  void on_client_closed(ClientId client);

  /// For each queue whose runner lives: how many more jobs are ready than the broker has been asked for.
  [[nodiscard]] std::map<QueueKey, std::uint64_t> unasked() const;
  [[nodiscard]] std::vector<UserBacklog> backlog_by_user() const;
  /// The jobs that the broker has not been asked for are all of one sweep, which nothing else holds back.
  /// They then follow the last of that sweep that it has been asked for.
  [[nodiscard]] bool has_plain_backlog() const;
  [[nodiscard]] std::vector<QueuedWork> rows(size_t limit) const;
  [[nodiscard]] std::vector<QueuedWork> ended_rows() const;
  /// How long the finished jobs of this job's sweep took, or kForever if that is not known.
  [[nodiscard]] Duration typical_run(Uid uid, const HolderTraits& job) const;
  /// For one of the queues of unasked().
  [[nodiscard]] bool has_only_other_groups(QueueKey queue, const HolderTraits& asker) const;

 private:
  struct Queue {
    /// Zero once its runner has gone.
    ClientId runner = 0;
    QueueReport report;
  };

  [[nodiscard]] std::uint64_t running_of(const QueuedWork& work) const;

  LeaseTable& leases_;
  const WaitingRoom& room_;
  std::map<QueueKey, Queue> queues_;
  /// This outlasts the runners, which end when they have no work.
  std::map<QueueKey, std::vector<QueuedWork>> ended_;
};

}  // namespace berth
