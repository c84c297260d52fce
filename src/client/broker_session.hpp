#pragma once

#include <memory>

#include "client/broker_link.hpp"
#include "os/event_loop.hpp"

namespace berth {

/// Stays connected to a broker through its restarts. It is the one place that decides when to connect again
/// and whether to start a broker. Only next_link() blocks.
class BrokerSession {
 public:
  enum class Starts : std::uint8_t {
    /// For a view: looking must not undo a `berth broker stop`.
    never,
    /// It starts a broker that starts by itself, unless the last one was stopped on purpose.
    when_needed,
  };

  explicit BrokerSession(Paths paths, Starts starts = Starts::when_needed)
      : paths_(std::move(paths)), starts_(starts) {}
  /// Goes on from a connection that is already there.
  BrokerSession(Paths paths, BrokerLink link)
      : paths_(std::move(paths)), link_(std::move(link)), was_connected_(true) {}

  /// The loop will call `on_readable` whenever receive() may have a message.
  void watch_with(EventLoop& loop, EventLoop::Handler on_readable);
  /// For the next connection. A system broker may have been installed since the last one.
  void use_paths(Paths paths) { paths_ = std::move(paths); }
  [[nodiscard]] const Paths& paths() const { return paths_; }

  /// Tries to connect if it is time to. Returns true for a new connection, on which the broker knows nothing
  /// yet.
  bool advance(Time now);
  /// Tries at once, whatever the pause between tries.
  bool connect();
  [[nodiscard]] Time next_deadline() const;
  /// Null while there is no connection.
  [[nodiscard]] BrokerLink* link() { return link_ ? &*link_ : nullptr; }
  [[nodiscard]] bool is_connected() const { return link_.has_value(); }
  [[nodiscard]] int descriptor() const { return link_ ? link_->descriptor() : -1; }
  /// Why there is no connection. It is empty while there is one, or a broker is just being started.
  [[nodiscard]] const std::optional<Error>& problem() const { return problem_; }

  /// With no connection the message is dropped.
  void tell(const ClientMessage& message);
  /// The next message that has arrived. If the connection turns out to be lost, it is closed.
  [[nodiscard]] std::optional<BrokerMessage> receive();
  void hang_up_until(Time next_try);
  /// A broker that was stopped on purpose may be started again.
  void allow_start() { was_stopped_ = was_connected_ = false; }
  [[nodiscard]] std::optional<BrokerLink> take_link();

  /// Blocks until it has a connection, and hands that over. It waits for a broker that it may not start until
  /// `deadline`, and then fails with `timed_out`.
  [[nodiscard]] Result<BrokerLink> next_link(Time deadline, int interrupt = -1);

 private:
  [[nodiscard]] bool may_start() const;
  [[nodiscard]] Result<> try_once();
  [[nodiscard]] Error broker_is_down() const;

  Paths paths_;
  Starts starts_ = Starts::when_needed;
  std::optional<BrokerLink> link_;
  bool was_connected_ = false;
  /// How many older brokers it has ended since it was last connected.
  int replacements_ = 0;
  bool was_stopped_ = false;
  std::optional<Error> problem_;
  Time next_try_ = kLongAgo;
  Duration pause_{};
  /// From a broker that this session has started, and that has yet to say how that went.
  Fd start_report_;

  EventLoop* loop_ = nullptr;
  EventLoop::Handler on_readable_;
  std::unique_ptr<EventLoop::Watch> watch_;
};

/// For one quick question: it starts the broker, or waits briefly for one that restarts.
[[nodiscard]] Result<BrokerLink> connect_briefly(const Paths& paths = client_paths());

/// Asks again if the broker dies before it answers, so the question must be safe to repeat.
template <typename Reply>
[[nodiscard]] Result<Reply> ask_broker(const ClientMessage& message, const Paths& paths = client_paths()) {
  for (int attempts_left = 5;; --attempts_left) {
    auto link = connect_briefly(paths);
    if (!link) return fail(std::move(link.error()));
    auto reply = link->ask<Reply>(message);
    if (reply || !link->was_lost() || attempts_left == 1) return reply;
  }
}

[[nodiscard]] Result<Status> fetch_status(const GetStatus& question = {},
                                          const Paths& paths = client_paths());

}  // namespace berth
