#pragma once

#include <deque>

#include "simulated_broker.hpp"

namespace berth::broker_sim {

/// A job with its front and its keeper, as far as the broker can tell. It keeps to its lease, and goes beyond
/// it only as far as its guard is allowed.
class SimulatedJob {
 public:
  struct Wish {
    Uid uid = 0;
    Bytes bytes = 0;
    std::uint32_t gpus = 1;
    Duration length{};
    bool is_preemptible = false;
    /// It unloads on demand, and loads again when it feels like it.
    bool is_server = false;
    /// It asks its guard for more than its lease.
    bool is_greedy = false;
    /// A SimulatedServe has started it, and it runs until that stops it.
    bool is_served = false;
  };
  enum class State : std::uint8_t { waits, runs, is_done };

  static constexpr Duration kGrace = std::chrono::seconds(2);

  SimulatedJob(Machine& machine, SimulatedBroker& broker, Wish wish);

  /// As Ctrl-Z does to a waiter.
  void stop_for(Duration length);
  void kill_keeper();
  /// As `berth serve` does to a server that runs.
  void stop();
  bool is_idle_server = false;

  [[nodiscard]] const Wish& wish() const { return wish_; }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool is_stopped() const { return is_stopped_; }
  /// Since when it has waited, and been awake.
  [[nodiscard]] Time waits_since() const { return waits_since_; }
  /// What it has been told that it can count on there.
  [[nodiscard]] Bytes promised_on(size_t card) const;
  [[nodiscard]] bool can_make_way() const {
    return (lease_.terms.preemptible && keeper_.pid != 0) || is_idle_server;
  }
  [[nodiscard]] size_t starts() const {
    return static_cast<size_t>(attempt_) + (state_ == State::runs ? 1 : 0);
  }
  [[nodiscard]] Token token() const { return request_.token; }
  [[nodiscard]] LeaseId id() const { return request_.id; }

 private:
  void ask();
  void connect();
  void hear(const std::optional<BrokerMessage>& message);
  void on_grant(const Granted& granted);
  void on_grow_answer(const GrowAnswer& answer);
  void on_terminate(const Terminate& order);
  void unload();
  void ask_for_more(Bytes bytes);
  void allocate(size_t card, Bytes bytes);
  void exit(Cause cause);
  /// Does nothing if this attempt is over by then.
  void within(Duration most, std::function<void()> action);

  Machine& machine_;
  SimulatedBroker& broker_;
  Wish wish_;
  State state_ = State::waits;
  int attempt_ = 0;
  Time waits_since_;
  Acquire request_;
  LeaseRecord lease_;
  /// What its guard lets it hold on each of its cards. It is zero for a server that has unloaded.
  Bytes limit_ = 0;
  /// It is asking for this much, or for nothing.
  Bytes wanted_ = 0;
  bool is_ending_ = false;
  ProcessId front_;
  ProcessId keeper_;
  ProcessId command_;
  ClientId connection_ = 0;
  bool is_stopped_ = false;
  std::deque<std::optional<BrokerMessage>> unread_;
};

}  // namespace berth::broker_sim
