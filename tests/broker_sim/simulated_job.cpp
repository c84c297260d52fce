#include "simulated_job.hpp"

#include <algorithm>

namespace berth::broker_sim {

using namespace std::chrono_literals;

SimulatedJob::SimulatedJob(Machine& machine, SimulatedBroker& broker, Wish wish)
    : machine_(machine), broker_(broker), wish_(wish), front_(machine.spawn(wish.uid, 1, 0, "berth")) {
  ask();
}

void SimulatedJob::within(Duration most, std::function<void()> action) {
  machine_.within(most, [this, attempt = attempt_, action = std::move(action)] {
    if (attempt == attempt_) action();
  });
}

void SimulatedJob::ask() {
  constexpr Token kRandomBits = (Token{1} << 43U) - 1;
  state_ = State::waits;
  waits_since_ = machine_.now;
  request_ = {.token = (new_token(broker_.socket()) & ~kRandomBits) | (machine_.random() & kRandomBits),
              .holder = Holder::job,
              .terms = {.size = Size::of_bytes(wish_.bytes),
                        .service = wish_.is_server,
                        .preemptible = wish_.is_preemptible},
              .gpus = wish_.gpus,
              .timeout = kForever};
  // As in `berth run`, the keeper is there, with its mark, while the front waits.
  machine_.end(keeper_);
  keeper_ = machine_.spawn(wish_.uid, front_.pid, request_.token, kKeeperName);
  request_.extras.has_on_demand_command = wish_.is_server;
  request_.terms.is_server = wish_.is_served;
  request_.extras.preempt_grace = kGrace;
  request_.extras.preemptions = static_cast<std::uint32_t>(attempt_);
  connect();
}

void SimulatedJob::connect() {
  const auto connection = std::make_shared<ClientId>();
  *connection = connection_ =
      broker_.connect(wish_.uid, state_ == State::waits ? front_ : keeper_,
                      [this, connection](const std::optional<BrokerMessage>& message) {
                        if (*connection == connection_) hear(message);
                      });
  if (state_ == State::waits) return broker_.send(connection_, request_);
  broker_.send(connection_, Attach{lease_});
  broker_.send(connection_, CapReport{lease_.id, CapState::guard});
  broker_.send(connection_,
               GrowthReport{lease_.id, std::vector(wish_.gpus, limit_ > wish_.bytes ? limit_ : 0)});
  wanted_ = 0;
}

void SimulatedJob::stop_for(Duration length) {
  if (state_ != State::waits || std::exchange(is_stopped_, true)) return;
  machine_.count("stops of a waiter");
  machine_.processes.at(front_.pid).process.stopped = true;
  machine_.at(machine_.now + length, [this] {
    is_stopped_ = machine_.processes.at(front_.pid).process.stopped = false;
    waits_since_ = machine_.now;
    const ClientId connection = connection_;
    for (const auto& message : std::exchange(unread_, {})) {
      if (connection == connection_) hear(message);
    }
  });
}

void SimulatedJob::kill_keeper() {
  // With no keeper, nobody would run a server's command or tell the broker of growth.
  if (state_ != State::runs || keeper_.pid == 0 || wish_.is_server || wish_.is_greedy || wish_.is_served)
    return;
  machine_.count("kills of a keeper");
  machine_.end(std::exchange(keeper_, {}));
  broker_.hang_up(std::exchange(connection_, 0));
}

void SimulatedJob::stop() {
  is_ending_ = true;
  within(300ms, [this] { exit(Cause::stopped); });
}

Bytes SimulatedJob::promised_on(size_t card) const {
  const bool is_there = std::ranges::count(lease_.devices, card, &GrantedDevice::index) > 0;
  return state_ == State::runs && is_there ? std::min(limit_, wish_.bytes) : 0;
}

void SimulatedJob::hear(const std::optional<BrokerMessage>& message) {
  if (is_stopped_) return unread_.push_back(message);
  if (!message) {
    connection_ = 0;
    return within(50ms, [this] {
      if (connection_ == 0 && (state_ == State::waits || keeper_.pid != 0)) connect();
    });
  }
  if (const auto* waiting = std::get_if<Waiting>(&*message); waiting != nullptr && state_ == State::waits) {
    request_.id = waiting->id;
    request_.arrived = waiting->arrived;
  } else if (const auto* offer = std::get_if<Offer>(&*message)) {
    machine_.count("offers");
    broker_.send(connection_, Accept{offer->id});
  } else if (const auto* granted = std::get_if<Granted>(&*message)) {
    on_grant(*granted);
  } else if (const auto* answer = std::get_if<GrowAnswer>(&*message)) {
    on_grow_answer(*answer);
  } else if (const auto* order = std::get_if<Terminate>(&*message)) {
    on_terminate(*order);
  } else if (std::holds_alternative<Demand>(*message)) {
    unload();
  } else if (const auto* refused = std::get_if<Refused>(&*message)) {
    wanted_ = 0;
    if (state_ == State::runs && refused->error.code == ErrorCode::not_found)
      throw Violation(formatted("L{}: the broker has forgotten the lease of a living job", lease_.id));
    if (state_ == State::runs) return;
    if (refused->error.code != ErrorCode::system)
      throw Violation("a request was refused: " + refused->error.message);
    // The store was full, and its user tries again.
    broker_.hang_up(std::exchange(connection_, 0));
    within(1s, [this] { ask(); });
  }
}

void SimulatedJob::on_grant(const Granted& granted) {
  if (state_ == State::runs) {
    if (granted.lease.id != lease_.id) throw Violation(formatted("L{}: it was granted twice", lease_.id));
    machine_.count("reloads");
    limit_ = granted.lease.bytes_on_each();
    wanted_ = 0;
    return allocate(lease_.devices[0].index, limit_);
  }
  machine_.count("grants");
  state_ = State::runs;
  lease_ = granted.lease;
  request_.id = lease_.id;
  limit_ = wish_.bytes;
  lease_.keeper = keeper_;
  lease_.command = command_ = machine_.spawn(wish_.uid, keeper_.pid, lease_.token, "python");
  broker_.send(connection_, Started{lease_.id, keeper_.pid, command_.pid});
  broker_.send(connection_, CapReport{lease_.id, CapState::guard});
  // Many jobs allocate late, which is when a broker that goes by readings alone is wrong.
  for (const GrantedDevice& device : lease_.devices)
    within(wish_.length, [this, card = device.index] { allocate(card, limit_); });
  if (wish_.is_greedy)
    within(wish_.length, [this] { ask_for_more(wish_.bytes + machine_.between(1, 12) * kGiB); });
  machine_.at(machine_.now + wish_.length, [this, attempt = attempt_] {
    if (attempt == attempt_ && !wish_.is_served) exit(Cause::none);
  });
}

void SimulatedJob::allocate(size_t card, Bytes bytes) {
  Bytes& held = machine_.processes.at(command_.pid).memory[card];
  held = 0;
  if (machine_.used_on(card) + bytes > Machine::kCardBytes) {
    // Memory beyond a lease is promised to nobody.
    if (bytes > wish_.bytes) return;
    throw Violation(formatted("L{} of uid {}: it ran out of memory inside its lease", lease_.id, wish_.uid));
  }
  held = bytes;
}

void SimulatedJob::ask_for_more(Bytes bytes) {
  if (connection_ == 0 || wanted_ != 0) return;
  wanted_ = bytes;
  broker_.send(connection_, Grow{lease_.id, machine_.random(), lease_.devices[0].id, bytes});
}

void SimulatedJob::on_grow_answer(const GrowAnswer& answer) {
  if (answer.lease_bytes != 0) {
    return broker_.send(connection_, Acquire{.token = machine_.random(),
                                             .holder = Holder::job,
                                             .terms = {.size = Size::of_bytes(answer.lease_bytes)},
                                             .timeout = answer.timeout,
                                             .resizes = lease_.id});
  }
  const Bytes wanted = std::exchange(wanted_, 0);
  machine_.count(answer.bytes == 0 ? "refused growths" : "growths");
  if (answer.bytes == 0 || wish_.is_server) return;
  limit_ = wanted;
  within(300ms, [this] { allocate(lease_.devices[0].index, limit_); });
}

void SimulatedJob::unload() {
  if (!wish_.is_server) throw Violation(formatted("L{}: it is told to unload, and is no server", lease_.id));
  within(200ms, [this, connection = connection_] {
    if (connection != connection_) return;
    machine_.count("unloadings");
    allocate(lease_.devices[0].index, limit_ = 0);
    broker_.send(connection_, Freed{lease_.id});
    machine_.at(machine_.now + 1s + machine_.up_to(8s), [this, attempt = attempt_] {
      if (attempt == attempt_ && limit_ == 0) ask_for_more(wish_.bytes);
    });
  });
}

void SimulatedJob::on_terminate(const Terminate& order) {
  if (order.ending.cause == Cause::stopped && wish_.is_served && (is_ending_ || state_ == State::is_done))
    return;
  if (!is_preemption(order.ending.cause) || !wish_.is_preemptible)
    throw Violation(
        formatted("L{}: it is ended without having agreed to it: {}", lease_.id, order.ending.why));
  if (state_ != State::runs || std::exchange(is_ending_, true)) return;
  machine_.count(order.ending.cause == Cause::preempted ? "preemptions" : "preemptions for servers");
  within(kGrace, [this] { exit(Cause::preempted); });
}

void SimulatedJob::exit(Cause cause) {
  ++attempt_;
  is_ending_ = false;
  wanted_ = 0;
  machine_.end(command_);
  broker_.send(connection_, Finish{lease_.id, cause});
  broker_.hang_up(std::exchange(connection_, 0));
  machine_.end(std::exchange(keeper_, {}));
  if (cause == Cause::preempted) return ask();
  state_ = State::is_done;
  machine_.end(front_);
}

}  // namespace berth::broker_sim
