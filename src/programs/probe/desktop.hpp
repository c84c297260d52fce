#pragma once

#include "programs/probe/card.hpp"
#include "programs/probe/report.hpp"
#include "programs/probe/source.hpp"

namespace berth {

/// Makes one sample of the three signals: a full-screen window, GameMode, and load on the card.
class Desktop {
 public:
  Desktop(const DeviceSettings& settings, const std::string& device_id);

  /// Within a few seconds, whatever hangs. Fails only if the card cannot be read.
  [[nodiscard]] Result<ProbeSample> sample();

 private:
  Source<CardUse> card_;
  Source<bool> full_screen_;
  Source<bool> game_;
};

}  // namespace berth
