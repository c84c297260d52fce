#pragma once

#include <optional>
#include <string>

#include "protocol/status.hpp"

namespace berth {

// The status in words. `berth status`, `berth top` and the web page share it, so that they agree.

/// How much attention something needs.
enum class Tone : std::uint8_t { plain, caution, alarm };
constexpr auto names_of(Tone /*tone*/) { return names("plain", "caution", "alarm"); }

struct Phrase {
  /// Empty if there is nothing to say.
  std::string text;
  Tone tone = Tone::plain;
};

struct DeviceView {
  /// "GPU 0", or "pool host".
  std::string label;
  /// These three are empty for a device that is as it should be.
  Phrase state;
  Phrase pressure;
  Phrase compute_mode;
  /// "load 85%", or empty where that is not known.
  std::string load;
};
[[nodiscard]] DeviceView view_of(const DeviceStatus& device);
/// Why less is available than is free, like "14G is kept for train.py (L7) of root, which wants 20G"; or
/// nothing.
[[nodiscard]] std::string what_keeps_the_rest(const DeviceStatus& device, const Status& status);
/// "0,1", or a pool's name.
[[nodiscard]] std::string short_names(const std::vector<std::string>& ids, const Status& status);

struct LeaseView {
  /// "0,1", or a pool's name.
  std::string devices;
  /// Its state, and all that is special about it.
  Phrase state;
  /// It is over its size on a device, as opposed to over its host memory.
  bool uses_too_much = false;
};
[[nodiscard]] LeaseView view_of(const LeaseStatus& lease, const Status& status);

struct BookingView {
  std::string devices;
  /// "8G", "whole" or "maintenance".
  std::string size;
  std::string starts;
  std::string ends;
  /// All of it in one sentence.
  std::string line;
};
[[nodiscard]] BookingView view_of(const BookingStatus& booking, const Status& status);

/// Its state, and all that is special about it: "busy, 2 requests, making way".
[[nodiscard]] Phrase state_of(const ServerStatus& server);

/// "2 x 8G + 16G RAM"
[[nodiscard]] std::string size_wanted(const WaiterStatus& waiter);
/// Rounded down, so that a request for what is shown fits.
[[nodiscard]] std::string available_or_unknown(std::optional<Bytes> bytes);
[[nodiscard]] std::string bytes_or_unknown(std::optional<Bytes> bytes);
[[nodiscard]] std::string cpus_if_known(std::optional<double> cpus);
[[nodiscard]] std::string percent_or_unknown(std::optional<std::uint32_t> percent);
/// "failed, exit status 3", or "failed, out of memory: " and the size to ask for.
[[nodiscard]] Phrase outcome_of(const EndedLease& lease);
[[nodiscard]] std::string whole_seconds(Duration duration);
/// For an estimate, like `~2h5m`.
[[nodiscard]] std::string roughly(Duration duration);
[[nodiscard]] std::string why_it_waits(const WaiterStatus& waiter);

}  // namespace berth
