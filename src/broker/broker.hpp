#pragma once

#include "broker/config_file.hpp"
#include "broker/guards/health_watch.hpp"
#include "broker/leases/history.hpp"
#include "broker/leases/recovery.hpp"
#include "broker/reporter.hpp"
#include "broker/sampling/monitor.hpp"
#include "broker/waiting/on_demand.hpp"
#include "os/clock.hpp"
#include "os/paths.hpp"

namespace berth {

/// One turn at a time: take events, read devices, decide, record, and only then answer.
class Broker {
 public:
  struct Setup {
    Paths paths;
    ConfigFile config;
    LeaseStore store;
    LeaseStore::Contents stored;
    Fd listener;
    /// It started by itself, so it may also end by itself after a long idle.
    bool ends_when_idle = false;
  };

  explicit Broker(Setup setup);
  /// Until it is stopped.
  void run();

 private:
  struct PendingGrant {
    LeaseId id;
    ClientId client;
    Token token;
    std::optional<BrokerPhases> phases;
    /// The lease was there before, and stays even if this cannot be recorded.
    bool is_resize = false;
  };
  struct Question {
    Time asked;
    std::function<void(Time)> answer;
  };

  void restore(std::vector<LeaseRecord> records);
  void watch_for_the_end();
  void turn(Time now);
  [[nodiscard]] Time next_deadline(Time now) const;
  void reload_config();
  void record_and_announce(Time now);
  void connect_parts();
  void announce_grant(const Holding& holding, const PendingGrant& grant, Time now);
  /// Once every device has been read afresh, or has had its time.
  [[nodiscard]] Result<> answer_after_reading(Time now, std::function<void(Time)> answer);
  void answer_questions(Time now);
  [[nodiscard]] const std::string& status_line(Time now, size_t max_waiting);
  [[nodiscard]] BrokerStatus about() const;
  [[nodiscard]] std::vector<std::string> notices(Time now);

  // The clients' messages, in broker_messages.cpp. An error is sent as a refusal.
  void on_message(const Client& client, ClientMessage message);
  Result<> handle(const Client& client, Acquire& request, Time now);
  Result<> handle(const Client& client, const Accept& accept, Time now);
  Result<> handle(const Client& client, const Withdraw& withdraw, Time now);
  Result<> handle(const Client& client, const Query& query, Time now);
  Result<> handle(const Client& client, const Started& started, Time now);
  Result<> handle(const Client& client, const Lingering& lingering, Time now);
  Result<> handle(const Client& client, const Finish& finish, Time now);
  Result<> handle(const Client& client, Attach& attach, Time now);
  Result<> handle(const Client& client, const Release& release, Time now);
  Result<> handle(const Client& client, const Renew& renew, Time now);
  Result<> handle(const Client& client, const Cancel& cancel, Time now);
  Result<> handle(const Client& client, const GetStatus& request, Time now);
  Result<> handle(const Client& client, const Ping& ping, Time now);
  Result<> handle(const Client& client, const Stop& stop, Time now);
  // These are in queue_messages.cpp.
  Result<> handle(const Client& client, const GetUsage& request, Time now);
  Result<> handle(const Client& client, const GetHistory& request, Time now);
  Result<> handle(const Client& client, const Backlog& backlog, Time now);
  Result<> handle(const Client& client, const Change& change, Time now);
  [[nodiscard]] Result<> check_only(const Client& client, Acquire& request, Time now);
  [[nodiscard]] std::vector<UserBacklog> backlog_by_user() const;
  // These are in guard_messages.cpp.
  Result<> handle(const Client& client, const SetDevice& change, Time now);
  Result<> handle(const Client& client, const Watch& watch, Time now);
  Result<> handle(const Client& client, const GetGate& request, Time now);
  Result<> handle(const Client& client, const StartFeed& request, Time now);
  Result<> handle(const Client& client, const Feed& feed, Time now);
  Result<> handle(const Client& client, const Ready& ready, Time now);
  Result<> handle(const Client& client, CanFree& offer, Time now);
  Result<> handle(const Client& client, const Freed& freed, Time now);

  /// True if it was a shrink, and so is done; else `request` has been made into the request for the growth.
  [[nodiscard]] Result<bool> begin_resize(const Client& client, Acquire& request, Time now);
  [[nodiscard]] LeaseId proven_parent(const Client& client, LeaseId claimed);
  [[nodiscard]] Result<> take_back(const Client& client, LeaseRecord record);
  [[nodiscard]] Result<> cancel_one(const Client& client, CancelOutcome& outcome,
                                    std::optional<Census>& census, Time now);
  void refuse_request(ClientId client, Token token, Error error);
  [[nodiscard]] static Failure no_such_lease(LeaseId id);
  void take_away(Holding& holding, Time now);
  [[nodiscard]] Holding* held_through(const Client& client, LeaseId id);
  [[nodiscard]] Result<Holding*> controlled_by(const Client& client, LeaseId id);
  [[nodiscard]] Result<> check_controls(const Client& client, Uid owner, LeaseId id) const;
  [[nodiscard]] bool is_administrator(const Client& client) const;

  Paths paths_;
  bool ends_when_idle_;
  ConfigFile config_file_;
  const Config& config_;
  EventLoop loop_;
  Tally tally_;
  History history_;
  Scheduler scheduler_;
  DeviceTable devices_;
  LeaseTable leases_;
  Server server_;
  WaitingRoom room_;
  Monitor monitor_;
  EventBus events_;
  PressureWatch pressure_;
  HealthWatch health_;
  Gatekeeper gate_;
  OnDemand on_demand_;
  Reporter reporter_;
  std::optional<Recovery> recovery_;
  std::optional<EventLoop::Watch> signals_;
  std::optional<EventLoop::Watch> folder_changes_;

  /// New requests wait here during recovery, when a new id could still clash with a returning one.
  std::vector<std::pair<Client, Acquire>> deferred_;
  std::vector<PendingGrant> pending_grants_;
  std::vector<Question> questions_;
  /// Shared by all who asked in one turn.
  std::string status_line_;
  size_t status_line_max_waiting_ = 0;
  std::map<ClientId, UserBacklog> backlogs_;
  /// Every device has been read since the config last named others.
  bool knows_sizes_ = false;
  std::int64_t started_ms_ = wall_clock_ms(monotonic_now());
  /// Something has changed since the scheduler last ran, so the next turn must not wait.
  bool has_news_ = false;
  bool must_commit_ = false;
  std::string store_problem_;
  std::optional<std::string> damage_notice_;
  std::optional<std::string> other_brokers_;
  Time other_brokers_checked_ = kLongAgo;
  std::uint64_t mount_namespace_ = mount_namespace();
  Time idle_since_ = kNever;
  bool running_ = true;
};

}  // namespace berth
