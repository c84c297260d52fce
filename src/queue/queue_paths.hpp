#pragma once

#include <algorithm>

#include "os/file.hpp"
#include "queue/job.hpp"

namespace berth {

/// Where one user's runner keeps its things. There is one queue for each broker that the user submits to.
struct QueuePaths {
  std::string runtime_folder;
  std::string socket;
  /// Private, with all that is in it.
  std::string folder;
  /// Neither BERTH_HOME nor BERTH_SOCKET chose it, so it is the one that the user unit serves.
  bool is_default = false;

  /// Tells this queue from the user's other queues on the same broker. It is never zero.
  [[nodiscard]] std::uint32_t id() const;
  [[nodiscard]] std::string lock() const { return socket + ".lock"; }
  [[nodiscard]] std::string store() const { return folder + "/jobs.db"; }
  [[nodiscard]] std::string runner_log() const { return folder + "/runner.log"; }
  [[nodiscard]] std::string logs_folder() const { return folder + "/logs"; }
  [[nodiscard]] std::string log_of(JobId job) const { return formatted("{}/{}.log", logs_folder(), job); }
  [[nodiscard]] std::string snapshots_folder() const { return folder + "/snapshots"; }
  /// These two are for `berth serve`.
  [[nodiscard]] std::string servers_folder() const { return folder + "/servers"; }
  [[nodiscard]] std::string log_of_server(std::string name) const {
    std::ranges::replace(name, '/', '%');
    return formatted("{}/{}.log", servers_folder(), name);
  }
  [[nodiscard]] std::string attempts_folder() const { return folder + "/running"; }
  /// These files are reused: making and removing one for each job would cost as much as a short job.
  [[nodiscard]] std::string record_in(std::uint32_t slot) const {
    return formatted("{}/{}", attempts_folder(), slot);
  }
  /// BERTH_RESULT.
  [[nodiscard]] std::string result_of(JobId job) const {
    return formatted("{}/job-{}.json", attempts_folder(), job);
  }
};

[[nodiscard]] QueuePaths queue_paths();
/// Held by the running runner. Empty if one has it.
[[nodiscard]] Result<Fd> take_runner_lock(const QueuePaths& paths);

}  // namespace berth
