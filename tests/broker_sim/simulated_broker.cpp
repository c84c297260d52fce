#include <cstdio>

#include "simulated_broker.hpp"

#include "broker/turn.hpp"
#include "broker/views/status_view.hpp"
#include "protocol/lines.hpp"

namespace berth::broker_sim {

using namespace std::chrono_literals;

SimulatedBroker::SimulatedBroker(Machine& machine, Uid uid, Config config)
    : machine_(machine), uid_(uid), config_(std::move(config)) {}

void SimulatedBroker::trace(std::string_view what, ClientId client, const auto& message) const {
  if (!machine_.is_traced) return;
  const std::chrono::duration<double> time = machine_.now.time_since_epoch();
  std::fputs(formatted("{:.4f} uid {} {} {}: {}", time.count(), uid_, what, client, encode(message)).c_str(),
             stdout);
}

void SimulatedBroker::start() {
  machine_.count("starts of a broker");
  host_.emplace(machine_, uid_, [this, life = life_](ProcessId process) {
    if (life == life_) post([this, process] { on_process_ended(*core_, process); });
  });
  const BrokerIdentity self{{.socket = socket()}, machine_.spawn(uid_, 1, 0, "berthd"), uid_, machine_.now};
  core_ = std::make_unique<Core>(self, config_, *host_, store);
  core_->board.own_name = entry_name();
  recover(*core_, store.load());
  for (const auto& [name, file] : machine_.board) written_.insert(name);
  machine_.board_watchers[uid_] = [this](const std::string& name) {
    written_.insert(name);
    if (core_->readings.is_anyone_interested && name != entry_name()) wake();
  };
  machine_.within(20ms, [this, life = life_] {
    if (life != life_) return;
    post([this] {
      on_discovery(*core_, machine_.discover());
      core_->readings.is_ready = true;
    });
  });
}

void SimulatedBroker::crash() {
  if (!core_) return;
  machine_.count("crashes of a broker");
  ++life_;
  machine_.end(core_->self.process);
  core_.reset();
  events_.clear();
  machine_.board_watchers.erase(uid_);
  to_read_.reset();
  is_in_turn_ = false;
  stopped_until_ = kLongAgo;
  alarm_ = kNever;
  for (auto& [id, connection] : std::exchange(connections_, {}))
    machine_.at(machine_.now + 1ms, [listener = std::move(connection.listener)] { listener(std::nullopt); });
}

void SimulatedBroker::stop_for(Duration length) {
  if (!core_ || stopped_until_ > machine_.now) return;
  machine_.count("stops of a broker");
  stopped_until_ = machine_.now + length;
  const pid_t pid = core_->self.process.pid;
  machine_.processes.at(pid).process.stopped = true;
  machine_.at(stopped_until_, [this, pid] {
    if (machine_.processes.contains(pid)) machine_.processes.at(pid).process.stopped = false;
  });
}

ClientId SimulatedBroker::connect(Uid uid, ProcessId process, Listener listener) {
  if (!core_) start();
  const ClientId id = ++last_client_;
  connections_[id] = {{id, {process.pid, uid}, process}, std::move(listener)};
  return id;
}

void SimulatedBroker::send(ClientId client, ClientMessage message) {
  if (!connections_.contains(client)) return;
  post([this, from = connections_.at(client).client, message = std::move(message)] {
    trace("hears", from.id, message);
    on_message(*core_, from, message);
  });
}

void SimulatedBroker::hang_up(ClientId client) {
  if (connections_.erase(client) > 0) post([this, client] { on_client_closed(*core_, client); });
}

void SimulatedBroker::post(std::function<void()> event) {
  events_.push_back(std::move(event));
  wake();
}

void SimulatedBroker::wake() {
  if (!std::exchange(is_in_turn_, true)) then(&SimulatedBroker::take_events_and_decide);
}

void SimulatedBroker::then(void (SimulatedBroker::*step)()) {
  // Now and then the broker loses its core for a while, in the middle of a turn.
  const Time due = std::max(machine_.now, stopped_until_) + machine_.up_to(machine_.chance(2) ? 20ms : 200us);
  machine_.at(due, [this, step, life = life_] {
    if (life != life_) return;
    if (machine_.now < stopped_until_) return then(step);
    (this->*step)();
  });
}

void SimulatedBroker::take_events_and_decide() {
  core_->now = machine_.now;
  for (const auto& event : std::exchange(events_, {})) event();
  for (const std::string& name : std::exchange(written_, {})) read_entry(name);
  decide(*core_);
  for (const auto& [slot, request] : std::exchange(core_->out.readings, {})) begin_reading(slot);
  then(&SimulatedBroker::publish);
}

void SimulatedBroker::publish() {
  const bool was_removed = core_->board.published.format != 0 && !machine_.board.contains(entry_name());
  if (std::exchange(core_->out.has_new_entry, false) || was_removed) {
    machine_.board[entry_name()] = {uid_, encode_entry(core_->board.published)};
    for (const auto& [uid, watcher] : machine_.board_watchers) watcher(entry_name());
  }
  then(&SimulatedBroker::read_next_entry);
}

// Each entry is read in a step of its own, so that the others can write in between.
void SimulatedBroker::read_next_entry() {
  if (!to_read_) to_read_ = std::exchange(written_, {});
  to_read_->erase(entry_name());
  if (to_read_->empty()) {
    to_read_.reset();
    return conclude();
  }
  read_entry(to_read_->extract(to_read_->begin()).value());
  then(&SimulatedBroker::read_next_entry);
}

void SimulatedBroker::read_entry(const std::string& name) {
  if (name == entry_name()) return;
  const auto file = machine_.board.find(name);
  if (file == machine_.board.end()) return on_board_news(*core_, {.name = name, .was_missed = true});
  auto entry = parse_entry(file->second.second);
  if (!entry) throw Violation("a broker's own entry " + entry.error().message);
  trace("reads", 0, BrokerMessage(Notice{0, file->second.second}));
  on_board_news(
      *core_,
      {.name = name, .owner = file->second.first, .entry = std::move(*entry), .read_by = machine_.now});
}

void SimulatedBroker::conclude() {
  const unsigned collisions = core_->board.collisions;
  conclude_turn(*core_);
  if (core_->board.collisions > collisions) machine_.count("grants that were backed out of");
  then(&SimulatedBroker::send_answers);
}

void SimulatedBroker::send_answers() {
  Outbox out = std::exchange(core_->out, {});
  for (const auto& [client, uid, question] : out.status_askers)
    out.send(client, StatusReply{status_of(*core_, question, uid)});
  for (auto& [client, message] : out.messages) {
    trace("tells", client, message);
    if (connections_.contains(client))
      machine_.at(machine_.now + 50us, [listener = connections_.at(client).listener,
                                        message = std::move(message)] { listener(message); });
  }
  is_in_turn_ = false;
  written_.erase(entry_name());
  if (!events_.empty() || (!written_.empty() && core_->readings.is_anyone_interested)) return wake();
  const Time deadline = next_deadline(*core_);
  if (deadline == kNever || (deadline >= alarm_ && alarm_ > machine_.now)) return;
  alarm_ = deadline;
  machine_.at(deadline, [this, life = life_] {
    if (life == life_) wake();
  });
}

// The card is looked at when the reading begins, so a slow one brings old news.
void SimulatedBroker::begin_reading(DeviceSlot slot) {
  Snapshot snapshot = machine_.look_at(core_->devices[slot].info.index);
  machine_.within(machine_.chance(1) ? 300ms : 3ms,
                  [this, slot, snapshot = std::move(snapshot), life = life_] {
                    if (life == life_) post([this, slot, snapshot] { on_snapshot(*core_, slot, snapshot); });
                  });
}

}  // namespace berth::broker_sim
