#pragma once

#include "programs/serve/settings.hpp"
#include "protocol/served.hpp"

namespace berth {

/// A WebSocket counts as a request under way for this long after each of its messages.
constexpr Duration kBusyAfterMessage = std::chrono::seconds(5);

/// The requests that a server has at one moment.
struct Traffic {
  /// Passive requests are in neither of these two.
  size_t held = 0;
  size_t under_way = 0;
  size_t passive_under_way = 0;
};

/// Decides when one server is started and stopped, and whether requests are passed to it. It has no I/O and
/// no clock: it is told events and the time.
class LifeCycle {
 public:
  enum class Phase : std::uint8_t { stopped, waiting_for_lease, starting, running, stopping };
  enum class Action : std::uint8_t {
    none,
    start,
    stop,
    /// It has not become ready in time. The caller fails it, and stops it.
    give_up,
  };

  explicit LifeCycle(const ServerTimes& times) : times_(times) {}
  void set_times(const ServerTimes& times) { times_ = times; }

  void note_granted(Time now);
  void note_ready(Time now);
  /// A request that is not passive has begun or ended.
  void note_use(Time now) { last_use_ = now; }
  /// It could not start, or it has died or stopped listening. It is not started again until retry_at().
  void note_failure(Time now);
  void forget_failures() {
    back_off_ = {};
    retry_at_ = kLongAgo;
  }
  /// Its job is gone.
  void note_exit();
  /// The broker's word. A `stop` cannot be taken back.
  void obey(ServerOrder order);
  /// It is to stop once it has finished its requests, because its settings have changed or `berth serve`
  /// ends.
  void replace() { is_outdated_ = phase_ != Phase::stopped; }

  [[nodiscard]] Action advance(const Traffic& traffic, Time now);
  /// When to call advance() again if nothing happens before.
  [[nodiscard]] Time next_deadline(Time now) const;

  [[nodiscard]] Phase phase() const { return phase_; }
  /// Whether new requests are passed to it. Otherwise they are held.
  [[nodiscard]] bool is_open() const { return is_open_to_passive() && order_ == ServerOrder::run; }
  /// While a server drains, its page can still fetch what the server has been working on.
  [[nodiscard]] bool is_open_to_passive() const {
    return phase_ == Phase::running && order_ != ServerOrder::stop && !is_outdated_;
  }
  [[nodiscard]] ServerOrder order() const { return order_; }
  /// Those on which the broker decides. The caller adds the name, the token and the rest.
  [[nodiscard]] ServerFacts facts(Time now) const;
  [[nodiscard]] Time retry_at() const { return retry_at_; }

 private:
  [[nodiscard]] Time busy_until() const;
  /// No request has been held for it for longer than a client takes to try again.
  [[nodiscard]] bool is_unwanted(Time now) const;
  [[nodiscard]] bool is_to_stop(Time now);

  ServerTimes times_;
  Phase phase_ = Phase::stopped;
  ServerOrder order_ = ServerOrder::run;
  bool is_outdated_ = false;
  Traffic traffic_;
  /// When a request was last held for it.
  Time last_wanted_ = kLongAgo;
  Time granted_at_ = kLongAgo;
  Time ready_at_ = kLongAgo;
  Time last_use_ = kLongAgo;
  /// When it stops although passive requests are still under way.
  Time stops_at_ = kNever;
  /// The pause after its last failure, or zero if it has run well since.
  Duration back_off_{};
  Time retry_at_ = kLongAgo;
};

}  // namespace berth
