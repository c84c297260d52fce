#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "os/mark.hpp"
#include "os/process.hpp"
#include "os/socket.hpp"
#include "scheduler/request.hpp"

namespace berth {

/// Never reused. Zero is nobody.
using ClientId = std::uint64_t;

struct Client {
  ClientId id = 0;
  Credentials peer;
  /// Empty if the broker cannot see it.
  ProcessId process;
};

/// All that the broker's core may ask of the host. No call waits, and the simulation has a host of its own.
/// The calls about processes are those of os/process.hpp, os/mark.hpp and os/members.hpp.
class Host {
 public:
  Host() = default;
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  Host(Host&&) = delete;
  Host& operator=(Host&&) = delete;
  virtual ~Host() = default;

  [[nodiscard]] virtual std::optional<Process> read_process(pid_t pid) = 0;
  [[nodiscard]] virtual std::optional<Uid> owner_of(pid_t pid) = 0;
  [[nodiscard]] virtual std::optional<Token> mark_of(pid_t pid) = 0;
  [[nodiscard]] virtual Time start_time(ProcessId process) = 0;
  [[nodiscard]] virtual bool may_be_work_of(Uid uid, pid_t pid) = 0;
  [[nodiscard]] virtual bool has_descendants(pid_t pid) = 0;
  [[nodiscard]] virtual bool has_nvidia_device_open(pid_t pid) = 0;
  /// The process exists, and is another user's. This works where /proc does not show it.
  [[nodiscard]] virtual bool is_anothers(pid_t pid) = 0;
  /// These two look at every process of the host, once in a turn.
  [[nodiscard]] virtual std::multimap<Token, ProcessId> marked() = 0;
  [[nodiscard]] virtual std::vector<ProcessId> members(Token token, Uid uid,
                                                       std::span<const ProcessId> known) = 0;
  /// Has on_process_ended() called once the process has ended.
  virtual void watch(ProcessId process) = 0;

  [[nodiscard]] virtual std::string user_name(Uid uid) = 0;
  [[nodiscard]] virtual bool is_in_group(ClientId client, gid_t group) = 0;
  /// The client is slow to read what it has been sent.
  [[nodiscard]] virtual bool has_unread(ClientId client) = 0;

  /// Only if that very process still runs.
  [[nodiscard]] std::optional<Process> living(ProcessId id) {
    auto process = id.pid > 0 ? read_process(id.pid) : std::nullopt;
    return process && process->id == id && !process->ended ? process : std::nullopt;
  }
  [[nodiscard]] bool is_stopped(ProcessId id) { return living(id).value_or(Process{}).stopped; }
};

}  // namespace berth
