#include "broker/guards/blame.hpp"

#include "base/text.hpp"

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

std::vector<std::string> neighbours_over_their_leases(LeaseTable& leases, const Holding& victim,
                                                      DeviceSlot slot) {
  std::vector<std::string> takers;
  for (const auto& [id, holding] : leases.all()) {
    const Holding::Use* use = use_on(holding, slot);
    if (use == nullptr || use->observed <= use->reserved || is_part_of(leases, victim, id)) continue;
    takers.push_back(formatted("{} ({}) used {} {}", holding.record.name, format_lease_id(id),
                               format_bytes(use->observed),
                               use->reserved == 0 ? "of a GPU that was not its own"
                                                  : "on a lease of " + format_bytes(use->reserved)));
    if (takers.size() == kMostTakersNamed) break;
  }
  return takers;
}

// The lease fitted when it was granted. So if no neighbour is over, it is foreign memory that has grown.
std::vector<std::string> foreign_takers(const Device& device, const Ledger& ledger, const Holding::Use& own,
                                        Bytes lacking) {
  std::vector<std::string> takers;
  Bytes listed = 0;
  for (const ForeignHolder& holder : device.foreign) {
    if (listed >= lacking || takers.size() == kMostTakersNamed || holder.bytes.value_or(0) == 0) break;
    listed += *holder.bytes;
    takers.push_back(formatted("{} (pid {}) used {} with no lease", holder.name.value_or("a process"),
                               holder.pid, format_bytes(*holder.bytes)));
  }
  if (listed >= lacking) return takers;
  // What is listed for no process may be the job's own, which the driver is still freeing after its exit.
  if (ledger.foreign() < lacking || own.observed == 0) return {};
  return {formatted("foreign memory grew to {}", format_bytes(ledger.foreign()))};
}

}  // namespace

void note_who_took_memory(LeaseTable& leases, DeviceSlot slot, const Device& device, Time now) {
  // A pool is only an account, so going over it makes no allocation fail.
  if (device.info.is_pool()) return;
  const Ledger& ledger = leases.scheduler_for(0).ledgers()[slot];
  const Bytes free = less(ledger.usable(), ledger.used());
  for (auto& [id, holding] : leases.all()) {
    const Holding::Use* own = holding.record.holder == Holder::job ? use_on(holding, slot) : nullptr;
    if (own == nullptr || own->observed + free >= own->reserved) continue;
    std::vector<std::string> takers = neighbours_over_their_leases(leases, holding, slot);
    if (takers.empty()) takers = foreign_takers(device, ledger, *own, own->reserved - own->observed - free);
    if (takers.empty()) continue;
    holding.taken_by = join(takers, ", and ");
    holding.taken_at = now;
  }
}

std::string who_took_memory(const Holding& holding, Duration sample_interval, Time now) {
  const bool is_recent = now < holding.taken_at + kTimeToFail + sample_interval;
  return is_recent && !holding.has_overrun ? holding.taken_by : "";
}

}  // namespace berth
