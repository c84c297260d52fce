#include "scheduler/wait_queue.hpp"

#include <set>
#include <tuple>

namespace berth {
namespace {

using Passer = Lane::Passer;

// So many idle groups of one party are remembered in any case.
constexpr size_t kIdleGroupsKept = 256;

Bytes bytes_if_granted(const Request& request, Bytes whole) {
  const Size size = request.terms.size;
  return (size.unit == Size::Unit::bytes ? size.amount : part_of(whole, size.amount)) * request.device_count;
}

}  // namespace

void WaitQueue::enter_group(const Terms& terms) {
  Standing& standing = standings_[terms.party()];
  if (standing.groups.size() >= standing.tidy_at) {
    std::set<GroupKey> waiting{terms.group};
    for (const Lane& lane : lanes_) {
      if (lane.key().party() == terms.party()) waiting.insert(lane.key().group);
    }
    std::erase_if(standing.groups, [&](const auto& group) {
      return group.second.held == 0 && !waiting.contains(group.first);
    });
    standing.tidy_at = 2 * standing.groups.size() + kIdleGroupsKept;
  }
  std::ignore = standing.of_group(terms.group);
}

namespace {

// A lease that grows is running already, and one with a claim has been promised its start.
Pace pace_of_lane(const Request& request) {
  Pace pace = request.terms.pace;
  if (!pace.is_paced || request.grows != 0 || request.has_claim) return {};
  if (pace.kind != 0) pace.expected = {};
  return pace;
}

}  // namespace

void WaitQueue::add(Request request, const DeviceSet& usable) {
  const Terms& terms = request.terms;
  const Lane::Key key{terms.uid,
                      request.priority,
                      terms.size.unit,
                      terms.exclusive,
                      request.device_count,
                      usable,
                      request.ignores_gate,
                      request.grows != 0 || !request.head_start.empty() || request.has_claim ? request.id : 0,
                      request.ram,
                      terms.preemptible,
                      request.planned_length,
                      request.frees_foreign,
                      is_elsewhere(request.id),
                      request.is_protected_elsewhere,
                      terms.group,
                      pace_of_lane(request)};
  if (terms.group != 0) enter_group(terms);
  latest_arrival_ = std::max(latest_arrival_, request.arrival());
  auto lane = std::ranges::find_if(lanes_, [&](const Lane& candidate) {
    const Lane::Key& other = candidate.key();
    return other == key || other.party() > key.party() ||
           (other.party() == key.party() && other.priority < key.priority);
  });
  if (lane == lanes_.end() || lane->key() != key) lane = lanes_.emplace(lane, key);
  const auto [entry, added] = entries_.try_emplace(request.id);
  ensure(added, "a new request id");
  entry->second.request = std::move(request);
  lane->insert(entry->second);
}

void WaitQueue::edit(LeaseId id, const std::function<void(Request&)>& change) {
  const DeviceSet usable = find(id)->lane->key().usable;
  Request request = take(id);
  change(request);
  add(std::move(request), usable);
}

Request WaitQueue::take(LeaseId id) {
  const auto entry = entries_.find(id);
  ensure(entry != entries_.end(), "a waiting request");
  Lane* lane = entry->second.lane;
  lane->erase(entry->second);
  if (lane->empty()) lanes_.remove_if([&](const Lane& candidate) { return &candidate == lane; });
  Request request = std::move(entry->second.request);
  entries_.erase(entry);
  return request;
}

const Lane::Entry* WaitQueue::find(LeaseId id) const {
  const auto entry = entries_.find(id);
  return entry == entries_.end() ? nullptr : &entry->second;
}

void WaitQueue::note_grant(const Request& granted, const DeviceSet& devices, size_t max_overtakes,
                           bool has_quotas) {
  Standing& standing = standings_[granted.terms.party()];
  Turn& group_turn = standing.of_group(granted.terms.group);
  const Arrival after_all{latest_arrival_.time, latest_arrival_.id + 1};
  for (Lane& lane : lanes_) {
    const Lane::Key& key = lane.key();
    if (key.preemptible != granted.terms.preemptible) continue;
    const bool is_own_user = key.uid == granted.terms.uid;
    const bool competes = (key.usable & devices).any() || (key.ram > 0 && granted.ram > 0) ||
                          (is_own_user && has_quotas && !key.preemptible);
    const bool may_pass = competes && !(is_own_user && key.priority < granted.priority);
    if (!is_own_user) {
      if (may_pass)
        lane.note_grant(turn_of(key.party()) < standing.turn ? after_all : granted.arrival(),
                        Passer::other_user, max_overtakes);
    } else if (key.group == granted.terms.group) {
      // Until now it was behind its own group's work, so others took nothing from it.
      if (granted.seniority() < lane.first().seniority()) {
        lane.forget_grants(Passer::other_group);
        lane.forget_grants(Passer::other_user);
      } else if (may_pass) {
        lane.note_grant(granted.arrival(), Passer::own_group, max_overtakes);
      }
    } else if (const Turn& its_turn = standing.of_group(key.group); its_turn < group_turn) {
      if (may_pass) lane.note_grant(after_all, Passer::other_group, max_overtakes);
    } else {
      // A group that gets its normal turn has not passed this lane. The passes of other users are forgotten
      // too, or a user with many groups would always have a protected one, and so get more turns than other
      // users.
      lane.forget_grants(Passer::other_user);
      if (may_pass && group_turn.served > its_turn.served)
        lane.note_grant(granted.arrival(), Passer::other_group, max_overtakes);
    }
  }
  standing.turn.served = group_turn.served = ++grants_;
}

WaitQueue::Turn WaitQueue::turn_of(Party party) const {
  const auto standing = standings_.find(party);
  return standing == standings_.end() ? Turn() : standing->second.turn;
}

WaitQueue::Turn WaitQueue::turn_of_group(const Terms& terms) const {
  const auto standing = standings_.find(terms.party());
  if (standing == standings_.end()) return {};
  return terms.group == 0 ? standing->second.ungrouped : standing->second.groups.at(terms.group);
}

bool WaitQueue::is_served_before(const Request& one, const Request& other) const {
  if (one.terms.group == other.terms.group || one.priority != other.priority) return goes_before(one, other);
  return std::pair(turn_of_group(one.terms), one.seniority()) <
         std::pair(turn_of_group(other.terms), other.seniority());
}

size_t WaitQueue::groups_known() const {
  size_t count = 0;
  for (const auto& [party, standing] : standings_) count += standing.groups.size();
  return count;
}

void WaitQueue::order_within_party(std::vector<const Request*>& requests, Bytes whole, size_t limit) const {
  std::ranges::sort(requests, [](const Request* one, const Request* other) {
    return one->terms.group != other->terms.group ? one->terms.group < other->terms.group
                                                  : goes_before(*one, *other);
  });
  // The first of each group that has any left, and where it is in `requests`.
  std::set<std::tuple<int, Turn, Arrival, size_t>> firsts;
  const auto offer = [&](size_t index, Turn turn) {
    firsts.emplace(-requests[index]->priority, turn, requests[index]->seniority(), index);
  };
  const auto begins_group = [&](size_t index) {
    return index == 0 || requests[index]->terms.group != requests[index - 1]->terms.group;
  };
  for (size_t index = 0; index < requests.size(); ++index) {
    if (begins_group(index)) offer(index, turn_of_group(requests[index]->terms));
  }
  if (firsts.size() == 1) return requests.resize(std::min(requests.size(), limit));
  std::vector<const Request*> order;
  while (!firsts.empty() && order.size() < limit) {
    const auto [priority, turn, seniority, index] = firsts.extract(firsts.begin()).value();
    order.push_back(requests[index]);
    if (index + 1 < requests.size() && !begins_group(index + 1))
      offer(index + 1, {turn.held + bytes_if_granted(*requests[index], whole), grants_ + order.size()});
  }
  requests = std::move(order);
}

std::vector<LeaseId> WaitQueue::fair_order(Bytes whole, size_t limit) const {
  if (limit == 0) return {};
  std::map<Party, std::vector<const Request*>> by_party;
  for (const Lane& lane : lanes_) lane.list(by_party[lane.key().party()], limit);

  std::set<std::tuple<bool, Turn, Arrival, Party>> turns;
  for (auto& [party, requests] : by_party) {
    order_within_party(requests, whole, limit);
    std::ranges::reverse(requests);
    turns.emplace(requests.back()->terms.preemptible, turn_of(party), requests.back()->arrival(), party);
  }
  std::vector<LeaseId> order;
  order.reserve(std::min(size(), limit));
  while (!turns.empty() && order.size() < limit) {
    const auto [is_preemptible, turn, arrival, party] = turns.extract(turns.begin()).value();
    auto& requests = by_party[party];
    const Request& next = *requests.back();
    requests.pop_back();
    order.push_back(next.id);
    if (!requests.empty())
      turns.emplace(is_preemptible, Turn{turn.held + bytes_if_granted(next, whole), grants_ + order.size()},
                    requests.back()->arrival(), party);
  }
  return order;
}

}  // namespace berth
