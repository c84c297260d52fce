#pragma once

#include <set>

#include "client/broker_link.hpp"
#include "config/config.hpp"
#include "os/side_command.hpp"

namespace berth {

/// The on-demand commands in this user's own config, which a waiter runs when the broker says that one would
/// help.
class ForeignServers {
 public:
  /// `say` takes a line for the user.
  explicit ForeignServers(void (*say)(std::string_view)) : say_(say) {}

  /// Takes what the broker says during a wait, or null if it is only time to look. Returns when to be called
  /// next.
  Time on_message(BrokerLink& link, const BrokerMessage* message);
  /// The next broker has to be told of them again.
  void on_new_connection() { offered_.clear(); }
  /// For a process that reaps all its children itself.
  void note_exit(pid_t pid, int wait_status) {
    if (running_) running_->note_exit(pid, wait_status);
  }

 private:
  void offer(BrokerLink& link, LeaseId id);

  void (*say_)(std::string_view);
  std::vector<ForeignServer> servers_;
  Time read_at_ = kLongAgo;
  /// The requests for which the broker has been told of them.
  std::set<LeaseId> offered_;
  LeaseId waiter_ = 0;
  std::optional<SideCommand> running_;
};

}  // namespace berth
