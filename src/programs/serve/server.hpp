#pragma once

#include "programs/serve/life_cycle.hpp"
#include "programs/serve/ready_probe.hpp"
#include "programs/serve/server_job.hpp"
#include "programs/serve/visit.hpp"

namespace berth {

constexpr size_t kMaxHeldRequests = 512;

/// One server: it holds the requests, and does to the job what its LifeCycle decides.
class Server {
 public:
  Server(EventLoop& loop, ServerSettings settings);

  [[nodiscard]] const ServerSettings& settings() const { return settings_; }
  /// A changed launch takes effect once the requests that are under way have finished.
  void change(ServerSettings settings);
  /// It serves the requests that it has, and then stops for good, unless change() comes first.
  void retire() { is_retired_ = true; }
  /// The same, but held requests get 503. With `at_once`, those under way are cut off.
  void shut_down(bool at_once);
  [[nodiscard]] bool is_retired() const { return is_retired_; }
  [[nodiscard]] bool is_gone() const { return is_retired_ && !job_ && visits_.empty(); }

  void receive(std::shared_ptr<Visit> visit);
  /// An order for another run than the present one is ignored.
  void obey(const OrderServer& order);
  /// For when a child of this process has ended.
  void reap(Time now);
  void advance(Time now);
  [[nodiscard]] Time next_deadline(Time now) const;
  [[nodiscard]] ServerFacts facts(Time now) const;

 private:
  [[nodiscard]] const std::string& name() const { return settings_.launch.name; }
  [[nodiscard]] Traffic traffic(Time now) const;
  void follow_start(Time now);
  void attend_to(Visit& visit, Time now);
  void attend_to_held(Visit& visit, Time now);
  void turn_away(Visit& visit, const Answer& answer);
  [[nodiscard]] Answer why_not_served(Time now) const;
  void act(LifeCycle::Action action, Time now);
  void fail_run(std::string_view code, const std::string& what, Time now);
  [[nodiscard]] std::string with_last_words(const std::string& what) const;

  EventLoop& loop_;
  ServerSettings settings_;
  LifeCycle life_;
  std::unique_ptr<ServerJob> job_;
  std::optional<ReadyProbe> probe_;
  /// In the order of their arrival.
  std::vector<std::shared_ptr<Visit>> visits_;
  Traffic traffic_;
  /// A visit has changed since advance() last counted them.
  bool has_news_ = false;
  bool is_retired_ = false;
  /// Why its last run failed, until it next becomes ready.
  std::string failure_code_;
  std::string failure_;
  Time granted_at_ = kLongAgo;
  std::uint64_t requests_ = 0;
  std::uint64_t starts_ = 0;
};

}  // namespace berth
