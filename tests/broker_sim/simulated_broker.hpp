#pragma once

#include <deque>
#include <memory>

#include "broker/core.hpp"
#include "machine.hpp"
#include "memory_store.hpp"

namespace berth::broker_sim {

/// The real core of a broker, in a shell that can crash or be stopped between any two of its steps.
class SimulatedBroker {
 public:
  /// What a client is told. It has no message when its connection is lost.
  using Listener = std::function<void(const std::optional<BrokerMessage>&)>;

  SimulatedBroker(Machine& machine, Uid uid, Config config);

  /// Starts the broker if it is not running, as a client would.
  ClientId connect(Uid uid, ProcessId process, Listener listener);
  void send(ClientId client, ClientMessage message);
  void hang_up(ClientId client);

  void crash();
  void stop_for(Duration length);
  /// Null while no broker runs.
  [[nodiscard]] Core* core() { return core_.get(); }
  [[nodiscard]] Uid uid() const { return uid_; }
  [[nodiscard]] std::string socket() const { return formatted("/tmp/berth-{}/broker.sock", uid_); }

  MemoryStore store;

 private:
  struct Connection {
    Client client;
    Listener listener;
  };

  void start();
  void trace(std::string_view what, ClientId client, const auto& message) const;
  /// Has the event run by this very broker, once it is free to.
  void post(std::function<void()> event);
  /// Runs the next step of a turn a little later, unless the broker has crashed by then.
  void then(void (SimulatedBroker::*step)());
  void wake();
  void take_events_and_decide();
  void publish();
  void read_next_entry();
  void read_entry(const std::string& name);
  [[nodiscard]] std::string entry_name() const { return formatted("entry-{}", uid_); }
  void conclude();
  void send_answers();
  void begin_reading(DeviceSlot slot);

  Machine& machine_;
  Uid uid_;
  Config config_;
  std::optional<MachineHost> host_;
  std::unique_ptr<Core> core_;
  /// It counts the starts, so that nothing meant for one broker reaches the next.
  int life_ = 0;
  std::map<ClientId, Connection> connections_;
  ClientId last_client_ = 0;
  std::deque<std::function<void()>> events_;
  /// The entries that have been written since they were last read, and those that this turn has yet to read.
  std::set<std::string> written_;
  std::optional<std::set<std::string>> to_read_;
  bool is_in_turn_ = false;
  Time stopped_until_ = kLongAgo;
  Time alarm_ = kNever;
};

}  // namespace berth::broker_sim
