#pragma once

#include "programs/top/cursor.hpp"
#include "programs/top/tables.hpp"
#include "ui/timeline.hpp"

namespace berth {

/// Words for the user, in place of the selected row's details.
struct FootLine {
  std::string text;
  Pen pen;
};

/// The main screen, and what it remembers from one status to the next.
class Overview {
 public:
  explicit Overview(Duration interval);

  void update(Result<Status> status, Time now);
  /// Exactly the surface's rows.
  [[nodiscard]] Lines render(const Surface& surface, const std::optional<FootLine>& remark, Time now);
  void show_next_devices() { ++device_page_; }

  /// The last that came.
  [[nodiscard]] const Status& status() const { return status_; }
  [[nodiscard]] bool is_live() const { return seen_ && !lost_; }
  [[nodiscard]] Cursor& cursor() { return cursor_; }

 private:
  [[nodiscard]] Lines heading(const Surface& surface, Time now) const;
  [[nodiscard]] Lines body(const Surface& surface, size_t rows, Time now);
  [[nodiscard]] Lines tables(const Surface& surface, size_t rows);
  [[nodiscard]] std::string details() const;

  Status status_;
  std::optional<Time> seen_;
  std::optional<Error> lost_;
  Timeline timeline_;
  Cursor cursor_;
  RowWindow leases_;
  RowWindow waiters_;
  size_t device_page_ = 0;
};

}  // namespace berth
