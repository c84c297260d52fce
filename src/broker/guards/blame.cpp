#include "broker/guards/blame.hpp"

#include "base/text.hpp"
#include "broker/board/shadows.hpp"
#include "broker/core.hpp"

namespace berth {
namespace {

constexpr size_t kMostTakersNamed = 3;
// A program can take this long from a failed allocation to its exit.
constexpr Duration kTimeToFail = std::chrono::seconds(15);

const Holding::Use* use_on(const Holding& holding, DeviceSlot slot) {
  const auto use = std::ranges::find(holding.uses, slot, &Holding::Use::device);
  return use == holding.uses.end() || !use->known ? nullptr : &*use;
}

bool is_part_of(LeaseTable& leases, const Holding& part, LeaseId whole) {
  const Holding* lease = &part;
  while (lease != nullptr && lease->record.id != whole) lease = leases.find(lease->record.parent);
  return lease != nullptr;
}

/// The bytes that someone has taken, and the words for it.
using Taker = std::pair<Bytes, std::string>;

void add_neighbours(std::vector<Taker>& takers, LeaseTable& leases, const Holding& victim, DeviceSlot slot) {
  for (const auto& [id, holding] : leases.all()) {
    const Holding::Use* use = use_on(holding, slot);
    if (use == nullptr || use->observed <= use->reserved || is_part_of(leases, victim, id)) continue;
    takers.emplace_back(
        use->observed - use->reserved,
        formatted("{} ({}) used {} {}", holding.record.name, format_lease_id(id), format_bytes(use->observed),
                  use->reserved == 0 ? "of a GPU that was not its own"
                                     : "on a lease of " + format_bytes(use->reserved)));
  }
}

void add_foreign(std::vector<Taker>& takers, const Holding& victim, DeviceSlot slot, const Device& device,
                 Bytes foreign) {
  for (const ForeignHolder& holder : device.foreign) {
    const auto before = victim.theft.foreign_at_start.find({slot, holder.pid});
    const Bytes bytes = holder.bytes.value_or(0);
    foreign = less(foreign, bytes);
    takers.emplace_back(less(bytes, before == victim.theft.foreign_at_start.end() ? 0 : before->second),
                        formatted("{} (pid {}) used {} with no lease", holder.name.value_or("a process"),
                                  holder.pid, format_bytes(bytes)));
  }
  // What is listed for no process may be the job's own, which the driver is still freeing after its exit.
  if (use_on(victim, slot)->observed > 0)
    takers.emplace_back(
        foreign, formatted("{} was in use by programs that the driver does not list", format_bytes(foreign)));
}

// The largest come first, and only as many as it takes to explain what is lacking.
std::string name_takers(std::vector<Taker> takers, Bytes lacking) {
  std::ranges::stable_sort(takers, std::greater{}, &Taker::first);
  std::vector<std::string> named;
  for (auto& [bytes, words] : takers) {
    if (lacking == 0 || bytes == 0 || named.size() == kMostTakersNamed) break;
    lacking = less(lacking, bytes);
    named.push_back(std::move(words));
  }
  return join(named, ", and ");
}

}  // namespace

void note_foreign_at_start(Holding& holding, const DeviceTable& devices) {
  for (const Holding::Use& use : holding.uses) {
    for (const ForeignHolder& holder : devices[use.device].foreign)
      holding.theft.foreign_at_start[{use.device, holder.pid}] = holder.bytes.value_or(0);
  }
}

void note_who_took_memory(Core& core, DeviceSlot slot) {
  LeaseTable& leases = core.leases;
  const Device& device = core.devices[slot];
  // A pool is only an account, so going over it makes no allocation fail.
  if (device.info.is_pool()) return;
  const Ledger& ledger = leases.scheduler_for(0).ledgers()[slot];
  const Bytes free = less(ledger.usable(), ledger.used());
  for (auto& [id, holding] : leases.all()) {
    const Holding::Use* own = holding.record.holder == Holder::job ? use_on(holding, slot) : nullptr;
    if (own == nullptr || own->observed + free >= own->reserved) continue;
    std::vector<Taker> takers;
    add_neighbours(takers, leases, holding, slot);
    for (const Ledger::Account& account : ledger.accounts()) {
      if (!is_elsewhere(account.lease) || account.observed <= account.reserved) continue;
      takers.emplace_back(account.observed - account.reserved,
                          formatted("{} ({}) used {} on a lease of {}", name_of(core, account.lease),
                                    format_lease_id(account.lease), format_bytes(account.observed),
                                    format_bytes(account.reserved)));
    }
    const bool has_neighbour = !takers.empty();
    add_foreign(takers, holding, slot, device, ledger.foreign());
    std::string names = name_takers(std::move(takers), own->reserved - own->observed - free);
    if (names.empty()) continue;
    holding.theft.by = std::move(names);
    holding.theft.is_by_job = has_neighbour;
    holding.theft.seen = core.now;
  }
}

std::string who_took_memory(const Holding& holding, Duration sample_interval, Time now) {
  const bool is_recent = now < holding.theft.seen + kTimeToFail + sample_interval;
  return is_recent && !holding.measured.has_overrun ? holding.theft.by : "";
}

}  // namespace berth
