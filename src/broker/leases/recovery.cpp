#include "broker/leases/recovery.hpp"

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/leases/ended_lease.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
// Keepers try to reconnect at least once a second.
constexpr Duration kGracePeriod = 3s;
constexpr Duration kCheckInterval = 20ms;

void make_leases_for_awaited(Core& core) {
  const auto all_marked = core.host.marked();
  for (const auto& [token, first] : std::exchange(core.recovery.awaited, {})) {
    const auto marked = all_marked.find(token);
    const auto uid = marked == all_marked.end() ? std::nullopt : core.host.owner_of(marked->second.pid);
    if (!uid || core.leases.find_by_token(*uid, token) != nullptr) continue;
    bool has_work = false;
    bool has_able_keeper = false;
    for (const ProcessId member : core.host.members(token, *uid, {})) {
      const Process process = core.host.living(member).value_or(Process{});
      has_work = has_work || process.name != kKeeperName;
      has_able_keeper = has_able_keeper || (process.name == kKeeperName && !process.stopped);
    }
    // A keeper that could have come back and has not is another broker's: a token has only a hash of the
    // socket.
    if (!has_work || (has_able_keeper && !core.self.has_predecessor)) continue;
    LeaseRecord record{core.leases.new_id(),
                       token,
                       Holder::job,
                       "a job of unknown size",
                       {.uid = *uid, .size = Size::of_bytes(1), .starts_alone = true}};
    record.started = record.renewed = core.now;
    record.findings.size_is_unknown = true;
    for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
      if (core.devices[slot].present) record.devices.push_back(core.devices.describe({slot, 1}));
    }
    if (record.devices.empty()) continue;
    core.out.log(formatted("{} stands for the job of pid {}, whose lease was lost with the store",
                           format_lease_id(record.id), marked->second.pid));
    if (auto restored = core.leases.restore(std::move(record), 0, core.now); !restored)
      core.out.log(restored.error().message);
  }
}

// A token is awaited for as long as any process carries it, since a waiter replaces its keeper when it
// connects again.
void forget_awaited_that_have_gone(Core& core) {
  auto& awaited = core.recovery.awaited;
  const auto lives = [&](const auto& entry) { return core.host.living(entry.second).has_value(); };
  if (std::ranges::all_of(awaited, lives)) return;
  const auto marked = core.host.marked();
  for (auto entry = awaited.begin(); entry != awaited.end();) {
    const auto [first, end] = marked.equal_range(entry->first);
    if (const auto living = std::find_if(first, end, lives); living != end) entry->second = living->second;
    entry = lives(*entry) ? std::next(entry) : awaited.erase(entry);
  }
}

}  // namespace

bool is_recovered(Core& core) {
  if (core.recovery.next_check == kNever) return true;
  if (core.now >= core.recovery.next_check) {
    core.recovery.next_check = core.now + kCheckInterval;
    forget_awaited_that_have_gone(core);
  }
  if (core.now >= core.recovery.ends || (core.recovery.awaited.empty() && !core.recovery.waits_in_full))
    core.recovery.next_check = kNever;
  return core.recovery.next_check == kNever;
}

bool believes_holder(const Core& core, pid_t holder, Token token) {
  return core.recovery.store_was_lost && (core.self.has_predecessor || core.now < core.recovery.ends + 2s ||
                                          core.host.mark_of(holder) == token);
}

void hold_devices_for_unknown_jobs(Core& core) {
  if (!core.recovery.store_was_lost || core.recovery.is_noted_in_store) return;
  if (!core.recovery.awaited.empty()) make_leases_for_awaited(core);
  core.recovery.is_noted_in_store =
      core.leases.commit(core.store, core.now, true) && core.store.note_recovered();
}

void recover(Core& core, StoredState stored) {
  core.scheduler.set_quotas(core.config.quotas);
  core.leases.go_on_from(stored.next_id);
  core.health.stored = std::move(stored.health);
  core.gate.by_hand = stored.gate;
  restore_bookings(core, std::move(stored.bookings));
  if (stored.set_aside) {
    core.damage_notice = formatted(
        "the lease store was damaged, and was moved to {}; running jobs' leases were rebuilt, but fences, "
        "drains, bookings and leases from `berth reserve` were lost",
        quote(*stored.set_aside));
    core.out.log(*core.damage_notice);
  }
  for (LeaseRecord& record : stored.leases) {
    if (auto restored = core.leases.restore(std::move(record), 0, core.now); !restored)
      core.out.log(restored.error().message);
  }
  for (LeaseRecord& record : stored.ended_by_reboot) {
    if (auto ended = as_ended_by_reboot(std::move(record))) core.out.history.push_back(std::move(*ended));
  }
  core.recovery = {.store_was_lost = stored.may_lack_leases,
                   .waits_in_full = stored.set_aside.has_value(),
                   .ends = core.now + kGracePeriod,
                   .next_check = core.now};
  for (const auto& [token, process] : core.host.marked()) {
    const auto uid =
        is_token_for(token, core.self.paths.socket) ? core.host.owner_of(process.pid) : std::nullopt;
    if (uid && core.leases.find_by_token(*uid, token) == nullptr)
      core.recovery.awaited.emplace(token, process);
  }
}

}  // namespace berth
