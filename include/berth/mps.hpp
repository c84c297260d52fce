#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "berth/error.hpp"

namespace berth {

/// Limits for one client of NVIDIA's Multi-Process Service. berth never starts MPS.
struct MpsConfig {
  /// The most of the GPU's threads that it may use, 10 to 100.
  int share_percent = 50;
  /// For each of its processes, on each device.
  std::optional<std::uint64_t> memory_limit_bytes;
  /// Advice for the job, which one faulty neighbour can end at any time.
  std::uint32_t checkpoint_every_steps = 100;
};

/// The warnings that a usable config deserves, or why it is not usable.
[[nodiscard]] BERTH_API Result<std::vector<std::string>> check_mps_config(const MpsConfig& config);
/// The variables that apply it to a child process, on the devices with those UUIDs.
[[nodiscard]] BERTH_API std::map<std::string, std::string> mps_environment(
    const MpsConfig& config, const std::vector<std::string>& uuids);
/// To be shown whenever MPS is used: it gives no isolation from faults.
[[nodiscard]] BERTH_API std::string mps_notice(const MpsConfig& config);

/// `CUDA_MPS_PIPE_DIRECTORY`, or its default.
[[nodiscard]] BERTH_API std::string mps_pipe_directory();
/// Whether a client started now would get its limits: one that cannot reach the daemon runs without them,
/// silently, and one behind another user's busy server hangs. Each question to the daemon has two seconds.
[[nodiscard]] BERTH_API Result<> check_mps_daemon(const std::string& pipe_directory);
/// Call it before signalling these processes: a client that dies with work in flight can take the others with
/// it.
[[nodiscard]] BERTH_API Result<> terminate_mps_clients(const std::string& pipe_directory,
                                                       const std::vector<int>& pids);

}  // namespace berth
