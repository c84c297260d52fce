#pragma once

#include <map>

#include "devices/finder.hpp"
#include "os/event_loop.hpp"
#include "os/worker.hpp"
#include "scheduler/request.hpp"

namespace berth {

/// Makes every driver call, each device's on a thread of its own, and brings the answers back to the loop.
class Sampler {
 public:
  struct Handlers {
    std::function<void(Discovery)> on_discovery;
    /// Once for each read(): perhaps from inside it, and at the latest when the device's time is up.
    std::function<void(DeviceSlot, Result<Snapshot>)> on_snapshot;
    std::function<void(const Fault&)> on_fault;
    /// The wait for faults has failed, so some may have been missed. It is called about once a second for as
    /// long as that lasts, and the flag is set the first time.
    std::function<void(const Error&, bool)> on_failed_wait;
  };

  Sampler(EventLoop& loop, Handlers handlers) : mailbox_(loop.mailbox()), handlers_(std::move(handlers)) {}

  /// Opens the drivers, unless they are open, and lists their devices. One at a time.
  void discover(DeviceSettings settings);
  [[nodiscard]] bool is_discovering() const { return discovering_; }
  /// With no reader, reads fail with `problem`.
  void assign(DeviceSlot device, std::shared_ptr<DeviceReader> reader, std::string problem);
  void read(DeviceSlot device, ReadRequest request, Time now);

  /// Keeps one wait for fault events under way. Call it in every turn in which anyone is interested.
  void listen(Time now);
  /// False briefly after listening has begun again, until any events that were queued meanwhile have come.
  [[nodiscard]] bool has_heard_all(Time now) const {
    return !listener_ || listener_->caught_up || now >= listener_->patience_ends;
  }
  [[nodiscard]] bool is_wait_failing() const { return listener_ && listener_->is_failing; }
  /// Nobody is interested, so the wait under way is the last.
  void stop_listening();

  /// Fails the reads that have taken too long.
  void expire(Time now);
  [[nodiscard]] Time next_deadline(Time now) const;

  /// False while a call is under way: opening the drivers again would leave one more thread stuck in them.
  [[nodiscard]] bool can_let_go() const;
  void let_go();

 private:
  struct Channel {
    Worker worker;
    std::shared_ptr<DeviceReader> reader;
    std::string problem;
    bool in_call = false;
    /// kNever once the call has been given up on.
    Time due = kNever;
    /// How long a reading may take. It grows where the last one was slow, so that slow is not taken for hung.
    Duration timeout = kDriverTimeout;
  };
  struct Finder {
    Worker worker;
    std::shared_ptr<DeviceFinder> finder = std::make_shared<DeviceFinder>();
  };

  struct Listener {
    Worker worker;
    std::shared_ptr<FaultSource> source;
    bool in_call = false;
    bool caught_up = false;
    bool is_failing = false;
    Time patience_ends = kNever;
    /// After the wait itself has failed.
    Time rest_until = kLongAgo;
  };

  void on_heard(const Result<std::optional<Fault>>& heard);
  void on_answer(DeviceSlot device, Result<Snapshot> snapshot, Duration took);

  std::shared_ptr<Mailbox> mailbox_;
  Handlers handlers_;
  std::unique_ptr<Finder> finder_;
  std::unique_ptr<Listener> listener_;
  std::map<DeviceSlot, Channel> channels_;
  bool discovering_ = false;
  bool finder_has_calls_pending_ = false;
};

}  // namespace berth
