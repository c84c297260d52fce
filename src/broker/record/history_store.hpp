#pragma once

#include "broker/record/usage_adder.hpp"
#include "os/sqlite/database.hpp"

namespace berth {

/// A year of ended leases and a day of each device, in SQLite. Its calls can be slow, and throw StoreFailure.
class HistoryStore {
 public:
  explicit HistoryStore(std::string state_folder) : folder_(std::move(state_folder)) {}

  /// Also forgets some of what has grown too old.
  void add(const std::vector<EndedLease>& leases, const DayReply& day);
  [[nodiscard]] std::vector<EndedLease> list(const GetHistory& wanted);
  void add_up(UsageAdder& adder);
  [[nodiscard]] DayReply day_since(std::int64_t time_ms);

  /// After a failure. The next call opens the file again, or a new one if this one was damaged.
  void recover_from(const StoreFailure& failure);
  void close() { database_.reset(); }

 private:
  [[nodiscard]] std::string path() const { return folder_ + "/history.db"; }
  Database& opened();
  void take_over_released_files();
  void insert(const EndedLease& lease);
  void forget_oldest(size_t at_most, std::int64_t now_ms);

  std::string folder_;
  std::optional<Database> database_;
};

}  // namespace berth
