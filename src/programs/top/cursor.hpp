#pragma once

#include "protocol/status.hpp"

namespace berth {

/// The selected row, counting through the leases and then the waiters. It stays with its lease or request as
/// rows come and go, also when a request becomes a lease.
class Cursor {
 public:
  void follow(const Status& status, Time now);
  void move_by(std::ptrdiff_t rows, const Status& status);
  /// From the leases to the first waiter, and back.
  void switch_table(const Status& status);

  [[nodiscard]] size_t row() const { return row_; }
  [[nodiscard]] bool is_on_a_row() const { return !missing_since_; }
  /// Both are null while the selected job is missing from the lists.
  [[nodiscard]] const LeaseStatus* lease(const Status& status) const;
  [[nodiscard]] const WaiterStatus* waiter(const Status& status) const;

 private:
  void settle(size_t row, const Status& status);

  size_t row_ = 0;
  /// Zero while there are no rows.
  LeaseId id_ = 0;
  /// A submitted job that is changed comes back under another id.
  std::optional<std::uint64_t> job_;
  Uid uid_ = 0;
  bool was_waiting_ = false;
  /// Between the two ids, such a job is in neither list.
  std::optional<Time> missing_since_;
};

}  // namespace berth
