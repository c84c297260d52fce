#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>
#include <variant>

#include "berth/controller.hpp"
#include "scheduler/requirement.hpp"
#include "scheduler/scheduler.hpp"

namespace berth::controller_detail {

/// Nothing here is measured or has a time limit, so the scheduler's clock stands still and ids give the order
/// of arrival. A task that need not wait thus reads no clock.
constexpr Time kStill{};

using Deadlines = std::set<std::pair<Time, LeaseId>>;

/// A request that did not start at once, or that has a callback.
struct Waiter {
  Request request;
  std::uint64_t submission = 0;
  Duration timeout{};
  /// Set when it first has to wait.
  std::optional<Time> deadline;
  std::stop_token stop;
  /// Set under the lock, when it leaves the queue.
  std::optional<Result<Ticket>> outcome;

  /// With no callback, a thread waits on `decided`.
  bool blocks = true;
  std::condition_variable decided;
  Controller::Callback callback;
  /// Its place among the deadlines that the controller's thread keeps.
  std::optional<Deadlines::iterator> timer;
  /// Takes the lock, so it is never made or destroyed under it.
  std::optional<std::stop_callback<std::function<void()>>> on_stop;
};
using WaiterPtr = std::shared_ptr<Waiter>;

/// All that a controller and its grants share: one Scheduler behind one lock. No code of the user's runs, and
/// nothing of the user's is destroyed, under that lock.
///
/// Whoever calls a function that can wake someone must own a reference, since the woken may drop all others.
class State : public std::enable_shared_from_this<State> {
 public:
  // Devices and grants: state.cpp.
  [[nodiscard]] static Result<std::shared_ptr<State>> make(ControllerSettings settings);
  explicit State(ControllerSettings settings);

  [[nodiscard]] const std::string& device_id(DeviceSlot device) const { return settings_.devices[device].id; }
  void release(const Ticket& ticket);
  void freeze(const Ticket& ticket, Bytes resident);
  [[nodiscard]] Result<> report(const Fault& fault);
  [[nodiscard]] Result<> reopen(std::string_view device_id);
  void close();
  [[nodiscard]] Result<> drain(Time deadline);
  [[nodiscard]] ControllerSnapshot snapshot();

  // Requests: admission.cpp.
  /// `self` becomes the grant's reference.
  [[nodiscard]] static Result<Grant> admit(std::shared_ptr<State> self, const TaskRequest& task,
                                           const AdmitOptions& options);
  /// Sets `id`, under the lock. Empty if `callback` will be called; otherwise the outcome, which is a grant
  /// only if `may_grant`.
  [[nodiscard]] std::optional<Result<Grant>> submit(const TaskRequest& task, const AdmitOptions& options,
                                                    Controller::Callback callback, bool may_grant,
                                                    std::atomic<LeaseId>& id);
  bool cancel(LeaseId id);

  // The controller's thread: courier.cpp.
  /// Closes, and lets the thread end once it has delivered everything.
  void shut_down();

 private:
  /// Holds the lock, and wakes threads only after giving it up, so that they do not wake just to block on it.
  class Section {
   public:
    explicit Section(State& state) : state_(state), lock_(state.mutex_) {}
    Section(const Section&) = delete;
    Section& operator=(const Section&) = delete;
    ~Section() {
      if (state_.has_wakes_) state_.wake(lock_);
    }

    /// False if `deadline` came first.
    template <typename Condition>
    bool wait(std::condition_variable& signal, Time deadline, const Condition& condition) {
      if (state_.has_wakes_) {
        state_.wake(lock_);
        lock_.lock();
      }
      if (deadline != kNever) return signal.wait_until(lock_, deadline, condition);
      signal.wait(lock_, condition);
      return true;
    }

   private:
    State& state_;
    std::unique_lock<std::mutex> lock_;
  };

  using Delivery = std::variant<WaiterPtr, LedgerChange>;

  [[nodiscard]] Result<DeviceSlot> find_device(std::string_view id) const;
  [[nodiscard]] Result<> restrict_devices(const TaskRequest& task, DeviceSet& allowed) const;
  [[nodiscard]] Result<> translate(const TaskRequest& task, Request& request) const;
  [[nodiscard]] WaiterPtr make_waiter(const Request& request, const AdmitOptions& options) const;
  void listen_for_stop(Waiter& waiter);
  [[nodiscard]] Result<Ticket> wait_for_grant(const WaiterPtr& waiter);
  [[nodiscard]] std::optional<Fault> probe(DeviceSlot device) const;
  /// Probes the device of a waiter that has been placed. False if it has been put back in the queue, or has a
  /// new outcome.
  [[nodiscard]] bool confirm(const WaiterPtr& waiter, Ticket ticket);
  void run_courier();
  void deliver(const WaiterPtr& waiter);
  void deliver(const LedgerChange& change) const;

  // These need the lock.
  void wake(std::unique_lock<std::mutex>& lock);
  void wake_courier() { has_wakes_ = courier_is_due_ = true; }
  [[nodiscard]] DeviceUse use_of(DeviceSlot device) const;
  void announce(LedgerChange::Kind kind, DeviceSlot device, LeaseId id);
  void fence(const Fault& fault);
  void give_back(const Ticket& ticket);
  void note_task_end();
  [[nodiscard]] Ticket issue(const PlacedLease& lease, std::uint64_t submission);
  [[nodiscard]] Result<> wait_for_courier(Section& section, Duration timeout);
  [[nodiscard]] Result<> enqueue(const WaiterPtr& waiter);
  [[nodiscard]] Result<> check_may_wait(const Waiter& waiter) const;
  void schedule();
  void separate_admissions(size_t first_delivery);
  void decide(LeaseId id, Result<Ticket> outcome);
  void hand_over(WaiterPtr waiter, Result<Ticket> outcome);
  bool withdraw(LeaseId id, Failure why);
  void expire(LeaseId id);
  [[nodiscard]] Result<> start_courier();

  const ControllerSettings settings_;
  std::vector<Capabilities> capabilities_;
  /// Set before the lock is taken, so that closing does not queue behind requests.
  std::atomic<bool> closed_ = false;

  std::mutex mutex_;
  Scheduler scheduler_;
  Decisions decisions_;
  std::unordered_map<LeaseId, WaiterPtr> waiters_;
  size_t peak_waiting_ = 0;
  size_t running_ = 0;
  std::uint64_t requests_ = 0;
  std::uint64_t submissions_ = 0;
  std::uint64_t admissions_ = 0;
  size_t drainers_ = 0;
  std::condition_variable idle_;

  bool has_wakes_ = false;
  std::vector<WaiterPtr> to_wake_;
  bool courier_is_due_ = false;

  std::thread courier_;
  std::condition_variable courier_signal_;
  std::condition_variable caught_up_;
  std::deque<Delivery> deliveries_;
  /// Of waiters with callbacks. A thread that blocks keeps its own.
  Deadlines deadlines_;
  bool shut_down_ = false;
};

[[nodiscard]] Failure controller_closed();
/// A fault that closes `devices`, or all if that is empty.
[[nodiscard]] Fault doubt(std::string_view reason, std::vector<std::string> devices = {});

}  // namespace berth::controller_detail
