#pragma once

#include <list>

#include "programs/serve/life_cycle.hpp"
#include "simulated_job.hpp"

namespace berth::broker_sim {

/// A `berth serve` with one server: its real LifeCycle, and the jobs that this starts and stops.
class SimulatedServe {
 public:
  /// After `closes_at` it ends once it has served its requests.
  SimulatedServe(Machine& machine, SimulatedBroker& broker, std::list<SimulatedJob>& jobs, Time closes_at);

  void take_request();
  [[nodiscard]] bool has_requests() const { return traffic_.held + traffic_.under_way > 0; }

 private:
  void connect();
  void hear(const std::optional<BrokerMessage>& message);
  void poll();
  void advance();
  void admit();

  Machine& machine_;
  SimulatedBroker& broker_;
  std::list<SimulatedJob>& jobs_;
  Time closes_at_;
  Bytes bytes_;
  LifeCycle life_;
  Traffic traffic_;
  /// Null while it is stopped.
  SimulatedJob* job_ = nullptr;
  Time ready_at_ = kNever;
  ClientId connection_ = 0;
  std::optional<ServerFacts> told_;
};

}  // namespace berth::broker_sim
