#include "scheduler/protection.hpp"

#include <algorithm>
#include <tuple>

namespace berth {
namespace {

Time end_of(const Ledger::Account& account) { return after(account.started, account.terms.time_limit); }

struct Prospect {
  Time start;
  /// Where `start` is unknown, the age of the oldest lease to wait for. Run times have a long tail, so the
  /// longer a job has run, the longer it is likely to go on.
  std::chrono::minutes age{};
  Bytes to_free = 0;
  DeviceSlot device = 0;

  auto operator<=>(const Prospect&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 errs
};

Prospect prospect_on(const Request& request, const Ledger& ledger, DeviceSlot device,
                     std::uint64_t first_newcomer, Time now) {
  const Bytes need = ledger.bytes_for(request.terms.size);
  const Bytes free = less(ledger.whole(), ledger.charged());
  const Bytes to_free =
      request.terms.exclusive ? ledger.charged() : less(need, std::min(free, ledger.available()));

  std::vector<std::tuple<Time, Duration, Bytes>> ends;
  for (const auto& account : ledger.accounts()) {
    // Counting on a newcomer's end would let more newcomers in, and those could outstay the bound.
    if (account.admission >= first_newcomer || account.frozen) continue;
    ends.emplace_back(std::min(end_of(account), account.expected_end),
                      account.terms.service ? kForever : now - account.started, account.charge());
  }
  std::ranges::sort(ends);
  Prospect prospect{now, {}, to_free, device};
  Bytes freed = 0;
  size_t jobs = ledger.jobs();
  for (const auto& [end, age, charge] : ends) {
    if (freed >= to_free && (ledger.max_jobs() == 0 || jobs < ledger.max_jobs())) break;
    prospect.start = std::max(now, end);
    if (end == kNever) prospect.age = std::chrono::floor<std::chrono::minutes>(age);
    freed += charge;
    --jobs;
  }
  return prospect;
}

}  // namespace

DeviceSet worth_protecting(const Request& request, const DeviceSet& candidates,
                           std::span<const Ledger> ledgers, Duration horizon, Time now) {
  const Terms& terms = request.terms;
  DeviceSet worthwhile;
  for (DeviceSlot device = 0; device < ledgers.size(); ++device) {
    if (!candidates[device]) continue;
    worthwhile[device] =
        terms.size.amount <= ledgers[device].eventual_room(terms.size.unit, terms.exclusive, horizon, now);
  }
  return worthwhile;
}

Protection protect(const Request& request, const DeviceSet& candidates, std::span<const Ledger> ledgers,
                   std::uint64_t first_newcomer, Time now) {
  std::vector<Prospect> prospects;
  for (DeviceSlot device = 0; device < ledgers.size(); ++device) {
    if (candidates[device])
      prospects.push_back(prospect_on(request, ledgers[device], device, first_newcomer, now));
  }
  ensure(prospects.size() >= request.device_count, "enough devices to protect");
  std::ranges::sort(prospects);
  prospects.resize(request.device_count);

  Protection protection{
      request.id, {}, first_newcomer, prospects.back().start, request.ram > 0, request.terms.preemptible};
  for (const Prospect& prospect : prospects) protection.devices.set(prospect.device);
  return protection;
}

Bytes spare_bytes(const Protection& protection, const Terms& wanted, const Ledger& ledger, Duration horizon,
                  Time now) {
  if (wanted.exclusive) return 0;
  Bytes spoken_for = ledger.bytes_for(wanted.size);
  size_t jobs = 1;
  for (const auto& account : ledger.accounts()) {
    if (account.frozen) continue;
    const bool gone_in_time = protection.start_by != kNever && end_of(account) <= protection.start_by;
    if (Ledger::is_lasting(account, horizon, now)) {
      ++jobs;
    } else if (account.admission >= protection.first_newcomer && !gone_in_time) {
      ++jobs;
      spoken_for += account.charge();
    }
  }
  if (ledger.max_jobs() != 0 && jobs >= ledger.max_jobs()) return 0;
  return less(ledger.eventually_available(horizon, now), spoken_for);
}

}  // namespace berth
