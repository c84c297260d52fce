#pragma once

#include <chrono>
#include <coroutine>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "berth/error.hpp"
#include "berth/health.hpp"

namespace berth {

namespace controller_detail {
class State;
struct Continuation;

/// What a Grant knows of itself.
struct Ticket {
  std::uint64_t request = 0;
  std::uint64_t submission = 0;
  std::uint64_t admission = 0;
  std::uint64_t bytes = 0;
  std::uint32_t device = 0;
  bool frozen = false;
};
}  // namespace controller_detail

/// A device as its controller sees it: a budget that nobody measures.
struct DeviceBudget {
  std::string id;
  std::uint64_t capacity_bytes = 0;
  /// How many tasks may run on it at once. Zero is no cap.
  std::uint32_t slots = 0;
  /// These four are what TaskRequest::require is matched against.
  std::string vendor;
  std::string model;
  std::optional<std::pair<std::uint32_t, std::uint32_t>> compute_capability;
  std::vector<std::string> labels;
};

struct DeviceUse {
  std::string id;
  std::uint64_t capacity_bytes = 0;
  /// By running and frozen grants.
  std::uint64_t reserved_bytes = 0;
  std::uint64_t frozen_bytes = 0;
  std::uint32_t slots = 0;
  std::uint32_t running = 0;
  /// A closed device has a fence.
  DeviceHealth health;
};

struct LedgerChange {
  enum class Kind : std::uint8_t { admitted, frozen, released, closed, reopened };

  Kind kind = Kind::admitted;
  /// Zero for `closed` and `reopened`.
  std::uint64_t request_id = 0;
  /// Just after the change.
  DeviceUse device;
};

struct ControllerSettings {
  std::vector<DeviceBudget> devices;
  std::size_t max_waiters = 64;
  /// For requests that give none. `nanoseconds::max()` is no limit.
  std::chrono::nanoseconds timeout = std::chrono::seconds(30);
  /// How many later requests may start before a waiter has room kept for it. Zero is strict order on each
  /// device.
  std::uint32_t max_overtakes = 4;
  /// Asked about the chosen device before each grant is handed over, outside every lock and from several
  /// threads at once. A harmful fault, or an exception, closes that device and any that the fault names; the
  /// request is then placed again.
  std::function<std::optional<Fault>(const std::string& device_id)> probe;
  /// Told of every change, in order, on the controller's thread, until the controller is destroyed.
  std::vector<std::function<void(const LedgerChange&)>> observers;
  /// Held until the controller and its last grant are gone.
  std::shared_ptr<void> keep_alive;
};

struct TaskRequest {
  std::uint64_t bytes = 0;
  /// The ids of the devices that it may use. Empty allows all.
  std::vector<std::string> devices;
  /// `vendor=nvidia`, `model=A100`, `cc=8.0` (or newer) or `label=fast`.
  std::vector<std::string> require;
  /// Higher goes first.
  int priority = 0;
};

struct AdmitOptions {
  /// By default the controller's. Zero tries once; `nanoseconds::max()` waits without limit.
  std::optional<std::chrono::nanoseconds> timeout;
  /// Ends the wait at once, with `cancelled`.
  std::stop_token stop;
};

struct ControllerSnapshot {
  std::size_t waiting = 0;
  std::size_t peak_waiting = 0;
  /// The last request id, submission order and admission order that were given out.
  std::uint64_t requests = 0;
  std::uint64_t submissions = 0;
  std::uint64_t admissions = 0;
  bool closed = false;
  std::vector<DeviceUse> devices;
};

/// Memory and a slot on one device, until it is released or destroyed.
///
/// It may outlive its controller, and be dropped on any thread or in any callback: a release runs no callback
/// itself. One thread at a time may change it.
class BERTH_API Grant {
 public:
  Grant(Grant&&) noexcept = default;
  /// Releases the grant that it had.
  Grant& operator=(Grant&& other) noexcept;
  Grant(const Grant&) = delete;
  Grant& operator=(const Grant&) = delete;
  ~Grant() {
    if (state_) release();
  }

  /// False once it has been released, or moved from.
  [[nodiscard]] bool is_held() const noexcept { return state_ != nullptr; }
  [[nodiscard]] bool is_frozen() const noexcept { return is_held() && ticket_.frozen; }
  [[nodiscard]] std::uint64_t bytes() const noexcept { return is_held() ? ticket_.bytes : 0; }
  /// Valid while the grant is held.
  [[nodiscard]] std::string_view device_id() const noexcept;
  /// Its device's place in ControllerSettings::devices.
  [[nodiscard]] std::size_t device_index() const noexcept { return ticket_.device; }

  /// Counts every well-formed request, from 1.
  [[nodiscard]] std::uint64_t request_id() const noexcept { return ticket_.request; }
  /// Counts the requests that were not refused on arrival.
  [[nodiscard]] std::uint64_t submission_order() const noexcept { return ticket_.submission; }
  /// Counts placements.
  [[nodiscard]] std::uint64_t admission_order() const noexcept { return ticket_.admission; }

  /// For a finished task: keeps only `resident_bytes`, and frees the slot. Waiters that cannot fit beside
  /// what frozen grants keep are refused with `never_fits`. It can be frozen again, to less.
  [[nodiscard]] Result<> freeze(std::uint64_t resident_bytes);
  /// For a task that cannot prove that it cleaned up. Grants stay valid, this one too. `closed` if it is not
  /// held.
  [[nodiscard]] Result<> close_device(std::string_view reason) const;
  [[nodiscard]] Result<> close_all_devices(std::string_view reason) const;

  void release() noexcept;

 private:
  friend class controller_detail::State;
  Grant(std::shared_ptr<controller_detail::State> state, const controller_detail::Ticket& ticket) noexcept
      : state_(std::move(state)), ticket_(ticket) {}

  std::shared_ptr<controller_detail::State> state_;
  controller_detail::Ticket ticket_;
};

/// What Controller::admit_async() returns; `co_await` it once, for a `Result<Grant>`. Destroying a coroutine
/// that is suspended in it withdraws the request.
class BERTH_API PendingGrant {
 public:
  PendingGrant(PendingGrant&&) noexcept = default;
  PendingGrant& operator=(PendingGrant&&) = delete;
  PendingGrant(const PendingGrant&) = delete;
  PendingGrant& operator=(const PendingGrant&) = delete;
  ~PendingGrant();

  [[nodiscard]] bool await_ready() const noexcept { return false; }
  bool await_suspend(std::coroutine_handle<> coroutine);
  [[nodiscard]] Result<Grant> await_resume();

 private:
  friend class Controller;
  explicit PendingGrant(std::shared_ptr<controller_detail::Continuation> continuation) noexcept
      : continuation_(std::move(continuation)) {}

  std::shared_ptr<controller_detail::Continuation> continuation_;
};

/// Admits a program's own tasks to its devices, by the broker's rules but with no broker and no GPU library.
///
/// Safe from any thread. Callbacks, observers and coroutines that had to wait run one at a time, outside
/// every lock, on one thread that the controller starts when it first needs it. They may call back in, but
/// should hand long work and waits to another thread. What they throw is dropped.
class BERTH_API Controller {
 public:
  using Callback = std::function<void(Result<Grant>)>;

  [[nodiscard]] static Result<Controller> make(ControllerSettings settings);

  /// One that was moved from can only be destroyed or assigned to.
  Controller(Controller&&) noexcept = default;
  Controller& operator=(Controller&& other) noexcept;
  Controller(const Controller&) = delete;
  Controller& operator=(const Controller&) = delete;
  /// Closes it and, unless called from a callback, waits for the callbacks that are due. Grants stay valid.
  ~Controller();

  /// Blocks until the task may start.
  [[nodiscard]] Result<Grant> admit(const TaskRequest& task, const AdmitOptions& options = {});
  /// `busy` if it cannot start now.
  [[nodiscard]] Result<Grant> try_admit(const TaskRequest& task);
  /// Returns the request's id, and then calls back exactly once; or refuses it, and never calls back.
  [[nodiscard]] Result<std::uint64_t> submit(const TaskRequest& task, Callback callback,
                                             const AdmitOptions& options = {});
  /// With no probe and nobody waiting, a coroutine that fits carries on without changing threads.
  [[nodiscard]] PendingGrant admit_async(const TaskRequest& task, const AdmitOptions& options = {});
  /// Ends a wait with `cancelled`. False if that request is not waiting.
  bool cancel(std::uint64_t request_id);

  /// Nothing new starts there, and waiters that are left with no device get `no_healthy_device`.
  [[nodiscard]] Result<> close_device(std::string_view device_id, std::string_view reason);
  void close_all_devices(std::string_view reason);
  /// If the fault is harmful, closes in one step the devices that it names, or all if it names none.
  [[nodiscard]] Result<> report(const Fault& fault);
  [[nodiscard]] Result<> reopen_device(std::string_view device_id);

  /// Refuses all waiters and later requests with `closed`. It waits for no probe, callback or task.
  void close();
  /// Waits until no task is running or waiting, or gives `timed_out`. Frozen grants are not running.
  [[nodiscard]] Result<> drain(std::chrono::steady_clock::time_point deadline);

  [[nodiscard]] ControllerSnapshot snapshot() const;

 private:
  explicit Controller(std::shared_ptr<controller_detail::State> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<controller_detail::State> state_;
};

}  // namespace berth
