#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "config/config.hpp"
#include "os/worker.hpp"
#include "protocol/event.hpp"

namespace berth {

/// Runs the commands that the config names for events.
class EventCommands {
 public:
  explicit EventCommands(const Config& config) : config_(config) {}

  void run_for(const Event& event);

 private:
  void run(size_t index, const Event& event);

  /// One for each configured command, so that a slow one holds up only its own events.
  struct Runner {
    Worker worker;
    std::shared_ptr<std::atomic<size_t>> backlog = std::make_shared<std::atomic<size_t>>(0);
  };

  const Config& config_;
  std::map<size_t, Runner> runners_;
};

}  // namespace berth
