// The scheduler's events and bookkeeping. Its choices are in scheduler_order.cpp.
#include "scheduler/scheduler.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr size_t kMaxSpareLeases = 256;

}  // namespace

void Scheduler::set_policy(SchedulerPolicy policy) {
  policy_ = policy;
  if (policy.max_overtakes == 0) protections_.clear();
}

DeviceSlot Scheduler::add_device(Ledger ledger) {
  ensure(ledgers_.size() < kMaxDevices, "room for another device");
  ledgers_.push_back(std::move(ledger));
  devices_changed_ = true;
  return static_cast<DeviceSlot>(ledgers_.size() - 1);
}

void Scheduler::describe_device(DeviceSlot device, std::string name, DevicePolicy policy) {
  ledgers_.at(device).describe(std::move(name), policy);
  devices_changed_ = true;
}

void Scheduler::set_health(DeviceSlot device, DeviceHealth health) {
  fenced_[device] = health.fence.has_value();
  ledgers_.at(device).set_health(std::move(health));
  devices_changed_ = true;
}

bool Scheduler::needs_reading(DeviceSlot device, Time now) const {
  const Ledger& ledger = ledgers_.at(device);
  if (ledger.is_reading()) return false;
  if (ledger.cooling() > 0 && ledger.is_reachable()) return true;
  return ledger.is_stale(now) && std::ranges::any_of(queue_.lanes(), [&](const Lane& lane) {
           return devices_needed(lane.key()).test(device);
         });
}

void Scheduler::record(DeviceSlot device, const Reading& reading, Time now) {
  Ledger& ledger = ledgers_.at(device);
  const bool was_known = ledger.has_been_read();
  const Bytes old_ceiling = ledger.ceiling();
  ledger.record(reading, now);
  if (!was_known || ledger.ceiling() != old_ceiling) devices_changed_ = true;
}

// A device that has never been read might be large enough: unknown is not zero.
DeviceSet Scheduler::large_enough_for(const Request& request) const {
  const Size size = request.terms.size;
  const Bytes least = size.unit == Size::Unit::bytes ? size.amount : 1;
  DeviceSet usable;
  for (DeviceSlot device = 0; device < ledgers_.size(); ++device) {
    const Ledger& ledger = ledgers_[device];
    const Bytes most = less(ledger.ceiling(), ledger.frozen());
    usable[device] =
        request.allowed[device] && device != ram_device_ && (!ledger.has_been_read() || least <= most);
  }
  return usable;
}

Result<> Scheduler::check_possible(const Request& request, const DeviceSet& usable) const {
  if (auto possible = check_ram(request); !possible || usable.count() >= request.device_count)
    return possible;
  const DeviceSet large_enough = large_enough_for(request);
  if (large_enough.count() >= request.device_count) {
    const DeviceSet permitted = large_enough & ever_within_quota(request);
    if (permitted.count() < request.device_count) return above_quota(request);
    DeviceSlot device = 0;
    while (!permitted[device] || !fenced_[device]) ++device;
    return fail(
        ErrorCode::no_healthy_device,
        "too few devices that could hold it are healthy: {} is fenced for {}; once it is repaired, resume it",
        ledgers_[device].name(), *ledgers_[device].health().fence);
  }
  std::vector<const Ledger*> allowed;
  for (DeviceSlot device = 0; device < ledgers_.size(); ++device) {
    if (request.allowed[device] && device != ram_device_) allowed.push_back(&ledgers_[device]);
  }
  if (allowed.size() < request.device_count) {
    return fail(ErrorCode::never_fits, "{} devices were asked for, but only {} can be used; ask for fewer",
                request.device_count, allowed.size());
  }
  const std::string size = format_size(request.terms.size);
  for (const Ledger* ledger : allowed) {
    const Bytes wanted = ledger->bytes_for(request.terms.size);
    if (ledger->frozen() == 0 || wanted > ledger->ceiling() || large_enough.any()) continue;
    return fail(ErrorCode::never_fits,
                "{} does not fit beside the {} that frozen grants keep of the {} on {}; release those, or "
                "ask for less",
                size, format_bytes(ledger->frozen()), format_bytes(ledger->ceiling()), ledger->name());
  }
  if (large_enough.any()) {
    return fail(ErrorCode::never_fits,
                "{} devices of {} were asked for, but only {} can hold that; ask for less",
                request.device_count, size, large_enough.count());
  }
  const Ledger& largest = **std::ranges::max_element(allowed, {}, &Ledger::ceiling);
  // In MiB too, since 23.47G and 23.5G both show as 23.5G.
  return fail(ErrorCode::never_fits,
              "{} is more than any device can hold; the largest, {}, holds {}: ask for {}M or less", size,
              largest.name(), format_bytes(largest.ceiling()), largest.ceiling() / kMiB);
}

Result<> Scheduler::submit(Request request) {
  ensure(request.terms.size.amount > 0 && request.device_count > 0, "a request for something");
  const DeviceSet usable = usable_by(request);
  if (auto possible = check_possible(request, usable); !possible) return possible;
  if (request.grows != 0) {
    if (auto allowed = check_growth_quota(request); !allowed) return allowed;
    if (auto safe = check_growth(request); !safe) return safe;
  }
  queue_.add(std::move(request), usable);
  return {};
}

void Scheduler::set_priority(LeaseId id, int priority) {
  if (queue_.find(id)->request.priority == priority) return;
  const DeviceSet usable = queue_.find(id)->lane->key().usable;
  Request request = queue_.take(id);
  request.priority = priority;
  queue_.add(std::move(request), usable);
}

Request Scheduler::withdraw(LeaseId id) {
  std::erase_if(protections_, [&](const Protection& protection) { return protection.request == id; });
  return queue_.take(id);
}

void Scheduler::recheck_waiters(Decisions& decisions) {
  devices_changed_ = false;
  std::vector<const Request*> waiters;
  for (const Lane& lane : queue_.lanes()) lane.list(waiters);
  for (const Request* waiter : waiters) {
    const LeaseId id = waiter->id;
    const DeviceSet usable = usable_by(*waiter);
    if (auto possible = check_possible(*waiter, usable); !possible) {
      withdraw(id);
      decisions.refused.emplace_back(id, std::move(possible.error()));
    } else if (usable != queue_.find(id)->lane->key().usable) {
      queue_.add(queue_.take(id), usable);
    }
  }
}

PlacedLease& Scheduler::new_lease(LeaseId id) {
  if (spare_leases_.empty()) {
    const auto [entry, added] = leases_.try_emplace(id, PlacedLease{.id = id});
    ensure(added, "a new lease id");
    return entry->second;
  }
  Leases::node_type& node = spare_leases_.back();
  node.key() = node.mapped().id = id;
  node.mapped().holds.clear();
  node.mapped().ram = 0;
  const auto outcome = leases_.insert(std::move(node));
  spare_leases_.pop_back();
  ensure(outcome.inserted, "a new lease id");
  return outcome.position->second;
}

void Scheduler::restore(PlacedLease lease) {
  PlacedLease& stored = new_lease(lease.id);
  stored = std::move(lease);
  open_accounts(stored);
}

void Scheduler::open_accounts(const PlacedLease& lease) {
  for (const Hold& hold : lease.holds) {
    ledgers_.at(hold.device)
        .open_account({.lease = lease.id,
                       .terms = lease.terms,
                       .reserved = hold.bytes,
                       .started = lease.started,
                       .admission = next_admission_});
    queue_.add_held(lease.terms.uid, hold.bytes);
  }
  if (lease.ram > 0) {
    ledgers_.at(ram_device_)
        .open_account({.lease = lease.id,
                       .terms = ram_terms(lease.terms, lease.ram),
                       .reserved = lease.ram,
                       .started = lease.started,
                       .admission = next_admission_});
  }
  book_.add(lease);
  ++next_admission_;
}

const PlacedLease& Scheduler::take_lease(LeaseId id) {
  auto node = leases_.extract(id);
  ensure(!node.empty(), "a held lease");
  for (const Hold& hold : node.mapped().holds) queue_.remove_held(node.mapped().terms.uid, hold.bytes);
  book_.remove(node.mapped());
  if (spare_leases_.size() == kMaxSpareLeases) spare_leases_.pop_back();
  return spare_leases_.emplace_back(std::move(node)).mapped();
}

void Scheduler::release(LeaseId id, Time now) {
  const PlacedLease& lease = take_lease(id);
  if (lease.ram > 0) ledgers_[ram_device_].close_account(id, now);
  for (const Hold& hold : lease.holds) {
    Ledger& ledger = ledgers_[hold.device];
    const Bytes frozen = ledger.frozen();
    ledger.close_account(id, now);
    if (ledger.frozen() != frozen) note_frozen_change(hold.device);
  }
}

void Scheduler::revoke(LeaseId id) {
  const PlacedLease& lease = take_lease(id);
  if (lease.ram > 0) ledgers_[ram_device_].cancel_account(id);
  for (const Hold& hold : lease.holds) ledgers_[hold.device].cancel_account(id);
}

void Scheduler::expect_end(LeaseId id, Time end) {
  for (const Hold& hold : leases_.at(id).holds) ledgers_[hold.device].expect_end(id, end);
}

void Scheduler::note_ready(LeaseId id) {
  PlacedLease& lease = leases_.at(id);
  lease.terms.starts_alone = false;
  for (const Hold& hold : lease.holds) ledgers_[hold.device].note_ready(id);
}

void Scheduler::set_yielded(LeaseId id, bool yielded) {
  for (const Hold& hold : leases_.at(id).holds) ledgers_[hold.device].set_yielded(id, yielded);
}

const PlacedLease* Scheduler::lease(LeaseId id) const {
  const auto found = leases_.find(id);
  return found == leases_.end() ? nullptr : &found->second;
}

Time Scheduler::next_deadline(Time now) const {
  Time deadline = kNever;
  if (queue_.empty()) return deadline;
  for (const Ledger& ledger : ledgers_) {
    if (ledger.patience_ends() > now) deadline = std::min(deadline, ledger.patience_ends());
  }
  return deadline;
}

std::vector<LeaseId> Scheduler::order_of_service(size_t limit) const {
  Bytes whole = 0;
  for (DeviceSlot device = 0; device < ledgers_.size(); ++device) {
    if (device != ram_device_) whole = std::max(whole, ledgers_[device].whole());
  }
  std::vector<LeaseId> order = queue_.fair_order(whole, limit);
  for (const Protection& protection : protections_) {
    if (order.size() < queue_.size() && std::ranges::count(order, protection.request) == 0)
      order.push_back(protection.request);
  }
  std::stable_partition(order.begin(), order.end(), [&](LeaseId id) {
    return std::ranges::find(protections_, id, &Protection::request) != protections_.end();
  });
  order.resize(std::min(order.size(), limit));
  return order;
}

}  // namespace berth
