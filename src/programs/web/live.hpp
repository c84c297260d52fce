#pragma once

#include "programs/web/http_server.hpp"
#include "programs/web/own_queue.hpp"
#include "ui/status_feed.hpp"
#include "ui/timeline.hpp"

namespace berth {

/// What the page shows, as server-sent events. However many pages are open, it asks the broker once a second;
/// and it does so with none open, for the timelines.
class Live {
 public:
  Live(EventLoop& loop, HttpServer& server, OwnQueue& own_queue);

  void serve(HttpServer::ExchangeId id, const HttpRequest& request);
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const;

 private:
  /// One of the lengths of time that the page offers.
  struct Span {
    std::string_view name;
    Timeline timeline;
    std::vector<HttpServer::ExchangeId> streams;
  };

  void on_status(Result<Status> status, Time now);
  void on_event(const Event& event);
  /// Puts the most urgent of these three questions to the record, if any is due.
  void ask_the_record(Time now);
  void ask_for_day(Time now);
  void ask_for_finished(Time now);
  void ask_for_usage(Time now);
  [[nodiscard]] size_t count_streams();
  void push_to_all(const SharedText& text);

  HttpServer& server_;
  OwnQueue& own_queue_;
  StatusFeed feed_;
  BrokerLine history_line_;
  std::vector<Span> spans_;
  /// Those of the spans' streams that go to the user who runs this program.
  std::vector<HttpServer::ExchangeId> owners_streams_;
  /// Empty until the first answer.
  std::optional<Result<Status>> status_;
  Time status_time_;
  SharedText finished_;
  bool finished_is_stale_ = true;
  SharedText usage_;
  Time usage_due_ = kLongAgo;
  bool has_the_day_ = false;
  SharedText faults_;
  bool has_new_fault_ = false;
};

}  // namespace berth
