#include "berth/mps.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace berth {

Result<std::vector<std::string>> check_mps_config(const MpsConfig& config) {
  constexpr int kLeastShare = 10;
  constexpr int kSmallShare = 30;
  if (config.share_percent < kLeastShare || config.share_percent > 100) {
    return fail(ErrorCode::invalid, "a GPU share of {}% is {}; use {} to 100", config.share_percent,
                config.share_percent > 100 ? "more than there is" : "too small to make progress",
                kLeastShare);
  }
  if (config.memory_limit_bytes.value_or(kMiB) < kMiB) {
    return fail(ErrorCode::invalid,
                "a memory limit of {} is under the 1M that MPS counts in; give a larger one",
                format_bytes(*config.memory_limit_bytes));
  }
  if (config.checkpoint_every_steps == 0)
    return fail(ErrorCode::invalid, "a checkpoint interval of 0 steps means nothing; give 1 or more");
  std::vector<std::string> warnings;
  if (config.share_percent < kSmallShare) {
    warnings.push_back(formatted("a GPU share of {}% is below {}%, so expect the job to be very slow",
                                 config.share_percent, kSmallShare));
  }
  if (!config.memory_limit_bytes)
    warnings.emplace_back("there is no memory limit, so this client can take the others' memory; set one");
  return warnings;
}

std::map<std::string, std::string> mps_environment(const MpsConfig& config,
                                                   const std::vector<std::string>& uuids) {
  std::map<std::string, std::string> variables{
      {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", std::to_string(config.share_percent)},
      {"BERTH_CHECKPOINT_EVERY_STEPS", std::to_string(config.checkpoint_every_steps)}};
  if (!config.memory_limit_bytes || uuids.empty()) return variables;
  std::vector<std::string> limits;
  limits.reserve(uuids.size());
  for (const std::string& uuid : uuids)
    limits.push_back(formatted("{}={}M", uuid, *config.memory_limit_bytes / kMiB));
  variables["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = join(limits, ",");
  return variables;
}

std::string mps_notice(const MpsConfig& config) {
  return formatted(
      "MPS is experimental: one client's fault can end all clients on the GPU. Share {}%, memory limit {}; "
      "checkpoint every {} steps",
      config.share_percent,
      config.memory_limit_bytes ? format_bytes(*config.memory_limit_bytes) + " a process" : "none",
      config.checkpoint_every_steps);
}

}  // namespace berth
