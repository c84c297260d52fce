#include "scheduler/round.hpp"

#include <algorithm>

#include "scheduler/protector.hpp"

namespace berth {

void Round::run() {
  // Requests that could use these wait for their readings. Placing them elsewhere, or letting a later request
  // go first, would make the order depend on which driver call happened to return first.
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device)
    undecided_[device] =
        state_.ledgers[device].is_stale(now_) && now_ < state_.ledgers[device].patience_ends();
  const size_t for_bookings = decisions_.making_way.size();
  drop_hopeless_claims();
  while (const Request* next = choose_next()) start_or_await_reading(*next);
  spare_needless_givers(for_bookings);
}

void Round::start_or_await_reading(const Request& request) {
  const Lane::Entry& entry = *state_.queue.find(request.id);
  std::vector<Hold> holds = chooser_.place(entry, now_);
  if (chooser_.needs_cooling_bytes(request, holds)) {
    for (const Hold& hold : holds) undecided_.set(hold.device);
    if (request.ram > 0) undecided_.set(state_.ram_device);
    decisions_.imminent.push_back(request.id);
    return;
  }
  if (chooser_.had_no_choice(holds))
    state_.shortage.note_grant(request, holds[0].bytes, entry.lane->key().usable, now_);
  grant(request.id, std::move(holds));
}

// The claims that have their room once the jobs that are leaving have gone.
std::vector<LeaseId> Round::covered_claims() {
  state_.update_views();
  std::vector<LeaseId> covered = state_.claims;
  std::erase_if(covered, [&](LeaseId id) {
    return !planner_.needs_nobody_else(state_.queue.find(id)->request, state_.lease(id)->holds);
  });
  return covered;
}

// A later decision of the same round can free the memory for which a giver was chosen, before it is told.
void Round::spare_needless_givers(size_t first) {
  std::vector<MakingWay>& making_way = decisions_.making_way;
  if (making_way.size() == first) return;
  std::vector<LeaseId> covered = covered_claims();
  for (size_t index = making_way.size(); index-- > first;) {
    auto& [giver, for_whom] = making_way[index];
    state_.set_course(giver.id, Course::runs);
    const std::vector<LeaseId> still_covered = covered_claims();
    const auto needs_it = [&, &giver = giver](LeaseId claim) {
      // This comes first, since the request for which it was chosen may have been granted in this round.
      if (std::ranges::count(covered, claim) <= std::ranges::count(still_covered, claim)) return false;
      const PlacedLease* lease = state_.lease(giver.id);
      const Lane::Key& key = state_.queue.find(claim)->lane->key();
      return lease == nullptr ? key.frees_foreign : SchedulerState::offers(*lease, giver.way, key);
    };
    if (const auto other = std::ranges::find_if(covered, needs_it); other != covered.end()) {
      if (!needs_it(for_whom)) for_whom = *other;
      state_.set_course(giver.id, course_after(giver.way));
    } else {
      making_way.erase(making_way.begin() + static_cast<std::ptrdiff_t>(index));
      covered = still_covered;
    }
  }
  state_.update_views();
}

const Request* Round::choose_next() {
  for (;;) {
    state_.update_views();
    Protector(state_).update_protections(now_);
    for (const LeaseId id : state_.claims) {
      const Lane::Entry& entry = *state_.queue.find(id);
      if ((state_.devices_needed(entry.lane->key()) & undecided_).none() &&
          chooser_.fits(entry.request, now_))
        return &entry.request;
    }
    const auto [next, must_preempt] = first_in_turn();
    if (!must_preempt) return next;
    const DeviceSet needed = state_.devices_needed(state_.queue.find(next->id)->lane->key());
    DeviceSet& held = next->terms.preemptible ? held_by_preemptible_ : held_;
    if (!make_way_for(*next)) held |= needed;
  }
}

std::pair<const Request*, bool> Round::first_in_turn() {
  const auto first_of = [&](bool preemptible, const DeviceSet& undecided, const DeviceSet& held) {
    const Request* next = nullptr;
    // The order of service is that of a host on which those who can make way are not there at all.
    if (state_.can_make_way()) {
      const LookPastGivers look(state_);
      next = chooser_.next_to_start(preemptible, undecided | held, now_);
    }
    if (next != nullptr && chooser_.fits(*next, now_)) return std::pair(next, false);
    // Under strict order whoever fits passes nobody, and its start may open a free card to the next.
    if (next != nullptr && state_.policy.max_overtakes != 0) return std::pair(next, true);
    const Request* fitting = chooser_.next_to_start(preemptible, undecided, now_);
    return fitting != nullptr || next == nullptr ? std::pair(fitting, false) : std::pair(next, true);
  };
  const auto ordinary = first_of(false, undecided_, held_);
  if (ordinary.first != nullptr || state_.queue.empty() || !state_.queue.lanes().back().key().preemptible)
    return ordinary;
  // A preemptible job must not take what an ordinary request is about to be given.
  DeviceSet wanted = undecided_ | held_;
  for (const Lane& lane : state_.queue.lanes()) {
    const DeviceSet needed = state_.devices_needed(lane.key());
    if (!lane.key().preemptible && (needed & undecided_).any()) wanted |= needed;
  }
  return first_of(true, wanted, held_by_preemptible_);
}

bool Round::make_way_for(const Request& request) {
  const LeaseId id = request.id;
  if (request.is_optional || !request.may_claim) return false;
  std::optional<WayPlanner::Plan> plan;
  if (const LookPastGivers look(state_); chooser_.fits(request, now_))
    plan = planner_.plan(request, chooser_.devices_with_room(request.terms), chooser_.allowance());
  if (!plan) return false;
  for (const Giver& giver : plan->givers) {
    if (std::ranges::count(state_.claims, giver.id) > 0) {
      books_.drop_claim(giver.id);
    } else {
      state_.set_course(giver.id, course_after(giver.way));
      decisions_.making_way.push_back({giver, id});
    }
  }
  books_.add_claim(id, std::move(plan->holds), now_);
  return true;
}

// Its waiter then takes its turn again, and may preempt others.
void Round::drop_hopeless_claims() {
  for (const LeaseId id : std::vector(state_.claims)) {
    state_.update_views();
    const Lane::Entry& entry = *state_.queue.find(id);
    const std::vector<Hold>& holds = state_.lease(id)->holds;
    const auto is_stale = [&](DeviceSlot device) { return state_.ledgers[device].is_stale(now_); };
    const bool is_unknown = std::ranges::any_of(holds, is_stale, &Hold::device) ||
                            (entry.request.ram > 0 && is_stale(state_.ram_device));
    bool has_hope = !state_.is_gated(*entry.lane);
    if (has_hope && !is_unknown) {
      const LookPastGivers look(state_);
      has_hope = chooser_.fits(entry.request, now_) && planner_.needs_nobody_else(entry.request, holds);
      const DeviceSet with_room = chooser_.devices_with_room(entry.request.terms);
      has_hope =
          has_hope && std::ranges::all_of(holds, [&](const Hold& hold) { return with_room[hold.device]; });
    }
    if (!has_hope) books_.drop_claim(id);
  }
}

void Round::grant(LeaseId id, std::vector<Hold> holds) {
  DeviceSet chosen;
  for (const Hold& hold : holds) chosen.set(hold.device);
  // To a protection that began since its claim, it is no newcomer.
  const Ledger::Account* claim =
      state_.claims.empty() ? nullptr : state_.ledgers[holds[0].device].account(id);
  const std::uint64_t admission = claim != nullptr ? claim->admission : state_.next_admission++;
  const Request request = books_.withdraw(id);
  // A capped job grows in many small steps, which would use up a waiter's passes at once and so have the job
  // refused half way. They delay nobody for ever, since each job had to pass the waiter to start.
  const bool counts_as_pass = !request.is_optional && state_.policy.max_overtakes != kAnyOvertakes;
  state_.queue.note_grant(request, chosen, counts_as_pass ? state_.policy.max_overtakes : 0,
                          state_.book.is_active());
  // A head start is charged twice until the next reading, which errs on the safe side.
  if (request.grows == 0)
    books_.restore({id, request.terms, std::move(holds), now_, request.ram, 0, request.priority}, admission);
  if (request.grows != 0) books_.resize(request.grows, request.terms.size, now_);
  (request.grows == 0 ? decisions_.granted : decisions_.grown).push_back(id);
}

}  // namespace berth
