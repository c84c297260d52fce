#pragma once

#include <memory>

#include "keeper/log_trimmer.hpp"
#include "keeper/port.hpp"
#include "os/event_loop.hpp"
#include "programs/serve/settings.hpp"
#include "protocol/line_buffer.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// Asks `berth run` whether it would take these options and this command. Nothing is started.
[[nodiscard]] Result<> check_launch(const ServerLaunch& launch);

/// Lets this process open as many descriptors as it may. Its servers still get the limit that it was given.
void raise_descriptor_limit();

/// One run of a server: a child `berth run`, which waits for the lease and keeps the job like any other. That
/// child ends the job if this process dies.
class ServerJob {
 public:
  [[nodiscard]] static Result<std::unique_ptr<ServerJob>> start(EventLoop& loop, const ServerLaunch& launch);

  ServerJob(std::string log, Port port);

  [[nodiscard]] std::uint16_t port() const { return port_.number; }
  /// That of its lease, or zero until it has one.
  [[nodiscard]] Token token() const { return token_; }
  [[nodiscard]] bool is_granted() const { return token_ != 0; }
  /// What the broker last said while it waited.
  [[nodiscard]] const std::optional<Waiting>& waiting() const { return waiting_; }
  [[nodiscard]] const std::optional<Error>& refusal() const { return refusal_; }
  /// The line of this run's log that most likely says what went wrong. Empty if it wrote nothing.
  [[nodiscard]] std::string last_words() const;

  /// From now on, its peak is that of a whole run, which `--vram auto` may learn.
  void note_ready();
  /// Withdraws its request, or ends the whole job as `berth cancel` would.
  void stop() const;
  /// Its wait status, once it has ended.
  [[nodiscard]] std::optional<int> reap();
  void trim_log(Time now) { trimmer_.advance(now); }

 private:
  void read_news();

  std::string log_;
  /// Where this run begins in the log.
  std::uint64_t log_start_ = 0;
  LogTrimmer trimmer_;
  Port port_;
  /// Zero once it has been reaped.
  pid_t pid_ = 0;
  std::optional<EventLoop::Watch> channel_;
  LineBuffer news_;
  Token token_ = 0;
  std::optional<Waiting> waiting_;
  std::optional<Error> refusal_;
};

}  // namespace berth
