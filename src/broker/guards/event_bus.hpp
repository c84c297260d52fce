#pragma once

#include <atomic>

#include "broker/server.hpp"
#include "config/config.hpp"
#include "os/worker.hpp"

namespace berth {

/// Takes events to the clients that watch, and to the configured commands.
class EventBus {
 public:
  EventBus(const Config& config, Server& server) : config_(config), server_(server) {}

  void publish(Event event);
  /// For the kinds that come with every job: they are worth putting into words only if someone listens.
  [[nodiscard]] bool has_listeners() const { return has_watchers() || !config_.event_commands.empty(); }

  void add_watcher(ClientId client) { watchers_.insert(client); }
  void on_client_closed(ClientId client) { watchers_.erase(client); }
  [[nodiscard]] bool is_watcher(ClientId client) const { return watchers_.contains(client); }
  [[nodiscard]] bool has_watchers() const { return !watchers_.empty(); }

 private:
  void run_command(size_t index, const Event& event);

  /// One for each configured command, so that a slow one holds up only its own events.
  struct Runner {
    Worker worker;
    std::shared_ptr<std::atomic<size_t>> backlog = std::make_shared<std::atomic<size_t>>(0);
  };

  const Config& config_;
  Server& server_;
  std::set<ClientId> watchers_;
  std::map<size_t, Runner> runners_;
};

/// An event about a lease; `what` reads on from its name.
[[nodiscard]] Event lease_event(EventKind kind, const LeaseRecord& lease, std::string_view what);

}  // namespace berth
