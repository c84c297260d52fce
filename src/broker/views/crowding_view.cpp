#include "broker/views/crowding_view.hpp"

#include "base/format.hpp"

namespace berth {

// The runner passes these on only when the reason changes, so they give no figure that soon goes out of date.
std::string describe(const Crowding& crowding, const std::string& device) {
  switch (crowding.reason) {
    case WaitReason::load:
      return formatted(
          "{} is busy, and a job like this ({}%) would take its load over max_load, {}%; --pack starts it "
          "anyway",
          device, crowding.wanted, crowding.limit);
    case WaitReason::cpus:
      return formatted("other jobs keep the cores busy, and it wants {:.1f} of the {}",
                       static_cast<double>(crowding.wanted) / 100, crowding.limit / 100);
    case WaitReason::ram:
      return crowding.wanted == 0
                 ? "host memory is short"
                 : formatted("host memory is short: it needs {}", format_bytes(crowding.wanted));
    default: return "the jobs before it have yet to show what they use; --pack starts all that fit";
  }
}

}  // namespace berth
