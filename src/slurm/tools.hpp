#pragma once

#include "base/units.hpp"
#include "os/environment.hpp"

namespace berth::slurm {

/// Slurm's own tools give up on a controller after MessageTimeout, which is 10 s unless the site changed it.
constexpr Duration kToolTimeout = std::chrono::seconds(30);

/// A Slurm job, or one task of an array, as `squeue` shows it.
struct QueueRow {
  /// For an array, the array's.
  std::string job;
  std::optional<std::uint32_t> task;
  std::string state;
  std::string node;
  std::string gres;
  std::uint32_t restarts = 0;
  int wait_status = 0;
  std::string comment;
  std::string reason;
  /// The last part of its working folder's path.
  std::string folder_name;

  /// As Slurm's tools take it: `41` or `41_7`.
  [[nodiscard]] std::string id() const;
  [[nodiscard]] bool is_pending() const { return state == "PENDING"; }
  [[nodiscard]] bool has_ended() const;
};

/// Slurm's command-line tools, as one environment finds them. An error is `unavailable` if the controller did
/// not answer, and then what was asked may or may not have been done; `invalid` if Slurm said no.
class Tools {
 public:
  explicit Tools(Environment environment, Duration timeout = kToolTimeout);

  /// Returns its stdout.
  [[nodiscard]] Result<std::string> run(const std::vector<std::string>& arguments) const;
  /// The jobs that pass these options of `squeue`, in any state, an array's tasks one by one.
  [[nodiscard]] Result<std::vector<QueueRow>> queue(const std::vector<std::string>& filter) const;
  /// Empty if Slurm does not know it, or no longer does.
  [[nodiscard]] Result<std::optional<QueueRow>> job(const std::string& id) const;
  [[nodiscard]] Result<> update_job(const std::string& id, const std::string& change) const;
  /// A value from `scontrol show config`; times are seconds since 1970.
  [[nodiscard]] Result<std::string> site_setting(std::string_view name) const;

 private:
  Environment environment_;
  Duration timeout_;
};

[[nodiscard]] std::vector<QueueRow> parse_queue(std::string_view output);
/// Whether a tool's complaint is about reaching the controller, not about what it was asked.
[[nodiscard]] bool tells_of_no_answer(std::string_view complaint);

}  // namespace berth::slurm
