// Leases that change size, and requests that already hold some of what they ask for.
#include <algorithm>

#include "scheduler/scheduler.hpp"

namespace berth {

void Scheduler::resize(LeaseId id, Size size, Time now) {
  PlacedLease& lease = leases_.at(id);
  book_.remove(lease);
  lease.terms.resize(size);
  for (Hold& hold : lease.holds) {
    queue_.remove_held(lease.terms.uid, hold.bytes);
    hold.bytes = ledgers_[hold.device].resize_account(id, size, now);
    queue_.add_held(lease.terms.uid, hold.bytes);
  }
  book_.add(lease);
}

void Scheduler::freeze(LeaseId id, Bytes resident, Time now) {
  resize(id, Size::of_bytes(resident), now);
  for (const Hold& hold : leases_.at(id).holds) {
    ledgers_[hold.device].freeze_account(id);
    note_frozen_change(hold.device);
  }
}

// Rechecking visits every waiter, so the lanes are asked first whether any could gain or lose the device.
void Scheduler::note_frozen_change(DeviceSlot device) {
  const Ledger& ledger = ledgers_[device];
  for (const Lane& lane : queue_.lanes()) {
    const Bytes largest = ledger.bytes_for({lane.key().unit, lane.largest()});
    if (!lane.key().usable[device] || largest > less(ledger.ceiling(), ledger.frozen()))
      devices_changed_ = true;
  }
}

void Scheduler::set_head_start(LeaseId id, std::vector<Hold> head_start) {
  const Request& request = queue_.find(id)->request;
  if (request.head_start == head_start) return;
  const DeviceSet usable = queue_.find(id)->lane->key().usable;
  if (request.head_start.empty() || head_start.empty()) {
    Request moved = queue_.take(id);
    moved.head_start = std::move(head_start);
    queue_.add(std::move(moved), usable);
  } else {
    // In place, so that its lane keeps its count of passes.
    queue_.request(id).head_start = std::move(head_start);
  }
}

// Such a request is judged like any other, against ledgers from which its own memory has been taken out.
void Scheduler::update_views() {
  views_.clear();
  for (const Lane& lane : queue_.lanes()) {
    if (lane.key().alone == 0) continue;
    const Request& request = queue_.find(lane.key().alone)->request;
    std::vector<Ledger>& view = views_[request.id] = ledgers_;
    for (const Hold& held : request.head_start) view[held.device].disregard_foreign(held.bytes);
    if (request.grows == 0) continue;
    for (const Hold& hold : leases_.at(request.grows).holds)
      view[hold.device].disregard_account(request.grows);
  }
}

std::span<const Ledger> Scheduler::ledgers_for(const Lane::Key& key) const {
  const auto view = key.alone == 0 ? views_.end() : views_.find(key.alone);
  return view != views_.end() && view->second.size() == ledgers_.size() ? view->second : ledgers_;
}

// A lease that is neither growing nor lasting ends in time, and so does one that has grown. So the growers
// are safe if there is an order in which each finds room while all the later ones still hold what they have.
Result<> Scheduler::check_growth(const Request& request) const {
  std::vector<const Request*> growers{&request};
  for (const Lane& lane : queue_.lanes()) {
    if (lane.key().alone != 0 && queue_.find(lane.key().alone)->request.grows != 0) lane.list(growers);
  }
  if (std::ranges::count(growers, request.grows, &Request::grows) > 1) {
    return fail(ErrorCode::invalid, "{} is already waiting to grow; let that end first",
                format_lease_id(request.grows));
  }
  const auto can_go_first = [&](const Request* grower) {
    return std::ranges::all_of(leases_.at(grower->grows).holds, [&](const Hold& hold) {
      const Ledger& ledger = ledgers_[hold.device];
      const Bytes needed = ledger.bytes_for(grower->terms.size);
      Bytes room = ledger.eventually_available(policy_.protect_horizon, request.arrived);
      Bytes held_by_others = 0;
      for (const Request* other : growers) {
        const Ledger::Account* account = ledger.account(other->grows);
        if (account == nullptr) continue;
        if (Ledger::is_lasting(*account, policy_.protect_horizon, request.arrived)) room += account->charge();
        if (other != grower) held_by_others += account->charge();
      }
      // One that would not fit even alone is not waiting for the other growers.
      return needed + held_by_others <= room || needed > room;
    });
  };
  for (auto next = std::ranges::find_if(growers, can_go_first); next != growers.end();
       next = std::ranges::find_if(growers, can_go_first)) {
    growers.erase(next);
  }
  if (growers.size() < 2 || growers[0] != &request) return {};
  return fail(ErrorCode::would_deadlock,
              "{} cannot grow to {}: {} is waiting to grow too, and each would wait for the other; release "
              "it and ask again",
              format_lease_id(request.grows), format_size(request.terms.size),
              format_lease_id(growers[1]->grows));
}

}  // namespace berth
