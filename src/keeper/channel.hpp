#pragma once

#include <functional>
#include <string>
#include <variant>

#include "job/outcome.hpp"
#include "os/file.hpp"

namespace berth {

/// From a front to its keeper: a signal for the command.
struct Forward {
  int signal = 0;
  /// The terminal sent it to the front's whole process group.
  bool is_from_terminal = false;
  /// How many of the command's stops the front had heard of by then.
  int stops_heard = 0;
};

/// A line for the job's stderr.
struct Remark {
  std::string text;
};
struct CommandStarted {
  pid_t pid = 0;
};
struct CommandStopped {
  int signal = 0;
};
struct CommandContinued {};
/// Only a keeper with no front says this.
struct AboutToReap {
  int wait_status = 0;
};
/// berth has begun to end the job, and the outcome says why. It counts if the keeper is killed before the
/// end.
struct OutcomeSoFar {
  Outcome outcome;
};
/// The command has ended, or could not start. If the outcome is `lingering`, another of these follows.
struct CommandEnded {
  Outcome outcome;
};
/// Whoever takes over from a keeper that is killed has to keep to this.
struct NewTimeLimit {
  Duration time_limit = kForever;
};
/// What a keeper tells its front, or whatever stands in for one.
using Note = std::variant<Remark, CommandStarted, CommandStopped, CommandContinued, AboutToReap, OutcomeSoFar,
                          CommandEnded, NewTimeLimit>;
using Tell = std::function<void(const Note&)>;

/// Between a front and its keeper. The front sends the broker's Granted message, and then Forwards.
class Channel {
 public:
  /// Closed.
  Channel() = default;
  [[nodiscard]] static Result<std::pair<Channel, Channel>> make_pair();

  [[nodiscard]] int descriptor() const { return socket_.get(); }
  /// These never block: if the other side is gone or far behind, the message is dropped and they return
  /// false.
  bool send_bytes(std::string_view packet);
  bool send(const Forward& forward);
  bool send(const Note& note);
  /// These block. They are empty, and the channel is closed from then on, once the other side is gone.
  [[nodiscard]] std::optional<std::string> receive_bytes();
  [[nodiscard]] std::optional<Forward> receive_forward();
  [[nodiscard]] std::optional<Note> receive_note();
  void close() { socket_.reset(); }

 private:
  explicit Channel(Fd socket) : socket_(std::move(socket)) {}

  Fd socket_;
};

}  // namespace berth
