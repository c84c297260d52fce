#pragma once

#include "os/paths.hpp"
#include "protocol/line_buffer.hpp"
#include "protocol/lines.hpp"

namespace berth {

/// A broker that has not answered within this is taken to be stuck.
constexpr Duration kBrokerTimeout = std::chrono::seconds(15);

/// One connection to a broker. A wait that is given an `interrupt` ends with `cancelled` once that is
/// readable. Once a call has failed with `unavailable`, the link is of no more use.
class BrokerLink {
 public:
  /// One try. Empty if no broker listens; an error if one must not be trusted.
  [[nodiscard]] static Result<std::optional<BrokerLink>> try_connect(const Paths& paths);

  /// A link to nobody, for a job that has no lease.
  [[nodiscard]] static BrokerLink closed() { return BrokerLink(Fd()); }

  [[nodiscard]] int descriptor() const { return socket_.get(); }
  /// The broker hung up, as opposed to being stuck.
  [[nodiscard]] bool was_lost() const { return lost_; }
  void close() { socket_.reset(); }
  [[nodiscard]] Result<> send(const ClientMessage& message);
  /// Never blocks: what the broker has no room for is kept for flush().
  void post(const ClientMessage& message);
  /// Sends what it can without blocking. False if the connection is lost.
  bool flush();
  [[nodiscard]] size_t unsent_bytes() const { return output_.size(); }
  /// For a message with no answer. A failure shows at the next receive(), after anything that the broker said
  /// first.
  void tell(const ClientMessage& message) { [[maybe_unused]] const auto sent = send(message); }
  /// Empty if the deadline came first. With a deadline in the past it takes what has already arrived.
  [[nodiscard]] Result<std::optional<BrokerMessage>> receive(Time deadline, int interrupt = -1);

  /// The JSON of the message that receive() last gave.
  [[nodiscard]] const std::string& last_line() const { return last_line_; }

  /// Sends, and returns the answer. A refusal is the error.
  template <typename Reply>
  [[nodiscard]] Result<Reply> ask(const ClientMessage& message) {
    auto reply = exchange(message, BrokerMessage(std::in_place_type<Reply>).index());
    if (!reply) return fail(std::move(reply.error()));
    return std::get<Reply>(std::move(*reply));
  }

 private:
  explicit BrokerLink(Fd socket) : socket_(std::move(socket)) {}
  [[nodiscard]] Result<BrokerMessage> exchange(const ClientMessage& message, size_t reply_index);

  Fd socket_;
  LineBuffer input_;
  std::string output_;
  std::string last_line_;
  bool lost_ = false;
};

[[nodiscard]] Failure wait_was_stopped();
[[nodiscard]] Failure broker_is_stuck(Duration waited = kBrokerTimeout);
[[nodiscard]] Failure broker_was_stopped();

}  // namespace berth
