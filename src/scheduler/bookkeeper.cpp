#include "scheduler/bookkeeper.hpp"

namespace berth {
namespace {

constexpr size_t kMaxSpareLeases = 256;

}  // namespace

PlacedLease& Bookkeeper::new_lease(LeaseId id) {
  if (state_.spare_leases.empty()) {
    const auto [entry, added] = state_.leases.try_emplace(id, PlacedLease{.id = id});
    ensure(added, "a new lease id");
    return entry->second;
  }
  SchedulerState::Leases::node_type& node = state_.spare_leases.back();
  node.key() = node.mapped().id = id;
  node.mapped().holds.clear();
  node.mapped().ram = 0;
  node.mapped().course = Course::runs;
  node.mapped().offer.reset();
  const auto outcome = state_.leases.insert(std::move(node));
  state_.spare_leases.pop_back();
  ensure(outcome.inserted, "a new lease id");
  return outcome.position->second;
}

void Bookkeeper::restore(PlacedLease lease, std::uint64_t admission) {
  PlacedLease& stored = new_lease(lease.id);
  stored = std::move(lease);
  open_accounts(stored, admission);
}

void Bookkeeper::open_accounts(PlacedLease& lease, std::uint64_t admission) {
  const bool is_claim = lease.course == Course::is_claim;
  if (lease.terms.preemptible || lease.course == Course::leaves) state_.givers.insert(lease.id);
  for (const Hold& hold : lease.holds) {
    state_.ledgers.at(hold.device)
        .open_account({.lease = lease.id,
                       .terms = lease.terms,
                       .reserved = hold.bytes,
                       .started = lease.started,
                       .admission = admission,
                       .is_claim = is_claim});
    state_.queue.add_held(lease.terms, hold.bytes);
  }
  if (lease.ram > 0) {
    state_.ledgers.at(state_.ram_device)
        .open_account({.lease = lease.id,
                       .terms = state_.ram_terms(lease.terms, lease.ram),
                       .reserved = lease.ram,
                       .started = lease.started,
                       .admission = admission,
                       .is_claim = is_claim});
  }
  count_in_quota(lease);
}

const PlacedLease& Bookkeeper::take_lease(LeaseId id) {
  auto node = state_.leases.extract(id);
  ensure(!node.empty(), "a held lease");
  for (const Hold& hold : node.mapped().holds) state_.queue.remove_held(node.mapped().terms, hold.bytes);
  state_.book.remove(node.mapped());
  state_.givers.erase(id);
  if (state_.spare_leases.size() == kMaxSpareLeases) state_.spare_leases.pop_back();
  return state_.spare_leases.emplace_back(std::move(node)).mapped();
}

void Bookkeeper::revoke(LeaseId id) {
  const PlacedLease& lease = take_lease(id);
  state_.appetites.forget(id);
  if (lease.ram > 0) state_.ledgers[state_.ram_device].cancel_account(id);
  for (const Hold& hold : lease.holds) state_.ledgers[hold.device].cancel_account(id);
}

void Bookkeeper::count_in_quota(PlacedLease& lease) {
  lease.kept_from_others = 0;
  if (!state_.book.is_active()) return;
  for (const Hold& hold : lease.holds) {
    if (lease.terms.exclusive || lease.terms.starts_alone)
      lease.kept_from_others += less(state_.ledgers[hold.device].ceiling(), hold.bytes);
  }
  state_.book.add(lease);
}

void Bookkeeper::count_all_in(Quotas quotas) {
  state_.book = QuotaBook(std::move(quotas));
  for (auto& [id, lease] : state_.leases) count_in_quota(lease);
}

void Bookkeeper::resize(LeaseId id, Size size, Time now) {
  PlacedLease& lease = state_.leases.at(id);
  state_.book.remove(lease);
  lease.terms.resize(size);
  for (Hold& hold : lease.holds) {
    state_.queue.remove_held(lease.terms, hold.bytes);
    hold.bytes = state_.ledgers[hold.device].resize_account(id, size, now);
    state_.queue.add_held(lease.terms, hold.bytes);
  }
  count_in_quota(lease);
}

void Bookkeeper::note_ready(LeaseId id) {
  PlacedLease& lease = state_.leases.at(id);
  state_.book.remove(lease);
  lease.terms.starts_alone = false;
  count_in_quota(lease);
  for (const Hold& hold : lease.holds) state_.ledgers[hold.device].note_ready(id);
}

// A claim is charged like a lease, so no rule has to know of it to leave its memory alone.
void Bookkeeper::add_claim(LeaseId id, std::vector<Hold> holds, Time now) {
  const Request& request = state_.queue.find(id)->request;
  PlacedLease claim{
      id, request.terms,    std::move(holds), now + state_.policy.max_preempt_grace, request.ram,
      0,  request.priority, Course::is_claim};
  claim.terms.untracked = claim.terms.starts_alone = false;
  for (Hold& hold : claim.holds) {
    if (const Ledger::Account* grown = state_.ledgers[hold.device].account(request.grows))
      hold.bytes = less(hold.bytes, grown->charge());
  }
  restore(std::move(claim), state_.next_admission++);
  state_.claims.push_back(id);
  state_.queue.edit(id, [](Request& waiter) { waiter.has_claim = true; });
}

void Bookkeeper::drop_claim(LeaseId id) {
  if (std::erase(state_.claims, id) == 0) return;
  revoke(id);
  state_.queue.edit(id, [](Request& waiter) { waiter.has_claim = false; });
}

Request Bookkeeper::withdraw(LeaseId id) {
  drop_claim(id);
  std::erase_if(state_.protections, [&](const Protection& protection) { return protection.request == id; });
  std::erase_if(state_.priority_holds, [&](const PriorityHold& hold) { return hold.waiter == id; });
  return state_.queue.take(id);
}

}  // namespace berth
