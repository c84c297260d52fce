#include "machine.hpp"

#include <algorithm>

namespace berth::broker_sim {
namespace {

// The core only asks whether a device has a reader. The readings come from Machine::look_at().
class UnusedReader final : public DeviceReader {
 public:
  Result<Snapshot> read(const ReadRequest& /*request*/) override {
    throw Violation("the core read a device itself");
  }
};

}  // namespace

bool Machine::step() {
  if (agenda_.empty()) return false;
  auto next = agenda_.extract(agenda_.begin());
  now = next.key();
  count("events");
  next.mapped()();
  return true;
}

ProcessId Machine::spawn(Uid uid, pid_t parent, Token mark, std::string name) {
  const ProcessId id{++last_pid_, static_cast<std::uint64_t>(now.time_since_epoch().count())};
  processes[id.pid] = {{.id = id, .parent = parent, .name = std::move(name)}, uid, mark};
  return id;
}

void Machine::end(ProcessId process) {
  auto ended = processes.extract(process.pid);
  if (!ended) return;
  for (auto& watcher : ended.mapped().watchers) at(now, std::move(watcher));
}

Bytes Machine::used_on(size_t card) const { return look_at(card).used; }

Discovery Machine::discover() const {
  Discovery found;
  for (std::uint32_t card = 0; card < cards; ++card)
    found.devices.push_back(
        {{id_of(card), card, "card", DeviceKind::nvidia}, std::make_shared<UnusedReader>()});
  return found;
}

Snapshot Machine::look_at(size_t card) const {
  Snapshot snapshot{kCardBytes, kCardBytes};
  for (const auto& [pid, entry] : processes) {
    const auto held = entry.memory.find(card);
    if (held == entry.memory.end() || held->second == 0) continue;
    snapshot.used += held->second;
    snapshot.processes.push_back({pid, held->second, held->second, false, true});
  }
  snapshot.loads.emplace();
  snapshot.load_percent = 0;
  return snapshot;
}

const Machine::Entry* MachineHost::visible(pid_t pid) const {
  const auto found = machine_.processes.find(pid);
  const bool is_visible =
      found != machine_.processes.end() && (!machine_.hides_processes || found->second.uid == uid_);
  return is_visible ? &found->second : nullptr;
}

std::optional<Process> MachineHost::read_process(pid_t pid) {
  return visible(pid) == nullptr ? std::nullopt : std::optional(visible(pid)->process);
}

std::optional<Uid> MachineHost::owner_of(pid_t pid) {
  return visible(pid) == nullptr ? std::nullopt : std::optional(visible(pid)->uid);
}

std::optional<Token> MachineHost::mark_of(pid_t pid) {
  return visible(pid) == nullptr || visible(pid)->mark == 0 ? std::nullopt
                                                            : std::optional(visible(pid)->mark);
}

bool MachineHost::has_descendants(pid_t pid) {
  return std::ranges::any_of(machine_.processes,
                             [&](const auto& entry) { return entry.second.process.parent == pid; });
}

bool MachineHost::is_anothers(pid_t pid) {
  return machine_.processes.contains(pid) && machine_.processes.at(pid).uid != uid_;
}

std::multimap<Token, ProcessId> MachineHost::marked() {
  std::multimap<Token, ProcessId> found;
  for (const auto& [pid, entry] : machine_.processes) {
    if (const auto mark = mark_of(pid)) found.emplace(*mark, entry.process.id);
  }
  return found;
}

std::vector<ProcessId> MachineHost::members(Token token, Uid uid, std::span<const ProcessId> /*known*/) {
  std::vector<ProcessId> found;
  for (const auto& [mark, process] : marked()) {
    if (mark == token && owner_of(process.pid) == uid) found.push_back(process);
  }
  return found;
}

void MachineHost::watch(ProcessId process) {
  const auto tell = [on_end = on_end_, process] { on_end(process); };
  if (!machine_.processes.contains(process.pid)) return machine_.at(machine_.now, tell);
  machine_.processes.at(process.pid).watchers.emplace_back(tell);
}

}  // namespace berth::broker_sim
