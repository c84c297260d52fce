#include "ui/status_feed.hpp"

#include "os/clock.hpp"

namespace berth {

void StatusFeed::advance(Time now) {
  line_.advance(now);
  if (line_.is_busy() || now < due_) return;
  // On the clock's own beat, so that each step of a timeline gets one answer.
  due_ = Time((now.time_since_epoch() / interval_ + 1) * interval_);
  const auto deliver = [this](Result<BrokerMessage> answer) {
    auto reply = reply_as<StatusReply>(std::move(answer));
    on_status_(reply ? Result<Status>(std::move(reply->status)) : fail(reply.error()), monotonic_now());
  };
  line_.ask(question_, deliver, now);
}

}  // namespace berth
