#pragma once

#include <functional>

#include "programs/probe/options.hpp"

namespace berth {

/// Windows' notification states, which every probe speaks.
constexpr int kQunsFullScreen = 2;
constexpr int kQunsNormal = 5;

struct ProbeSample {
  int quns = kQunsNormal;
  Bytes free = 0;
  double load_percent = 0;
  /// What the probe cannot see, for the user. Empty if all is well.
  std::string note;
};

/// Prints samples until nobody reads them, and returns the exit status. `pause` is false if stdout closed
/// before that time came.
[[nodiscard]] int report_samples(const ProbeOptions& options,
                                 const std::function<Result<ProbeSample>()>& take_sample,
                                 const std::function<bool(Time)>& pause);

/// Prints the help, the version or the refusal that `options` comes to, if any, and returns the exit status.
[[nodiscard]] std::optional<int> report_usage(const Result<ProbeOptions>& options);

}  // namespace berth
