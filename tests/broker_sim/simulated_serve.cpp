#include "simulated_serve.hpp"

namespace berth::broker_sim {

using namespace std::chrono_literals;
using Phase = LifeCycle::Phase;

SimulatedServe::SimulatedServe(Machine& machine, SimulatedBroker& broker, std::list<SimulatedJob>& jobs,
                               Time closes_at)
    : machine_(machine),
      broker_(broker),
      jobs_(jobs),
      closes_at_(closes_at),
      bytes_(machine.between(4, 20) * kGiB),
      life_({.keep = machine.up_to(10s), .turn = machine.up_to(2s)}) {
  connect();
  poll();
}

void SimulatedServe::connect() {
  told_.reset();
  connection_ = broker_.connect(broker_.uid(), {}, [this](const auto& message) { hear(message); });
}

void SimulatedServe::hear(const std::optional<BrokerMessage>& message) {
  if (!message) connection_ = 0;
  const auto* order = message ? std::get_if<OrderServer>(&*message) : nullptr;
  if (order == nullptr || job_ == nullptr || order->token != job_->token()) return;
  if (order->order == ServerOrder::stop && traffic_.under_way > 0)
    throw Violation(formatted("L{}: it is told to stop with a request under way", job_->id()));
  machine_.count(order->order == ServerOrder::run     ? "servers that may stay after all"
                 : order->order == ServerOrder::drain ? "servers that drain"
                                                      : "servers that stop");
  life_.obey(order->order);
  advance();
}

void SimulatedServe::take_request() {
  ++traffic_.held;
  advance();
}

void SimulatedServe::poll() {
  if (connection_ == 0) connect();
  advance();
  if (machine_.now < closes_at_ || job_ != nullptr || has_requests())
    machine_.within(200ms, [this] { poll(); });
}

void SimulatedServe::admit() {
  --traffic_.held;
  ++traffic_.under_way;
  machine_.within(machine_.chance(10) ? 5s : 300ms, [this] {
    --traffic_.under_way;
    machine_.count("requests to servers");
    advance();
  });
}

void SimulatedServe::advance() {
  const Time now = machine_.now;
  if (job_ != nullptr && job_->state() == SimulatedJob::State::is_done) {
    if (life_.phase() != Phase::stopping)
      throw Violation(formatted("L{}: it is ended behind the back of `berth serve`", job_->id()));
    job_ = nullptr;
    life_.note_exit();
  }
  if (job_ != nullptr && life_.phase() == Phase::waiting_for_lease &&
      job_->state() == SimulatedJob::State::runs) {
    life_.note_granted(now);
    ready_at_ = now + machine_.up_to(500ms);
  }
  if (now >= ready_at_) life_.note_ready(now);
  while (life_.is_open() && traffic_.held > 0) admit();
  if (now >= closes_at_ && !has_requests()) life_.replace();
  const LifeCycle::Action action = life_.advance(traffic_, now);
  if (action == LifeCycle::Action::start)
    job_ = &jobs_.emplace_back(machine_, broker_,
                               SimulatedJob::Wish{broker_.uid(), bytes_, 1, 1s, false, false, false, true});
  if (job_ != nullptr && action == LifeCycle::Action::stop) job_->stop();

  ServerFacts facts = life_.facts(now);
  if (job_ != nullptr) job_->is_idle_server = facts.state == ServerState::idle;
  if (job_ != nullptr && job_->state() == SimulatedJob::State::runs) facts.token = job_->token();
  if (std::exchange(told_, facts) != facts) broker_.send(connection_, ServerReport{{facts}});
}

}  // namespace berth::broker_sim
