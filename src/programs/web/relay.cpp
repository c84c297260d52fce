#include "programs/web/relay.hpp"

#include "os/clock.hpp"

namespace berth {
namespace {

// After an answer it rests for this many times as long as the answer took.
constexpr int kRestFactor = 4;
constexpr Duration kLongestRest = std::chrono::seconds(1);

}  // namespace

void Relay::serve(HttpServer::ExchangeId id) { waiting_.push_back(id); }

void Relay::advance(Time now) {
  line_.advance(now);
  if (line_.is_busy() || waiting_.empty() || now < rested_) return;
  const auto deliver = [this, asked = now, ids = std::exchange(waiting_, {})](Result<BrokerMessage> answer) {
    const HttpResponse response = render_(std::move(answer));
    for (const HttpServer::ExchangeId id : ids) server_.respond(id, response);
    const Time answered = monotonic_now();
    rested_ = answered + std::min(kRestFactor * (answered - asked), kLongestRest);
  };
  line_.ask(question_, deliver, now);
}

Time Relay::next_deadline() const {
  return line_.is_busy() || waiting_.empty() ? line_.next_deadline() : rested_;
}

}  // namespace berth
