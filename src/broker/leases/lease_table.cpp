#include "broker/leases/lease_table.hpp"

#include "broker/leases/findings.hpp"
#include "broker/leases/growth.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr LeaseId kIdBlock = 100;
constexpr Duration kErasureDelay = 20ms;
constexpr Duration kCommitRetry = 1s;
constexpr size_t kReclaimedKept = 100;

bool is_in_use(const Scheduler* division) {
  const auto has_accounts = [](const Ledger& ledger) { return !ledger.accounts().empty(); };
  return division != nullptr &&
         (division->waiting_count() > 0 || std::ranges::any_of(division->ledgers(), has_accounts));
}

}  // namespace

ProcessId LeaseTable::anchor_of(const LeaseRecord& record) {
  if (record.holder == Holder::manual) return {};
  return record.holder == Holder::job ? record.keeper : record.owner;
}

LeaseId LeaseTable::new_id() { return next_id_++; }

void LeaseTable::reserve_id(LeaseId id) { next_id_ = std::max(next_id_, id + 1); }

Holding* LeaseTable::find(LeaseId id) {
  const auto found = holdings_.find(id);
  return found == holdings_.end() ? nullptr : &found->second;
}

const Holding* LeaseTable::find(LeaseId id) const {
  const auto found = holdings_.find(id);
  return found == holdings_.end() ? nullptr : &found->second;
}

Holding* LeaseTable::find_by_token(Uid uid, Token token) {
  const auto found = by_token_.find({uid, token});
  return found == by_token_.end() ? nullptr : find(found->second);
}

Holding* LeaseTable::find_by_anchor(ProcessId process) {
  const auto found = by_anchor_.lower_bound({process, 0});
  return found == by_anchor_.end() || found->first != process ? nullptr : find(found->second);
}

std::vector<const Holding*> LeaseTable::with_siblings(const Holding& holding) {
  if (holding.record.holder != Holder::process) return {&holding};
  std::vector<const Holding*> siblings;
  const ProcessId owner = holding.record.owner;
  for (auto entry = by_anchor_.lower_bound({owner, 0}); entry != by_anchor_.end() && entry->first == owner;
       ++entry) {
    if (const Holding* sibling = find(entry->second); sibling->record.parent == holding.record.parent)
      siblings.push_back(sibling);
  }
  return siblings.empty() ? std::vector{&holding} : siblings;
}

size_t LeaseTable::count_for(Uid uid) const {
  const auto found = count_by_user_.find(uid);
  return found == count_by_user_.end() ? 0 : found->second;
}

Scheduler& LeaseTable::scheduler_for(LeaseId parent) {
  if (parent == 0) return scheduler_;
  Holding& holding = holdings_.at(parent);
  if (!holding.division) {
    holding.division = std::make_unique<Scheduler>();
    holding.division->set_ram_device(kRamSlot);
    divided_.insert(parent);
    // Slots mean the same as in the host's scheduler; the devices that the lease does not hold are empty.
    for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
      const auto use = std::ranges::find(holding.uses, slot, &Holding::Use::device);
      const std::string name = formatted("{}'s part of {}", format_lease_id(parent), devices_[slot].label());
      const Bytes bytes = use == holding.uses.end() ? 0 : use->reserved;
      holding.division->add_device(Ledger::fixed(name, slot == kRamSlot ? holding.ram.reserved : bytes));
      holding.division->set_health(slot, {scheduler_.ledgers()[slot].health().fence});
    }
  }
  return *holding.division;
}

Holding& LeaseTable::add(LeaseRecord record, ClientId client, Time now) {
  const LeaseId id = record.id;
  Holding& holding = holdings_[id];
  for (const Hold& hold : scheduler_for(record.parent).lease(id)->holds) {
    holding.uses.push_back({hold.device, hold.bytes, 0, !record.terms.untracked});
  }
  holding.ram = {kRamSlot, record.ram_bytes, 0, !record.terms.untracked};
  if (record.parent != 0) ++holdings_.at(record.parent).parts;
  if (record.token != 0) by_token_[{record.terms.uid, record.token}] = id;
  ++count_by_user_[record.terms.uid];
  set_anchor(record);
  holding.record = std::move(record);
  if (holding.record.holder == Holder::manual) {
    set_expiry(holding);
  } else {
    attach(holding, client, now);
  }
  if (const LeaseRecord& kept = holding.record; kept.holder == Holder::process && kept.extras.due_after)
    scheduler_for(kept.parent).expect_end(id, after(kept.started, *kept.extras.due_after));
  unsaved_.insert(id);
  return holding;
}

Result<> LeaseTable::restore(LeaseRecord record, ClientId client, Time now) {
  // A part whose parent is unknown is charged to the device itself: too much, perhaps, but never too little.
  if (find(record.parent) == nullptr) record.parent = 0;
  record.terms.group = key_of_group(record.extras.group);
  PlacedLease lease{record.id, record.terms, {}, record.started, record.ram_bytes, 0, record.priority};
  if (record.ram_bytes > 0) devices_.list_ram();
  DeviceSet seen;
  for (const GrantedDevice& device : record.devices) {
    const auto slot = devices_.slot_for(device);
    if (!slot) return fail(slot.error());
    if (seen[*slot] || *slot >= scheduler_for(record.parent).ledgers().size()) {
      return fail(ErrorCode::invalid, "lease {} names a device twice, or one that its parent lacks",
                  format_lease_id(record.id));
    }
    seen.set(*slot);
    lease.holds.push_back({*slot, device.bytes});
  }
  if (record.ending) lease.course = Course::leaves;
  scheduler_for(record.parent).restore(std::move(lease));
  if (record.findings.is_unloaded) scheduler_for(record.parent).set_yielded(record.id, true);
  reserve_id(record.id);
  Holding& holding = add(std::move(record), client, now);
  holding.processes.is_unconfirmed = client == 0 && holding.record.holder != Holder::manual;
  const std::vector<Bytes> grown = holding.record.findings.grown;
  for (size_t index = 0; index < std::min(grown.size(), holding.uses.size()); ++index)
    set_growth(*this, holding, holding.uses[index], grown[index]);
  restore_findings(holding, scheduler_, now);
  return {};
}

void LeaseTable::set_anchor(const LeaseRecord& record) {
  if (anchor_of(record).pid != 0) by_anchor_.emplace(anchor_of(record), record.id);
  ++generation_;
}

void LeaseTable::set_expiry(const Holding& holding) {
  by_expiry_.emplace(holding.expires(), holding.record.id);
  scheduler_for(holding.record.parent).expect_end(holding.record.id, holding.expires());
}

void LeaseTable::detach(Holding& holding) {
  by_client_.erase({holding.client, holding.record.id});
  holding.client = 0;
  in_doubt_.erase(holding.record.id);
  by_sentinel_.erase({holding.processes.sentinel, holding.record.id});
}

void LeaseTable::attach(Holding& holding, ClientId client, Time now) {
  detach(holding);
  holding.client = client;
  holding.processes.is_unconfirmed = false;
  if (client == 0) holding.processes.detached = now;
  if (client == 0) in_doubt_.insert(holding.record.id);
  if (client != 0) by_client_.emplace(client, holding.record.id);
}

void LeaseTable::note_start(Holding& holding, ProcessId keeper, ProcessId command) {
  by_anchor_.erase({anchor_of(holding.record), holding.record.id});
  holding.record.keeper = keeper;
  holding.record.command = command;
  set_anchor(holding.record);
  unsaved_.insert(holding.record.id);
}

void LeaseTable::renew(Holding& holding, Duration ttl, Time from) {
  by_expiry_.erase({holding.expires(), holding.record.id});
  holding.record.ttl = ttl;
  holding.record.renewed = from;
  holding.finished = false;
  set_expiry(holding);
  unsaved_.insert(holding.record.id);
}

Result<> LeaseTable::shrink(Holding& holding, Size size, Time now) {
  if (is_in_use(holding.division.get())) {
    return fail(ErrorCode::invalid,
                "{} is divided among other leases, so it cannot shrink; let those end first",
                format_lease_id(holding.record.id));
  }
  scheduler_for(holding.record.parent).resize(holding.record.id, size, now);
  note_resize(holding);
  return {};
}

void LeaseTable::note_resize(Holding& holding) {
  LeaseRecord& record = holding.record;
  const PlacedLease& placed = *scheduler_for(record.parent).lease(record.id);
  record.terms = placed.terms;
  for (size_t index = 0; index < placed.holds.size(); ++index) {
    record.devices.at(index).bytes = holding.uses.at(index).reserved = placed.holds[index].bytes;
  }
  unsaved_.insert(record.id);
  if (!holding.division || is_in_use(holding.division.get())) return;
  holding.division.reset();
  [[maybe_unused]] const Scheduler& resized = scheduler_for(record.id);
}

void LeaseTable::note_reclaimed(Reclaimed lease) {
  if (reclaimed_.size() == kReclaimedKept) reclaimed_.pop_front();
  reclaimed_.push_back(std::move(lease));
}

void LeaseTable::note_ready(Holding& holding) {
  if (!std::exchange(holding.record.terms.starts_alone, false)) return;
  scheduler_for(holding.record.parent).note_ready(holding.record.id);
  unsaved_.insert(holding.record.id);
}

void LeaseTable::set_health(DeviceSlot slot, const DeviceHealth& health) {
  scheduler_.set_health(slot, health);
  for (const LeaseId parent : divided_) {
    if (slot < scheduler_for(parent).ledgers().size()) scheduler_for(parent).set_health(slot, {health.fence});
  }
}

bool LeaseTable::mark_finished(Holding& holding, Time now) {
  detach(holding);
  by_expiry_.erase({holding.expires(), holding.record.id});
  holding.finished = true;
  if (holding.parts > 0 && holding.record.holder == Holder::manual) {
    // Nothing else would tell a restarted broker that it is over.
    change(holding).renewed = now;
    holding.record.ttl = {};
  }
  return holding.parts == 0;
}

void LeaseTable::erase(Holding& holding, Time now) {
  const LeaseId id = holding.record.id;
  const LeaseId parent = holding.record.parent;
  const Uid uid = holding.record.terms.uid;
  scheduler_for(parent).release(id, now);
  if (find_by_token(uid, holding.record.token) == &holding) by_token_.erase({uid, holding.record.token});
  by_anchor_.erase({anchor_of(holding.record), id});
  --count_by_user_[uid];
  ++generation_;
  divided_.erase(id);
  unsaved_.erase(id);
  unerased_.push_back(id);
  commit_due_ = std::min(commit_due_, now + kErasureDelay);
  holdings_.erase(id);
  Holding* whole = find(parent);
  if (whole == nullptr) return;
  whole->last_part_ended = now;
  --whole->parts;
}

void LeaseTable::on_client_closed(ClientId client, Time now) {
  for (;;) {
    const auto held = by_client_.lower_bound({client, 0});
    if (held == by_client_.end() || held->first != client) return;
    attach(holdings_.at(held->second), 0, now);
  }
}

void LeaseTable::on_process_ended(ProcessId process) {
  for (auto entry = by_sentinel_.lower_bound({process, 0});
       entry != by_sentinel_.end() && entry->first == process; ++entry)
    in_doubt_.insert(entry->second);
}

Holding* LeaseTable::first_expired(Time now) {
  return by_expiry_.empty() || by_expiry_.begin()->first > now ? nullptr : find(by_expiry_.begin()->second);
}

Holding* LeaseTable::take_one_in_doubt() {
  Holding* holding = in_doubt_.empty() ? nullptr : find(*in_doubt_.begin());
  if (holding != nullptr) detach(*holding);
  return holding;
}

void LeaseTable::set_sentinel(Holding& holding, ProcessId member) {
  holding.processes.sentinel = member;
  holding.processes.is_unconfirmed = false;
  by_sentinel_.emplace(member, holding.record.id);
  ++generation_;
}

Result<> LeaseTable::commit(Store& store, Time now, bool at_once) {
  const bool ids_ran_out = next_id_ > stored_next_id_;
  if (unsaved_.empty() && !ids_ran_out && (unerased_.empty() || (!at_once && now < commit_due_))) return {};
  std::vector<const LeaseRecord*> saved;
  saved.reserve(unsaved_.size());
  for (const LeaseId id : unsaved_) saved.push_back(&holdings_.at(id).record);
  if (auto stored = store.commit(saved, unerased_, ids_ran_out ? next_id_ + kIdBlock : 0); !stored) {
    commit_due_ = now + kCommitRetry;
    return stored;
  }
  if (ids_ran_out) stored_next_id_ = next_id_ + kIdBlock;
  unsaved_.clear();
  unerased_.clear();
  commit_due_ = kNever;
  return {};
}

Result<> LeaseTable::commit_for_the_last_time(Store& store, Time now) {
  return commit(store, now, true).and_then([&] { return store.commit({}, {}, next_id_); });
}

Time LeaseTable::next_deadline() const {
  if (!in_doubt_.empty()) return kLongAgo;
  const Time expiry = by_expiry_.empty() ? kNever : by_expiry_.begin()->first;
  return std::min(commit_due_, expiry);
}

}  // namespace berth
