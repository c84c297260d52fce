#include "programs/berth/mps_options.hpp"

#include "keeper/outcome.hpp"
#include "ui/console.hpp"

namespace berth {

MpsOptions::MpsOptions(Options& options) {
  options.flag("experimental-mps", "run as a client of an MPS daemon, capped at its lease", enabled_);
  options.option("gpu-share", "N", "under MPS, the percentage of the GPU's threads (default: 50)",
                 [this](std::string_view text) {
                   tuned_ = true;
                   return parse_whole_number(text, 1, 100).map([&](auto percent) {
                     config_.share_percent = static_cast<int>(percent);
                   });
                 });
  options.option("checkpoint-every", "N", "under MPS, the steps between checkpoints (default: 100)",
                 [this](std::string_view text) {
                   tuned_ = true;
                   return parse_whole_number(text, 1, 1'000'000'000).map([&](auto steps) {
                     config_.checkpoint_every_steps = static_cast<std::uint32_t>(steps);
                   });
                 });
}

Result<> MpsOptions::prepare(Acquire& request) {
  if (!enabled_ && tuned_)
    return fail(ErrorCode::invalid,
                "--gpu-share and --checkpoint-every work only under MPS; add --experimental-mps");
  if (!enabled_) return {};
  // A share's bytes are not known until it is granted.
  config_.memory_limit_bytes =
      request.terms.size.unit == Size::Unit::bytes ? request.terms.size.amount : kGiB;
  const auto warnings = check_mps_config(config_);
  if (!warnings) return fail(warnings.error());
  request.extras.mps_pipe_directory = mps_pipe_directory();
  request.require.emplace_back("vendor=nvidia");
  if (auto answers = check_mps_daemon(mps_pipe_directory()); !answers) return answers;
  for (const std::string& warning : *warnings) say("warning: " + warning);
  return {};
}

Result<Variables> MpsOptions::apply(const LeaseRecord& lease) {
  Variables variables;
  if (!enabled_) return variables;
  if (auto answers = check_mps_daemon(mps_pipe_directory()); !answers)
    return fail(std::move(answers.error()));
  std::vector<std::string> uuids;
  for (const GrantedDevice& device : lease.devices) uuids.push_back(device.id);
  config_.memory_limit_bytes = bytes_on_each(lease);
  say(mps_notice(config_));
  for (auto& [name, value] : mps_environment(config_, uuids)) variables.push_back({name, std::move(value)});
  return variables;
}

}  // namespace berth
