#pragma once

#include <deque>

#include "client/broker_session.hpp"

namespace berth {

/// A holder's tie to its lease: it keeps a connection to the broker, and finds the next broker if one dies.
class Tether {
 public:
  Tether(Paths paths, BrokerLink link, LeaseRecord lease)
      : session_(std::move(paths), std::move(link)), lease_(std::move(lease)) {
    // A job that needs no device has no lease, and so no broker to find.
    if (lease_.devices.empty()) session_.hang_up_until(kNever);
  }

  /// -1 while there is no broker.
  [[nodiscard]] int descriptor() const { return session_.descriptor(); }
  [[nodiscard]] Time next_deadline() const {
    if (!set_aside_.empty()) return kLongAgo;
    return released_ ? kNever : session_.next_deadline();
  }
  /// Counts the times that it has found a broker again. Each new connection has to be told of growth anew.
  [[nodiscard]] std::uint64_t attachments() const { return attachments_; }
  /// Someone else released the lease.
  [[nodiscard]] bool is_released() const { return released_; }

  void report_start(pid_t command);
  void report_lingering();
  void report_ready();
  /// It is sent again to each later broker.
  void report_cap(CapReport report);
  /// The answer comes from poll(): a Granted, or a Refused with the token that this returns.
  [[nodiscard]] Token ask_for_larger_lease(Bytes bytes, Duration timeout);
  /// The answer comes from poll() too, and has the token that this returns.
  [[nodiscard]] Token ask_to_grow(std::string device, Bytes bytes, Bytes pending_bytes);
  void report_growth(std::vector<Bytes> bytes) { session_.tell(GrowthReport{lease_.id, std::move(bytes)}); }
  void shrink(Bytes bytes);
  void report_freed(std::optional<std::string> failure) {
    session_.tell(Freed{lease_.id, std::move(failure)});
  }
  /// With no broker just now, nothing is lost: the next one sees that the processes are gone.
  void finish(std::optional<Cause> cause = {}, std::optional<int> exit_code = {}, std::string detail = {});
  /// Empty if no broker answers in time. What else arrives meanwhile is kept for poll().
  [[nodiscard]] std::optional<Usage> ask_for_usage(Time deadline, bool has_failed = false);
  void close() { session_.hang_up_until(kLongAgo); }
  [[nodiscard]] std::optional<BrokerLink> take_link() { return session_.take_link(); }
  void update(LeaseRecord lease) { lease_ = std::move(lease); }

  /// Reconnects if it is time to, and returns the next message for the holder that has arrived.
  [[nodiscard]] std::optional<BrokerMessage> poll(Time now);

 private:
  BrokerSession session_;
  LeaseRecord lease_;
  std::deque<BrokerMessage> set_aside_;
  bool lingering_ = false;
  std::optional<CapReport> cap_report_;
  bool ready_ = false;
  bool released_ = false;
  std::uint64_t attachments_ = 0;
};

}  // namespace berth
