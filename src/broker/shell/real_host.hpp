#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "broker/shell/server.hpp"
#include "os/members.hpp"

namespace berth {

/// Answers the core's questions from /proc and the broker's sockets.
class RealHost final : public Host {
 public:
  RealHost(EventLoop& loop, const Server& server, std::function<void(ProcessId)> on_end)
      : loop_(loop), server_(server), on_end_(std::move(on_end)) {}

  /// Call it at the start of each turn. It polls the processes that have no pidfd.
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const { return polled_.empty() ? kNever : next_poll_; }

  std::optional<Process> read_process(pid_t pid) override { return berth::read_process(pid); }
  std::optional<Uid> owner_of(pid_t pid) override { return berth::owner_of(pid); }
  std::optional<Token> mark_of(pid_t pid) override { return berth::mark_of(pid); }
  Time start_time(ProcessId process) override { return berth::start_time(process); }
  bool may_be_work_of(Uid uid, pid_t pid) override { return berth::may_be_work_of(uid, pid); }
  bool has_descendants(pid_t pid) override { return !descendants(pid).empty(); }
  bool has_nvidia_device_open(pid_t pid) override;
  bool is_anothers(pid_t pid) override;
  std::multimap<Token, ProcessId> marked() override { return census().marked(); }
  std::vector<ProcessId> members(Token token, Uid uid, std::span<const ProcessId> known) override {
    return census().members(token, uid, known);
  }
  void watch(ProcessId process) override;
  std::string user_name(Uid uid) override;
  bool is_in_group(ClientId client, gid_t group) override { return server_.is_in_group(client, group); }
  bool has_unread(ClientId client) override { return server_.has_unread(client); }

  void forget_census() { census_.reset(); }

 private:
  [[nodiscard]] const Census& census() { return census_ ? *census_ : census_.emplace(); }

  EventLoop& loop_;
  const Server& server_;
  std::function<void(ProcessId)> on_end_;
  std::optional<Census> census_;
  std::map<ProcessId, EventLoop::Watch> watches_;
  std::set<ProcessId> polled_;
  Time next_poll_ = kLongAgo;
};

}  // namespace berth
