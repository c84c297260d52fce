#include "broker/leases/recovery.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "os/log.hpp"
#include "os/users.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// Keepers try to reconnect at least once a second.
constexpr Duration kGracePeriod = 3s;
constexpr Duration kCheckInterval = 20ms;

// The kernel lists a socket under its path even after the file has been removed.
bool has_living_predecessor(const std::string& socket) {
  constexpr std::string_view kListening = " 00010000 ";
  const std::string sockets = read_file("/proc/net/unix", 16U << 20U).value_or("");
  return std::ranges::count_if(split(sockets, '\n'), [&](std::string_view line) {
           return line.ends_with(' ' + socket) && line.find(kListening) != std::string_view::npos;
         }) > 1;
}

}  // namespace

Recovery::Recovery(LeaseTable& leases, std::string socket, const LeaseStore::Contents& stored, Time now)
    : leases_(leases),
      socket_(std::move(socket)),
      store_was_lost_(stored.may_lack_leases),
      has_predecessor_(store_was_lost_ && has_living_predecessor(socket_)),
      waits_in_full_(stored.set_aside.has_value()),
      ends_(now + kGracePeriod),
      next_check_(now) {
  if (const auto self = read_process(getpid())) own_start_ = self->id.start;
  const Census census;
  for (const auto& [token, process] : census.marked()) {
    const auto uid = is_token_for(token, socket_) ? owner_of(process.pid) : std::nullopt;
    if (uid && leases.find_by_token(*uid, token) == nullptr) awaited_.emplace(token, process);
  }
}

bool Recovery::is_over(Time now) {
  if (next_check_ == kNever) return true;
  if (now >= next_check_) {
    next_check_ = now + kCheckInterval;
    std::erase_if(awaited_, [](const auto& entry) { return !living(entry.second); });
  }
  if (now >= ends_ || (awaited_.empty() && !waits_in_full_)) next_check_ = kNever;
  return next_check_ == kNever;
}

bool Recovery::believes(pid_t holder, Token token, Time now) const {
  return store_was_lost_ && (has_predecessor_ || now < ends_ + 2s || mark_of(holder) == token);
}

void Recovery::hold_devices_for_unknown_jobs(const DeviceTable& devices, Time now) {
  if (!store_was_lost_ || is_noted_in_store_) return;
  if (!awaited_.empty()) make_leases_for_awaited(devices, now);
  is_noted_in_store_ = leases_.commit(now, true) && leases_.store().note_recovered();
}

void Recovery::make_leases_for_awaited(const DeviceTable& devices, Time now) {
  const Census census;
  for (const auto& [token, first] : std::exchange(awaited_, {})) {
    const auto marked = census.marked().find(token);
    const auto uid = marked == census.marked().end() ? std::nullopt : owner_of(marked->second.pid);
    if (!uid || leases_.find_by_token(*uid, token) != nullptr) continue;
    bool has_work = false;
    bool has_able_keeper = false;
    for (const ProcessId member : census.members(token, *uid, {})) {
      const Process process = living(member).value_or(Process{});
      has_work = has_work || process.name != kKeeperName;
      has_able_keeper = has_able_keeper || (process.name == kKeeperName && !process.stopped);
    }
    // A keeper that could have come back and has not is another broker's: a token has only a hash of the
    // socket.
    if (!has_work || (has_able_keeper && !has_predecessor_)) continue;
    LeaseRecord record{leases_.new_id(),
                       token,
                       Holder::job,
                       "a job of unknown size",
                       {.uid = *uid, .size = Size::of_bytes(1), .starts_alone = true}};
    record.started = record.renewed = now;
    record.findings.size_is_unknown = true;
    for (DeviceSlot slot = 0; slot < devices.size(); ++slot) {
      if (devices[slot].present) record.devices.push_back(devices.describe({slot, 1}));
    }
    if (record.devices.empty()) continue;
    log_line(formatted("{} stands for the job of pid {}, whose lease was lost with the store",
                       format_lease_id(record.id), marked->second.pid));
    if (auto restored = leases_.restore(std::move(record), 0); !restored) log_line(restored.error().message);
  }
}

std::optional<std::string> warn_of_other_brokers(std::string_view own_socket) {
  constexpr std::string_view kPrefix = " /tmp/berth-";
  constexpr std::string_view kSuffix = "/broker.sock";
  const std::string sockets = read_file("/proc/net/unix", 16U << 20U).value_or("");
  std::set<std::string> uids;
  for (const std::string_view line : split(sockets, '\n')) {
    const size_t at = line.find(kPrefix);
    if (at == std::string_view::npos || !line.ends_with(kSuffix) || line.substr(at + 1) == own_socket)
      continue;
    const std::string_view uid =
        line.substr(at + kPrefix.size(), line.size() - at - kPrefix.size() - kSuffix.size());
    if (const auto number = to_integer<Uid>(uid)) uids.insert(user_in_words(*number));
  }
  if (uids.empty()) return std::nullopt;
  return formatted(
      "another broker (of {}) serves these GPUs, and neither sees the other's leases until their memory is "
      "in use; "
      "ask an administrator to run one for the host (berthd --system)",
      join({uids.begin(), uids.end()}, ", "));
}

}  // namespace berth
