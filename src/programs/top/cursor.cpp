#include "programs/top/cursor.hpp"

#include <algorithm>

namespace berth {
namespace {

// A runner asks again for a changed job within milliseconds, unless its disk is slow.
constexpr Duration kWaitForChangedJob = std::chrono::seconds(5);

}  // namespace

void Cursor::follow(const Status& status, Time now) {
  const auto is_mine = [&](const auto& row) {
    return row.id == id_ || (job_ && row.job == job_ && row.uid == uid_);
  };
  const auto lease = std::ranges::find_if(status.leases, is_mine);
  if (lease != status.leases.end()) return settle(static_cast<size_t>(lease - status.leases.begin()), status);
  const auto waiter = std::ranges::find_if(status.waiting, is_mine);
  if (waiter != status.waiting.end())
    return settle(status.leases.size() + static_cast<size_t>(waiter - status.waiting.begin()), status);
  if (!job_ || !was_waiting_ || now - missing_since_.value_or(now) >= kWaitForChangedJob)
    return settle(row_, status);
  missing_since_ = missing_since_.value_or(now);
}

void Cursor::move_by(std::ptrdiff_t rows, const Status& status) {
  settle(rows < 0 ? less(row_, static_cast<size_t>(-rows)) : row_ + static_cast<size_t>(rows), status);
}

void Cursor::switch_table(const Status& status) {
  settle(row_ < status.leases.size() && !status.waiting.empty() ? status.leases.size() : 0, status);
}

const LeaseStatus* Cursor::lease(const Status& status) const {
  return is_on_a_row() && row_ < status.leases.size() ? &status.leases[row_] : nullptr;
}

const WaiterStatus* Cursor::waiter(const Status& status) const {
  const size_t place = row_ - status.leases.size();
  return is_on_a_row() && row_ >= status.leases.size() && place < status.waiting.size()
             ? &status.waiting[place]
             : nullptr;
}

void Cursor::settle(size_t row, const Status& status) {
  row_ = std::min<size_t>(row, less(status.leases.size() + status.waiting.size(), 1));
  missing_since_.reset();
  was_waiting_ = row_ >= status.leases.size();
  const auto remember = [&](const auto& selected) {
    id_ = selected.id;
    job_ = selected.job;
    uid_ = selected.uid;
  };
  if (const LeaseStatus* selected = lease(status)) return remember(*selected);
  const WaiterStatus* selected = waiter(status);
  remember(selected != nullptr ? *selected : WaiterStatus{});
}

}  // namespace berth
