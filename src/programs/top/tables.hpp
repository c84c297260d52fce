#pragma once

#include "programs/top/line.hpp"
#include "protocol/status.hpp"

namespace berth {

/// The rows of a list that are on the screen.
struct RowWindow {
  size_t first = 0;
  size_t rows = 0;
  std::optional<size_t> selected;

  /// Scrolls no further than it must to show the selected one of `count`.
  void scroll(size_t count);
};

/// Each is a heading, then the window's rows.
[[nodiscard]] Lines lease_rows(const Status& status, const RowWindow& window, const Surface& surface);
[[nodiscard]] Lines waiter_rows(const Status& status, const RowWindow& window, const Surface& surface);

/// In full, for the selected row.
[[nodiscard]] std::string details_of(const LeaseStatus& lease);
[[nodiscard]] std::string details_of(const WaiterStatus& waiter);

}  // namespace berth
