#pragma once

#include "ui/broker_line.hpp"

namespace berth {

/// Asks for the status at an interval, through every loss of the broker.
class StatusFeed {
 public:
  using OnStatus = std::function<void(Result<Status>, Time now)>;

  StatusFeed(EventLoop& loop, Duration interval, OnStatus on_status, BrokerLine::OnEvent on_event = {})
      : line_(loop, std::move(on_event)), interval_(interval), on_status_(std::move(on_status)) {}

  /// Listing a long queue is what would make a view dear.
  void list_waiters(std::uint32_t most) { question_.max_waiting = most; }
  void list_ended_work() { question_.with_ended = true; }
  /// Asks at the next turn, without waiting for the interval.
  void refresh() { due_ = kLongAgo; }
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const { return line_.is_busy() ? line_.next_deadline() : due_; }

 private:
  BrokerLine line_;
  Duration interval_;
  OnStatus on_status_;
  GetStatus question_{0};
  Time due_ = kLongAgo;
};

}  // namespace berth
