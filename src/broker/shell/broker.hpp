#pragma once

#include <deque>

#include "broker/core.hpp"
#include "broker/record/history.hpp"
#include "broker/shell/board_link.hpp"
#include "broker/shell/config_file.hpp"
#include "broker/shell/event_commands.hpp"
#include "broker/shell/history_desk.hpp"
#include "broker/shell/lease_store.hpp"
#include "broker/shell/monitor.hpp"
#include "broker/shell/real_host.hpp"
#include "broker/shell/server.hpp"
#include "os/own_files.hpp"

namespace berth {

struct BrokerSetup {
  Paths paths;
  ConfigFile config;
  LeaseStore store;
  StoredState stored;
  Fd listener;
  /// It started by itself, so it may also end by itself after a long idle.
  bool ends_when_idle = false;
};

/// The shell around the core, and the broker's loop. It passes on what the sockets, the drivers and the
/// kernel say, and carries out what the core has put in its outbox. It decides nothing about leases.
class Broker {
 public:
  explicit Broker(BrokerSetup setup);

  /// Returns when it is stopped.
  void run();

 private:
  /// Call it before each call into the core.
  void enter_core();
  void on_client_message(const Client& client, ClientMessage message);
  void reload_config();
  void turn();
  void keep_probe_running();
  void empty_outbox();
  void answer_status_askers();
  void start_runner();
  [[nodiscard]] Time next_turn() const;
  void watch_for_the_end();
  /// Ends this broker if its socket, lock or store is no longer its own, so that the next one can take over.
  void check_own_files(Time now);

  bool ends_when_idle_;
  ConfigFile config_file_;
  LeaseStore store_;
  EventLoop loop_;
  Server server_;
  RealHost host_;
  Core core_;
  Monitor monitor_{loop_, core_, [this] { enter_core(); }};
  BoardLink board_{loop_, core_};
  History history_{core_.self.paths.state_folder, core_.day};
  HistoryDesk history_desk_{loop_, server_, history_, core_};
  EventCommands event_commands_{core_.config};
  std::optional<ProbeProcess> probe_;
  std::optional<Worker> runner_starter_;
  std::deque<StatusAsker> status_askers_;

  std::optional<EventLoop::Watch> signals_;
  std::optional<EventLoop::Watch> folder_changes_;
  OwnFiles own_files_;
  Time files_checked_ = kLongAgo;
  bool is_displaced_ = false;
  Time next_config_look_ = kLongAgo;
  Time idle_since_ = kNever;
};

}  // namespace berth
