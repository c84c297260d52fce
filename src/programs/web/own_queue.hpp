#pragma once

#include "os/worker.hpp"
#include "programs/web/http_server.hpp"
#include "protocol/status.hpp"
#include "queue/queue_paths.hpp"

namespace berth {

/// Whether the request comes straight from a browser of the user who runs `berth web`. A token does not prove
/// that, since it is how that user lets others look.
[[nodiscard]] bool is_from_owner(const HttpRequest& request);

/// The queue of the user who runs `berth web`. Its jobs' parameters, errors and logs go from its runner to
/// that user's browser, and to nobody else.
///
/// A runner ends when it has nothing to do, so this starts one, as `berth jobs` does. It never starts one
/// that was stopped with jobs left, since that would run them.
class OwnQueue {
 public:
  OwnQueue(EventLoop& loop, HttpServer& server) : server_(server), mailbox_(loop.mailbox()) {}

  [[nodiscard]] std::uint32_t id() const { return paths_.id(); }
  /// Call it with each status. A new broker knows nothing of the work that has ended, so if `owner_looks`,
  /// this has the runner tell it.
  void follow(const Status& status, bool owner_looks);
  /// Answers /v1/jobs.
  void serve(HttpServer::ExchangeId id, const HttpRequest& request);

 private:
  HttpServer& server_;
  std::shared_ptr<Mailbox> mailbox_;
  QueuePaths paths_ = queue_paths();
  Worker worker_;
  size_t unanswered_ = 0;
  /// This is as of the last broker that knew anything of the queue.
  bool has_unfinished_jobs_ = false;
  /// The last broker that knew of the queue, or for which the runner was started.
  pid_t informed_broker_ = 0;
};

}  // namespace berth
