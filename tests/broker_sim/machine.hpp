#pragma once

#include <functional>
#include <map>
#include <random>
#include <stdexcept>
#include <vector>

#include "broker/host.hpp"
#include "devices/finder.hpp"

namespace berth::broker_sim {

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The simulated host: its clock, its processes and its cards. It is the truth that the brokers see only in
/// part, and it knows nothing of leases.
class Machine {
 public:
  static constexpr Bytes kCardBytes = 24 * kGiB;

  struct Entry {
    Process process;
    Uid uid = 0;
    Token mark = 0;
    /// By card.
    std::map<size_t, Bytes> memory;
    /// They are called when it ends.
    std::vector<std::function<void()>> watchers;
  };

  Machine(std::uint64_t seed, std::map<std::string_view, size_t>& tally) : random(seed), tally_(tally) {}

  std::uint64_t between(std::uint64_t least, std::uint64_t most) {
    return least + random() % (most - least + 1);
  }
  bool chance(std::uint64_t percent) { return random() % 100 < percent; }
  Duration up_to(Duration most) { return Duration(between(0, most.count())); }

  void count(std::string_view kind) { ++tally_[kind]; }
  void at(Time time, std::function<void()> action) {
    agenda_.emplace(std::max(time, now), std::move(action));
  }
  void within(Duration most, std::function<void()> action) { at(now + up_to(most), std::move(action)); }
  /// False if nothing is left to happen.
  bool step();

  ProcessId spawn(Uid uid, pid_t parent, Token mark, std::string name);
  /// Its memory is free at once.
  void end(ProcessId process);
  [[nodiscard]] Bytes used_on(size_t card) const;
  [[nodiscard]] Discovery discover() const;
  [[nodiscard]] Snapshot look_at(size_t card) const;
  [[nodiscard]] static std::string id_of(size_t card) { return formatted("GPU-{}", card); }

  std::mt19937_64 random;
  Time now = Time(std::chrono::hours(1));
  /// Every message is printed.
  bool is_traced = false;
  size_t cards = 1;
  /// As under `hidepid`: a user sees only their own processes.
  bool hides_processes = false;
  std::map<pid_t, Entry> processes;
  /// The files on the board by name, with their owners. The watchers hear of each name that is written.
  std::map<std::string, std::pair<Uid, std::string>> board;
  std::map<Uid, std::function<void(const std::string&)>> board_watchers;

 private:
  std::map<std::string_view, size_t>& tally_;
  std::multimap<Time, std::function<void()>> agenda_;
  pid_t last_pid_ = 100;
};

/// What one broker can learn of the machine.
class MachineHost final : public Host {
 public:
  MachineHost(Machine& machine, Uid uid, std::function<void(ProcessId)> on_end)
      : machine_(machine), uid_(uid), on_end_(std::move(on_end)) {}

  std::optional<Process> read_process(pid_t pid) override;
  std::optional<Uid> owner_of(pid_t pid) override;
  std::optional<Token> mark_of(pid_t pid) override;
  Time start_time(ProcessId process) override { return Time(Duration(process.start)); }
  bool may_be_work_of(Uid uid, pid_t pid) override { return owner_of(pid) == uid; }
  bool has_descendants(pid_t pid) override;
  bool has_nvidia_device_open(pid_t /*pid*/) override { return true; }
  bool is_anothers(pid_t pid) override;
  std::multimap<Token, ProcessId> marked() override;
  std::vector<ProcessId> members(Token token, Uid uid, std::span<const ProcessId> known) override;
  void watch(ProcessId process) override;
  std::string user_name(Uid uid) override { return formatted("uid {}", uid); }
  bool is_in_group(ClientId /*client*/, gid_t /*group*/) override { return false; }
  bool has_unread(ClientId /*client*/) override { return false; }

 private:
  [[nodiscard]] const Machine::Entry* visible(pid_t pid) const;

  Machine& machine_;
  Uid uid_;
  std::function<void(ProcessId)> on_end_;
};

}  // namespace berth::broker_sim
