#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <tl/expected.hpp>

#include "berth/export.hpp"

namespace berth {

/// Why something was refused. Numbers and names are stable: they appear in messages, JSON and the C API.
enum class ErrorCode {
  busy = 1,               ///< It does not fit now, and the caller would not wait.
  timed_out = 2,          ///< The wait ran out.
  queue_full = 3,         ///< Too many requests or connections.
  gpu_in_use = 4,         ///< Someone outside berth is using the GPU.
  no_healthy_device = 5,  ///< Every device that could hold it is fenced.
  never_fits = 6,         ///< No allowed device is large enough, even when empty.
  invalid = 7,            ///< A bad value, option, config or message.
  cancelled = 8,
  closed = 9,           ///< The broker was stopped.
  denied = 10,          ///< It belongs to another user.
  no_device = 11,       ///< No such device, or its driver failed.
  not_found = 12,       ///< No such lease or request.
  unavailable = 13,     ///< The broker cannot be reached or started.
  system = 14,          ///< The operating system refused something, such as a write to a full disk.
  would_deadlock = 15,  ///< Leases that grow could only wait for one another.
  preempted = 16,       ///< The job was ended to make way, and can be run again.
};

/// Where a `gpu_in_use` came from: the gate, before the work started, or the work itself.
enum class Stage : std::uint8_t { none, admission, placement };

struct Error {
  ErrorCode code = ErrorCode::system;
  /// One line with the value, the cause and the remedy.
  std::string message;
  Stage stage = Stage::none;
  /// When it is worth trying again; zero if nothing is known.
  std::chrono::milliseconds retry_after{};
};

/// A value, or why there is none.
template <typename T = void>
using Result = tl::expected<T, Error>;

[[nodiscard]] BERTH_API std::string_view to_string(ErrorCode code) noexcept;

/// True if the same request may succeed later, unchanged.
[[nodiscard]] BERTH_API bool is_temporary(ErrorCode code) noexcept;

}  // namespace berth
