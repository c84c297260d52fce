#pragma once

#include "broker/parts.hpp"

namespace berth {

/// Answers the questions about the broker as a whole. Those that need new readings wait here for them.
class StatusDesk {
 public:
  explicit StatusDesk(BrokerParts& parts) : parts_(parts) {}

  Result<> handle(const Client& client, const GetStatus& request, Time now);
  Result<> handle(const Client& client, QueueReport& report, Time now);
  Result<> handle(const Client& client, const GetUsage& request, Time now);
  Result<> handle(const Client& client, const Ping& ping, Time now);
  Result<> handle(const Client& client, const Backlog& backlog, Time now);
  /// Once every device has been read afresh, or has had its time.
  [[nodiscard]] Result<> answer_after_reading(Time now, std::function<void(Time)> answer);
  void answer_questions(Time now);
  [[nodiscard]] BrokerStatus about() const;
  [[nodiscard]] std::vector<std::string> notices(Time now);
  [[nodiscard]] bool has_questions() const { return !questions_.empty(); }
  [[nodiscard]] Time next_deadline() const;

 private:
  struct Question {
    Time asked;
    std::function<void(Time)> answer;
  };

  [[nodiscard]] const std::string& status_line(Time now, size_t max_waiting);

  BrokerParts& parts_;
  const Paths& paths_ = parts_.paths;
  const Config& config_ = parts_.config;
  const ConfigFile& config_file_ = parts_.config_file;
  CounterBook& counters_ = parts_.counters;
  DeviceTable& devices_ = parts_.devices;
  LeaseTable& leases_ = parts_.leases;
  Server& server_ = parts_.server;
  Monitor& monitor_ = parts_.monitor;
  EventBus& events_ = parts_.events;
  Reporter& reporter_ = parts_.reporter;

  std::vector<Question> questions_;
  /// Shared by all who asked in one turn.
  std::string status_line_;
  size_t status_line_max_waiting_ = 0;
  std::int64_t started_ms_ = wall_clock_ms(monotonic_now());
  std::optional<std::string> other_brokers_;
  Time other_brokers_checked_ = kLongAgo;
};

}  // namespace berth
