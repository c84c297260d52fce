#pragma once

#include "berth/mps.hpp"
#include "os/environment.hpp"
#include "protocol/messages.hpp"
#include "ui/options.hpp"

namespace berth {

/// `--experimental-mps` and the options that go with it.
class MpsOptions {
 public:
  explicit MpsOptions(Options& options);

  [[nodiscard]] bool enabled() const { return enabled_; }
  /// Before the wait: checks the options and the daemon, and adds to the request.
  [[nodiscard]] Result<> prepare(Acquire& request);
  /// After it: checks the daemon again, says the notice, and gives the job's variables.
  [[nodiscard]] Result<Variables> apply(const LeaseRecord& lease);

 private:
  bool enabled_ = false;
  bool tuned_ = false;
  MpsConfig config_;
};

}  // namespace berth
