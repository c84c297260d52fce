#include "queue/runner/window.hpp"

#include <algorithm>
#include <bit>
#include <climits>

namespace berth {

Window::FamilyKey Window::family_of(const JobLane& lane) {
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(std::abs(lane.size))));
  return {lane.shape, lane.size < 0 ? -bits : bits};
}

void Window::update(JobLane key, const std::function<void(Lane&)>& change) {
  Lane& lane = lanes_[key];
  Family& family = families_[family_of(key)];
  Rank rank{-key.priority, lane.next, key};
  if (wanting_.erase(rank) > 0) {
    const auto of_group = wanting_by_group_.find(lane.group);
    of_group->second.erase(rank);
    if (of_group->second.empty()) wanting_by_group_.erase(of_group);
  }
  family.by_rank.erase(rank);
  family.by_size.erase({std::abs(key.size), rank});
  at_limit_.erase(key);
  if (lane.paused_until) paused_.erase({*lane.paused_until, key});

  change(lane);

  rank = {-key.priority, lane.next, key};
  if (lane.can_ask() && lane.asked < limits_.per_lane) {
    wanting_.insert(rank);
    wanting_by_group_[lane.group].insert(rank);
  }
  if (lane.can_ask() || lane.asked > 0) {
    family.by_rank.insert(rank);
    family.by_size.insert({std::abs(key.size), rank});
  }
  if (!std::exchange(family.awaits_scouts, true)) awaiting_scouts_.push_back(family_of(key));
  has_news_ = true;
  if (lane.asked == 0 && !lane.may_have_more) {
    lanes_.erase(key);
    return;
  }
  if (lane.is_at_limit) at_limit_.insert(key);
  if (lane.paused_until) paused_.insert({*lane.paused_until, key});
}

void Window::note_queued(const JobLane& lane, JobId first) {
  if (!lanes_.contains(lane)) lanes_.emplace(lane, Lane{.group = hooks_.group_of(first)});
  update(lane, [&](Lane& state) {
    state.next = state.may_have_more ? std::min(state.next, first) : first;
    state.may_have_more = true;
    state.is_at_limit = false;
  });
}

void Window::note_answered(JobId job) {
  const JobLane lane = asked_.extract(job).mapped();
  if (for_groups_.erase(job) == 0 && std::erase(scouts_, job) == 0) front_.erase(front_.find(lane.priority));
  if (const GroupKey group = lanes_.at(lane).group; --asked_by_group_.at(group) == 0)
    asked_by_group_.erase(group);
  note_queued(lane, job);
  update(lane, [](Lane& state) { --state.asked; });
  note_ended(lane.shape);
}

void Window::note_ended(std::uint64_t shape) {
  const JobLane lowest{shape, INT_MIN, INT64_MIN};
  for (auto lane = at_limit_.lower_bound(lowest); lane != at_limit_.end() && lane->shape == shape;
       lane = at_limit_.lower_bound(lowest))
    update(*lane, [](Lane& state) { state.is_at_limit = false; });
}

void Window::pause(const JobLane& lane, Time until) {
  update(lane, [&](Lane& state) { state.paused_until = until; });
}

void Window::set_explanation(const JobLane& lane, Explanation explanation) {
  lanes_.at(lane).explanation = std::move(explanation);
}

const Window::Explanation* Window::explanation_of(const JobLane& lane) const {
  const auto found = lanes_.find(lane);
  return found == lanes_.end() ? nullptr : &found->second.explanation;
}

bool Window::waits_for_own_limit(const JobLane& lane) const {
  return at_limit_.contains(lane) && lanes_.at(lane).asked == 0;
}

void Window::ask_in(JobLane key, size_t wanted, Role role) {
  const std::vector<JobId> jobs = hooks_.front_of(key, lanes_.at(key).asked + wanted + 1);
  update(key, [&](Lane& lane) {
    for (const JobId job : jobs) {
      if (asked_.contains(job)) continue;
      lane.next = job;
      if (lane.asked >= wanted) return;
      const Asked asked = hooks_.ask(job);
      lane.is_at_limit = asked == Asked::at_limit;
      if (asked != Asked::yes) return;
      ++lane.asked;
      asked_.emplace(job, key);
      ++asked_by_group_[lane.group];
      if (role == Role::front) front_.insert(key.priority);
      if (role == Role::scout) scouts_.push_back(job);
      if (role == Role::for_group) for_groups_.insert(job);
    }
    lane.may_have_more = false;
  });
}

void Window::fill_front() {
  while (!wanting_.empty()) {
    const JobLane lane = std::get<JobLane>(*wanting_.begin());
    const bool is_urgent = !front_.empty() && lane.priority > *front_.begin();
    if (front_.size() >= (is_urgent ? limits_.urgent_front : limits_.front)) return;
    ask_in(lane, limits_.per_lane, Role::front);
  }
}

void Window::show_each_group() {
  for (auto next = wanting_by_group_.begin();
       next != wanting_by_group_.end() && for_groups_.size() < limits_.for_groups;) {
    const GroupKey group = next->first;
    const auto asked = asked_by_group_.find(group);
    if (asked != asked_by_group_.end() && asked->second >= limits_.per_lane) {
      ++next;
      continue;
    }
    ask_in(std::get<JobLane>(*next->second.begin()), limits_.per_lane, Role::for_group);
    next = wanting_by_group_.lower_bound(group);
  }
}

void Window::send_scouts() {
  while (!awaiting_scouts_.empty()) {
    const auto entry = families_.find(awaiting_scouts_.front());
    Family& family = entry->second;
    if (!family.by_rank.empty()) {
      const JobLane smallest = std::get<JobLane>(family.by_size.begin()->second);
      const JobLane lane =
          lanes_.at(smallest).asked == 0 ? smallest : std::get<JobLane>(*family.by_rank.begin());
      if (lanes_.at(lane).asked == 0) {
        if (scouts_.size() >= limits_.scouts) return;
        ask_in(lane, 1, Role::scout);
        continue;
      }
    }
    family.awaits_scouts = false;
    awaiting_scouts_.pop_front();
    if (family.by_rank.empty()) families_.erase(entry);
  }
}

// Their families then wait behind those that have had no turn yet.
void Window::recall_oldest_scouts() {
  for (size_t count = std::min((scouts_.size() + 3) / 4, 2 * awaiting_scouts_.size()); count > 0; --count) {
    const JobId job = scouts_.front();
    hooks_.withdraw(job);
    note_answered(job);
  }
}

void Window::fill(Time now) {
  while (!paused_.empty() && paused_.begin()->first <= now)
    update(paused_.begin()->second, [](Lane& state) { state.paused_until.reset(); });
  if (now >= next_turn_) recall_oldest_scouts();
  fill_front();
  show_each_group();
  send_scouts();
  has_news_ = false;
  if (awaiting_scouts_.empty() || now >= next_turn_) next_turn_ = kNever;
  if (!awaiting_scouts_.empty()) next_turn_ = std::min(next_turn_, now + limits_.turn);
}

Time Window::next_deadline() const {
  return has_news_ ? kLongAgo : std::min(next_turn_, paused_.empty() ? kNever : paused_.begin()->first);
}

}  // namespace berth
