#pragma once

#include "broker/waiting/waiting_room.hpp"

namespace berth {

/// What the users' runners have said of the jobs in their queues, most of which the broker has not been asked
/// for. It serves only the views and the waiters' places.
class SubmittedWork {
 public:
  SubmittedWork(LeaseTable& leases, const WaitingRoom& room) : leases_(leases), room_(room) {}

  void note(const Client& runner, Backlog backlog);
  void note(const Client& runner, QueueReport report);
  void on_client_closed(ClientId client);

  [[nodiscard]] const std::map<ClientId, std::pair<Uid, Backlog>>& backlogs() const { return backlogs_; }
  [[nodiscard]] std::vector<UserBacklog> backlog_by_user() const;
  [[nodiscard]] std::vector<QueuedWork> rows(size_t limit) const;
  /// How long the finished jobs of this job's sweep took, or kForever if that is not known.
  [[nodiscard]] Duration typical_run(Uid uid, const HolderTraits& job) const;

 private:
  struct Queue {
    /// Zero once its runner has gone.
    ClientId runner = 0;
    QueueReport report;
  };

  [[nodiscard]] std::uint64_t running_of(const QueuedWork& work) const;

  LeaseTable& leases_;
  const WaitingRoom& room_;
  std::map<ClientId, std::pair<Uid, Backlog>> backlogs_;
  /// By user and queue.
  std::map<std::pair<Uid, std::uint32_t>, Queue> queues_;
};

}  // namespace berth
