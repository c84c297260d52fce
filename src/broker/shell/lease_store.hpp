#pragma once

#include <functional>

#include "broker/store.hpp"
#include "os/sqlite/database.hpp"

namespace berth {

/// Leases in SQLite. A commit survives `kill -9`; it is not synced, since no lease outlives a boot.
class LeaseStore final : public Store {
 public:
  /// A store of a newer format is refused, untouched.
  [[nodiscard]] static Result<LeaseStore> open(const std::string& path, const std::string& boot_id,
                                               StoredState& contents);

  [[nodiscard]] Result<> save_health(const std::string& device, const StoredHealth& stored) override;
  [[nodiscard]] Result<> save_booking(const BookingRecord& booking) override;
  [[nodiscard]] Result<> erase_booking(LeaseId id) override;
  [[nodiscard]] Result<> save_gate(const GateSwitch& gate) override;

  /// For a file that has been removed: the next broker then finds all that this one had stored.
  [[nodiscard]] Result<> write_again() {
    return write([](Database& database) { database.write_again(); });
  }
  [[nodiscard]] Result<> note_recovered() override;
  /// Folds the log into the file, and lets go of it.
  void close() { database_.reset(); }

  [[nodiscard]] Result<> commit(std::span<const LeaseRecord* const> saved, std::span<const LeaseId> erased,
                                LeaseId next_id) override;

 private:
  LeaseStore() = default;

  /// Returns false if the store is of a newer format.
  [[nodiscard]] bool load(const std::string& path, const std::string& boot_id, StoredState& contents);
  void read_leases(StoredState& contents);
  void read_health(StoredState& contents);
  void read_bookings_and_gate(StoredState& contents);
  /// Commits all that `changes` does, or none of it.
  [[nodiscard]] Result<> write(const std::function<void(Database&)>& changes);
  [[nodiscard]] Result<> write_and_sync(const std::function<void(Database&)>& changes);

  std::optional<Database> database_;
};

}  // namespace berth
