#pragma once

#include "guards/names.hpp"
#include "protocol/lease_record.hpp"

namespace berth {

/// What `berth events --json` prints; docs/reference/events.md describes the fields.
struct Event {
  EventKind kind = EventKind::unknown;
  /// For a person.
  std::string message;
  std::optional<std::string> device;
  LeaseId lease = 0;
  std::optional<std::string> name;
  std::optional<Uid> uid;
  /// Pressure levels, or the gate's `open` and `closed`.
  std::optional<std::string> from;
  std::optional<std::string> to;
  std::optional<double> fraction;
  std::optional<Bytes> used_bytes;
  std::optional<Bytes> budget_bytes;
  /// Since 1970.
  std::int64_t time_ms = 0;
};

}  // namespace berth
