#pragma once

#include <map>
#include <memory>
#include <span>

#include "berth/health.hpp"
#include "protocol/lease_record.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace berth {

struct StoredHealth {
  DeviceHealth health;
  /// The host has been restarted since the device was fenced, which may have cured it.
  bool fence_predates_boot = false;
};

/// Leases in SQLite. A commit survives `kill -9`; it is not synced, since no lease outlives a boot.
class LeaseStore {
 public:
  struct Contents {
    /// Those of this boot.
    std::vector<LeaseRecord> leases;
    LeaseId next_id = 1;
    /// The devices that are fenced or drained, by id. These do outlive a boot.
    std::map<std::string, StoredHealth> health;
    /// If the store was damaged: where it was moved to. It is then empty, but leases may be held.
    std::optional<std::string> set_aside;
  };

  /// A store of a newer format is refused, untouched.
  [[nodiscard]] static Result<LeaseStore> open(const std::string& path, const std::string& boot_id,
                                               Contents& contents);

  [[nodiscard]] Result<> save_health(const std::string& device, const StoredHealth& stored);

  /// Folds the log into the file, and lets go of it.
  void close() { *this = LeaseStore(path_); }

  /// All or nothing. `next_id` is stored unless it is zero.
  [[nodiscard]] Result<> commit(std::span<const LeaseRecord* const> saved, std::span<const LeaseId> erased,
                                LeaseId next_id);

 private:
  struct Close {
    void operator()(sqlite3* database) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  using Statement = std::unique_ptr<sqlite3_stmt, Close>;

  explicit LeaseStore(std::string path) : path_(std::move(path)) {}
  // These return SQLite's code.
  int load(const std::string& boot_id, Contents& contents);
  int read_leases(Contents& contents);
  int read_health(Contents& contents);
  int prepare(const char* sql, Statement& statement);
  int read_value(const char* sql, std::string& value);
  int execute(const std::string& sql);
  [[nodiscard]] Failure failure(int code) const;

  std::string path_;
  std::unique_ptr<sqlite3, Close> database_;
  Statement begin_;
  Statement commit_;
  Statement save_;
  Statement erase_;
  Statement save_next_id_;
};

}  // namespace berth
