#pragma once

#include "client/broker_session.hpp"
#include "os/event_loop.hpp"

namespace berth {

/// Puts one question at a time to the broker, without ever blocking the loop. It connects when it has to, and
/// never starts a broker: looking must not undo a `berth broker stop`.
class BrokerLine {
 public:
  /// A refusal is the error. It may ask the next question.
  using OnAnswer = std::function<void(Result<BrokerMessage>)>;
  using OnEvent = std::function<void(const Event&)>;

  /// Longer than the broker waits for a driver that hangs.
  static constexpr Duration kPatience = std::chrono::seconds(5);

  /// With `on_event`, each connection also watches.
  explicit BrokerLine(EventLoop& loop, OnEvent on_event = {}) : on_event_(std::move(on_event)) {
    session_.watch_with(loop, [this] { read(); });
  }

  [[nodiscard]] bool is_busy() const { return on_answer_ != nullptr; }
  /// `on_answer` is called exactly once, perhaps before this returns.
  void ask(const ClientMessage& question, OnAnswer on_answer, Time now);
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const { return is_busy() ? deadline_ : kNever; }

 private:
  void read();
  void hang_up(Error why);
  void answer(Result<BrokerMessage> reply);

  OnEvent on_event_;
  BrokerSession session_{client_paths(), BrokerSession::Starts::never};
  OnAnswer on_answer_;
  Time deadline_;
};

/// The answer as the message that the question calls for.
template <typename Reply>
[[nodiscard]] Result<Reply> reply_as(Result<BrokerMessage> answer) {
  if (!answer) return fail(std::move(answer.error()));
  if (auto* reply = std::get_if<Reply>(&*answer)) return std::move(*reply);
  return fail(ErrorCode::invalid, "the broker's answer is not a {}; use the same version of berth as it does",
              Reply::kOp);
}

/// Starts the broker, if it is one that starts by itself. One that is only down is no error: a view waits.
[[nodiscard]] Result<> start_broker_for_view();

}  // namespace berth
