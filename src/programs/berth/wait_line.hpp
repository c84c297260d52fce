#pragma once

#include "protocol/messages.hpp"

namespace berth {

/// Tells the user of a wait, on stderr: one live line on a terminal, and else plain lines at growing
/// intervals.
class WaitLine {
 public:
  explicit WaitLine(const Acquire& request) : request_(request) {}

  /// Returns how soon it wants the next report.
  Duration show(const Waiting& waiting);
  void interject(std::string_view text);
  /// `lease` is null if the wait failed.
  void finish(const LeaseRecord* lease);

 private:
  void erase();

  const Acquire& request_;
  bool is_live_ = false;
  bool has_advised_ = false;
  std::optional<Time> arrived_;
  Time next_plain_line_ = kLongAgo;
  Duration plain_interval_ = std::chrono::seconds(30);
};

/// "GPU 0, GPU 1"
[[nodiscard]] std::string device_labels(const LeaseRecord& lease);

}  // namespace berth
