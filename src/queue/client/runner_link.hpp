#pragma once

#include "queue/frames.hpp"
#include "queue/messages.hpp"
#include "queue/queue_paths.hpp"

namespace berth {

/// A client's way to its user's runner. It starts one when there is none, and the next if that one dies. It
/// replaces a runner that is older than this program.
class RunnerLink {
 public:
  [[nodiscard]] const QueuePaths& paths() const { return paths_; }
  /// One try, which starts nothing. False if no runner listens.
  [[nodiscard]] Result<bool> try_connect();

  /// The request is repeated if the runner dies before it answers. An Error in reply is the error.
  template <typename Reply>
  [[nodiscard]] Result<Reply> ask(RunnerRequest request) {
    return exchange(std::move(request)).and_then(take<Reply>);
  }
  /// After a CountJobs that follows: the next count, or nothing by the deadline.
  [[nodiscard]] Result<std::optional<JobCount>> next_count(Time deadline);
  /// The runner that this is connected to.
  [[nodiscard]] ProcessId process() const;
  /// Ends that runner, and waits until it has gone. Its jobs run on.
  [[nodiscard]] Result<> stop();

 private:
  template <typename Reply>
  static Result<Reply> take(RunnerReply&& reply) {
    if (auto* wanted = std::get_if<Reply>(&reply)) return std::move(*wanted);
    if (auto* error = std::get_if<Error>(&reply)) return fail(std::move(*error));
    return unreadable();
  }
  [[nodiscard]] static Failure unreadable();

  [[nodiscard]] Result<> connect();
  [[nodiscard]] Result<RunnerReply> exchange(RunnerRequest request);
  [[nodiscard]] Result<RunnerReply> send_last_request();
  /// Empty at the deadline, or with the socket closed if the runner has gone.
  [[nodiscard]] Result<std::optional<RunnerReply>> receive(Time deadline);

  QueuePaths paths_ = queue_paths();
  Fd socket_;
  FrameReader input_;
  std::string last_request_;
  /// As the last reply gave it.
  std::string runners_version_;
};

}  // namespace berth
