#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "berth/error.hpp"
#include "berth/pressure.hpp"

namespace berth {

/// How much of each device: `"8G"`, `"50%"`, a number of bytes, or by default a whole GPU. Text that is not a
/// size is reported by the call that it is given to.
class BERTH_API Amount {
 public:
  Amount() = default;
  Amount(std::string text) : text_(std::move(text)) {}  // NOLINT(*explicit*): reserve({.vram = "8G"})
  Amount(const char* text) : text_(text) {}             // NOLINT(*explicit*)
  [[nodiscard]] static Amount bytes(std::uint64_t count) { return std::to_string(count) + 'B'; }

  /// Empty for a whole GPU.
  [[nodiscard]] const std::optional<std::string>& text() const { return text_; }

 private:
  std::optional<std::string> text_;
};

/// What `berth run`'s options say. docs/reference/commands.md describes each.
struct LeaseRequest {
  Amount vram;
  std::uint32_t gpus = 1;
  bool exclusive = false;
  std::vector<std::string> devices;
  std::vector<std::string> require;
  /// By default the program's name.
  std::string name;
  int priority = 0;
  bool service = false;
  bool ignore_gate = false;
  /// Host memory, reserved with the same lease. By default none is.
  Amount ram{};
  /// How long it will be held. berth cannot end a program's own lease, so after that it is only flagged as
  /// overdue.
  std::optional<std::chrono::nanoseconds> time_limit{};
  /// It takes turns with its user's other groups. By default it is that of BERTH_GROUP.
  std::string group{};
};

struct WaitProgress {
  /// Counts the reports, from 1.
  std::uint32_t attempt = 0;
  std::chrono::nanoseconds elapsed{};
  /// `nanoseconds::max()` if there is no time-out.
  std::chrono::nanoseconds remaining{};
  /// These two are empty while the device cannot be read.
  std::optional<std::uint64_t> wanted_bytes;
  std::optional<std::uint64_t> available_bytes;
  std::uint64_t reserved_bytes = 0;
  /// As in `berth status --json`.
  std::string reason;
  std::string detail;
};

/// Pauses that start at `first`, and double up to `longest`.
struct BERTH_API Backoff {
  std::chrono::nanoseconds first = std::chrono::seconds(30);
  std::chrono::nanoseconds longest = std::chrono::seconds(300);

  /// The pause after attempt number `attempt`, counted from 1.
  [[nodiscard]] std::chrono::nanoseconds after(std::uint32_t attempt) const noexcept;
};

/// Where the time to get a lease went. Give one to WaitOptions to fill it; with none, no clock is read for
/// it.
struct Profile {
  struct Phase {
    std::uint64_t count = 0;
    std::chrono::nanoseconds time{};
  };
  Phase connect;
  Phase device_read;
  Phase decide;
  Phase store;
  Phase wait;
};

struct WaitOptions {
  /// Zero tries once; `nanoseconds::max()` waits without limit.
  std::chrono::nanoseconds timeout = std::chrono::hours(1);
  /// Ends the wait at once, with `cancelled`.
  std::stop_token stop;
  /// Called on the waiting thread: when the wait begins, and then after each pause of `reports`. A grant does
  /// not wait for a report. What it throws ends the wait, and is passed on.
  std::function<void(const WaitProgress&)> on_progress;
  Backoff reports;
  /// Added to, by the waiting thread.
  Profile* profile = nullptr;
};

/// The longest that a call with these options can take, even if the broker is stuck.
[[nodiscard]] BERTH_API std::chrono::nanoseconds wait_bound(const WaitOptions& options) noexcept;

struct LeasedDevice {
  /// A UUID, or a pool's name.
  std::string id;
  /// As `nvidia-smi` or `berth status` shows it.
  std::uint32_t index = 0;
  std::string kind;
  std::uint64_t bytes = 0;
  std::uint64_t total_bytes = 0;
};

/// Memory that is reserved for this process until the lease is released or destroyed, or the process ends.
///
/// It survives a restart of the broker. A copy in a forked child is inert: destroying it there releases
/// nothing. Any thread may use it, and release() ends a resize() that another thread waits in.
class BERTH_API Lease {
 public:
  Lease(Lease&&) noexcept;
  /// Releases the lease that it had.
  Lease& operator=(Lease&&) noexcept;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  /// False once it has been released, or moved from. The calls below then give empty values or `closed`.
  [[nodiscard]] bool is_held() const noexcept;
  /// Like "L42".
  [[nodiscard]] std::string id() const;
  [[nodiscard]] std::vector<LeasedDevice> devices() const;
  /// On each device.
  [[nodiscard]] std::uint64_t bytes() const;
  /// What `berth run` would set for a job; an empty value means "unset it". CUDA reads them when it starts.
  [[nodiscard]] std::map<std::string, std::optional<std::string>> environment() const;

  /// Shrinks at once; growing waits its turn, and keeps the old size meanwhile. `would_deadlock` if it and
  /// other growers could only wait for one another.
  [[nodiscard]] Result<> resize(const Amount& vram, const WaitOptions& options = {});

  /// Calls back, on a thread of the lease's own, when its measured use changes level. Replaces the last
  /// callback.
  void on_pressure(std::function<void(const PressureChange&)> callback);

  void release() noexcept;

  struct State;
  explicit Lease(std::shared_ptr<State> state);

 private:
  std::shared_ptr<State> state_;
};

/// Waits until the memory is free. What this process already holds on a device counts towards the lease.
[[nodiscard]] BERTH_API Result<Lease> reserve(const LeaseRequest& request, const WaitOptions& options = {});
/// `busy` if it is not free now.
[[nodiscard]] BERTH_API Result<Lease> try_reserve(const LeaseRequest& request);

/// What `berth status --json` prints.
[[nodiscard]] BERTH_API Result<std::string> status_json();

struct ReclaimedLease {
  std::string id;
  std::string name;
  std::uint32_t uid = 0;
  std::uint64_t bytes = 0;
  /// `dead`: its processes went without releasing it. `expired`: its time to live ran out.
  std::string reason;
  std::chrono::system_clock::time_point when;
};
/// The last 100 leases that this broker had to take back, oldest first.
[[nodiscard]] BERTH_API Result<std::vector<ReclaimedLease>> reclaimed_leases();

/// The `berthd` to start when no broker runs. By default: the one installed with this library, else on PATH.
BERTH_API void set_broker_program(std::string path);

}  // namespace berth
