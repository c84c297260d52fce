#include "scheduler/priority_rules.hpp"

#include <algorithm>
#include <iterator>
#include <set>
#include <tuple>

namespace berth {
namespace {

// For each user. Those behind them get their turn to hold devices as these start.
constexpr size_t kMaxHoldingWaiters = 32;
constexpr size_t kMaxWaysToFree = 64;

// The most that another lease can take of the device such that the waiter still starts at the same moment,
// in whichever order the present leases end.
Bytes spare_beside(const Terms& waiter, const Ledger& ledger) {
  if (waiter.exclusive) return 0;
  const Bytes needed = ledger.bytes_for(waiter.size);
  const Bytes lacking = ledger.lacks_for(needed);
  if (lacking == 0) {
    const bool needs_last_place = ledger.max_jobs() != 0 && ledger.jobs() + 1 >= ledger.max_jobs();
    return needs_last_place ? 0 : less(ledger.available(), needed);
  }
  std::set<Bytes> too_little{0};
  std::optional<Bytes> least_enough;
  for (const Ledger::Account& account : ledger.accounts()) {
    for (const Bytes before : std::vector(too_little.begin(), too_little.end())) {
      const Bytes freed = before + account.charge();
      if (freed < lacking) too_little.insert(freed);
      if (freed >= lacking) least_enough = std::min(least_enough.value_or(freed), freed);
    }
    if (too_little.size() > kMaxWaysToFree) return 0;
  }
  return least_enough.value_or(lacking) - lacking;
}

}  // namespace

std::vector<DeviceSlot> PriorityRules::devices_for(const Request& waiter, const DeviceSet& open,
                                                   Time now) const {
  const Lane::Key& key = state_.queue.find(waiter.id)->lane->key();
  // A waiter that has to let another go first holds nothing, or they could all wait for one another.
  const auto is_behind = [&](DeviceSlot device) {
    return state_.policy.max_overtakes == 0 && precedence_.strictly_ahead(waiter, device, now) != nullptr;
  };
  if (!precedence_.is_ram_viable(key, now) || (key.ram > 0 && is_behind(state_.ram_device)) ||
      precedence_.owed_the_quota(waiter, now) != nullptr)
    return {};
  // It goes where the work that it outranks is most of what is in its way, and then where the least has to
  // end. Both only fall on a device that it holds, so it stays with its choice while that device drains.
  std::vector<std::tuple<bool, Bytes, Bytes, DeviceSlot>> ranks;
  const DeviceSet viable = precedence_.viable_devices(waiter, key, open, now);
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    if (!viable[device] || is_behind(device)) continue;
    const Ledger& ledger = state_.cleared_for(key)[device];
    Bytes outranked = 0;
    for (const Ledger::Account& account : ledger.accounts()) {
      if (account.terms.uid == key.uid && state_.lease(account.lease)->priority < key.priority)
        outranked += account.charge();
    }
    const Bytes lacking =
        key.exclusive ? ledger.charged() : ledger.lacks_for(ledger.bytes_for(waiter.terms.size));
    const Protection* protection = state_.protection_on(device, false);
    ranks.emplace_back(protection != nullptr && protection->request != waiter.id, less(lacking, outranked),
                       lacking, device);
  }
  if (ranks.size() < key.device_count) return {};
  std::ranges::sort(ranks);
  std::vector<DeviceSlot> devices;
  devices.reserve(key.device_count);
  for (size_t place = 0; place < key.device_count; ++place) devices.push_back(std::get<3>(ranks[place]));
  return devices;
}

std::vector<PriorityHold> PriorityRules::find_holds(Time now) const {
  std::vector<PriorityHold> holds;
  const auto& lanes = state_.queue.lanes();
  if (lanes.size() < 2 || state_.policy.max_overtakes == kAnyOvertakes) return holds;
  const Lane::Key* lowest = nullptr;
  size_t waiters_left = 0;
  for (auto lane = lanes.begin(); lane != lanes.end() && !lane->key().preemptible; ++lane) {
    const Lane::Key& key = lane->key();
    if (lowest == nullptr || lowest->uid != key.uid) {
      const auto is_anothers = [&](const Lane& other) { return other.key().party() != key.party(); };
      lowest = &std::prev(std::find_if(lane, lanes.end(), is_anothers))->key();
      waiters_left = kMaxHoldingWaiters;
    }
    if (key.priority == lowest->priority || state_.is_gated(*lane) || lane->first().has_claim ||
        lane->first().is_optional)
      continue;
    std::vector<const Request*> waiters;
    lane->list(waiters, waiters_left);
    DeviceSet open = key.usable;
    for (const Request* waiter : waiters) {
      if (open.count() < key.device_count) break;
      --waiters_left;
      const auto hold = [&](DeviceSlot device, const Terms& terms) {
        holds.push_back({waiter->id, key.uid, key.priority, device,
                         spare_beside(terms, state_.cleared_for(key)[device])});
      };
      const std::vector<DeviceSlot> devices = devices_for(*waiter, open, now);
      for (const DeviceSlot device : devices) {
        hold(device, waiter->terms);
        open.reset(device);
      }
      if (!devices.empty() && key.ram > 0)
        hold(state_.ram_device, SchedulerState::ram_terms(waiter->terms, key.ram));
    }
  }
  return holds;
}

const PriorityHold* PriorityRules::tightest_hold(DeviceSlot device, const Lane::Key& key,
                                                 LeaseId asker) const {
  const PriorityHold* tightest = nullptr;
  for (const PriorityHold& hold : state_.priority_holds) {
    if (hold.device == device && hold.outranks(key) && (tightest == nullptr || hold.spare < tightest->spare))
      tightest = &hold;
  }
  if (tightest == nullptr) return nullptr;
  // A lease that grows is running already, and the waiter may be waiting for its end. A request with a
  // protection, or with a claim on this device, has been promised its start.
  const Request* alone = key.alone == 0 ? nullptr : &state_.queue.find(key.alone)->request;
  const bool is_exempt =
      (alone != nullptr && (alone->grows != 0 || state_.ledgers[device].account(alone->id) != nullptr)) ||
      std::ranges::count(state_.protections, asker, &Protection::request) > 0;
  return is_exempt ? nullptr : tightest;
}

}  // namespace berth
