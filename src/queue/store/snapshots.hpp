#pragma once

#include "os/sqlite/database.hpp"
#include "queue/job.hpp"

namespace berth {

/// Which submissions use which snapshots, so that a snapshot goes with the last of them.
class Snapshots {
 public:
  explicit Snapshots(Database& database) : database_(database) {}

  void add(JobId submission, const std::string& folder);
  /// Forgets the snapshots whose submissions have all been cleaned, and returns the names of their folders.
  [[nodiscard]] std::vector<std::string> take_unused();
  [[nodiscard]] bool is_used(const std::string& name);

 private:
  Database& database_;
};

}  // namespace berth
