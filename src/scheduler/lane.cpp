#include "scheduler/lane.hpp"

#include <functional>
#include <tuple>

namespace berth {
namespace {

using Entry = Lane::Entry;

// A hash of the id stands in for the treap's random rank, so that runs repeat exactly.
std::uint64_t rank(const Entry& entry) {
  std::uint64_t mixed = entry.request.id * 0x9E3779B97F4A7C15ULL;
  mixed = (mixed ^ (mixed >> 31U)) * 0xD6E8FEB86659FD93ULL;
  return mixed ^ (mixed >> 29U);
}

Entry* summarised(Entry* entry) {
  entry->smallest = entry->largest = entry->request.terms.size.amount;
  entry->briefest = entry->longest = entry->request.terms.time_limit;
  for (Entry* child : {entry->older, entry->younger}) {
    if (child == nullptr) continue;
    child->parent = entry;
    entry->smallest = std::min(entry->smallest, child->smallest);
    entry->largest = std::max(entry->largest, child->largest);
    entry->briefest = std::min(entry->briefest, child->briefest);
    entry->longest = std::max(entry->longest, child->longest);
  }
  return entry;
}

Entry* merged(Entry* older, Entry* younger) {
  if (older == nullptr) return younger;
  if (younger == nullptr) return older;
  if (rank(*older) > rank(*younger)) {
    older->younger = merged(older->younger, younger);
    return summarised(older);
  }
  younger->older = merged(older, younger->older);
  return summarised(younger);
}

std::pair<Entry*, Entry*> split_at(Entry* tree, Arrival arrival) {
  if (tree == nullptr) return {nullptr, nullptr};
  if (tree->request.seniority() < arrival) {
    const auto [older, younger] = split_at(tree->younger, arrival);
    tree->younger = older;
    return {summarised(tree), younger};
  }
  const auto [older, younger] = split_at(tree->older, arrival);
  tree->older = younger;
  return {older, summarised(tree)};
}

void summarise_upwards(Entry* entry) {
  const auto summary = [](const Entry* of) {
    return std::tuple(of->smallest, of->largest, of->briefest, of->longest);
  };
  for (; entry != nullptr; entry = entry->parent) {
    const auto before = summary(entry);
    if (summary(summarised(entry)) == before) return;
  }
}

Entry* first_of(Entry* tree) {
  while (tree->older != nullptr) tree = tree->older;
  return tree;
}

}  // namespace

void Lane::insert(Entry& entry) {
  entry.lane = this;
  entry.parent = nullptr;
  Entry** link = &root_;
  while (*link != nullptr && rank(**link) > rank(entry)) {
    entry.parent = *link;
    link = entry.request.seniority() < entry.parent->request.seniority() ? &entry.parent->older
                                                                         : &entry.parent->younger;
  }
  std::tie(entry.older, entry.younger) = split_at(*link, entry.request.seniority());
  *link = summarised(&entry);
  summarise_upwards(entry.parent);
  if (first_ == nullptr || entry.request.seniority() < first_->request.seniority()) first_ = &entry;
}

void Lane::erase(Entry& entry) {
  ensure(entry.lane == this, "an entry of this lane");
  Entry* parent = entry.parent;
  if (first_ == &entry) first_ = entry.younger == nullptr ? parent : first_of(entry.younger);
  Entry*& link = parent == nullptr ? root_ : (parent->older == &entry ? parent->older : parent->younger);
  link = merged(entry.older, entry.younger);
  if (link != nullptr) link->parent = parent;
  summarise_upwards(parent);
  entry.lane = nullptr;
}

void Lane::list_below(const Entry* entry, std::vector<const Request*>& requests, size_t& left) {
  for (; entry != nullptr && left > 0; entry = entry->younger) {
    list_below(entry->older, requests, left);
    if (left == 0) return;
    requests.push_back(&entry->request);
    --left;
  }
}

void Lane::note_grant(Arrival arrival, Passer by, size_t max_overtakes) {
  std::vector<Arrival>& latest = grants_.at(static_cast<size_t>(by));
  latest.insert(std::upper_bound(latest.begin(), latest.end(), arrival, std::greater{}), arrival);
  if (latest.size() > max_overtakes) latest.resize(max_overtakes);
}

bool Lane::is_starving(const Request& request, size_t max_overtakes) const {
  if (key_.is_elsewhere) return key_.is_protected_elsewhere;
  size_t passes = 0;
  for (const std::vector<Arrival>& latest : grants_) {
    passes += static_cast<size_t>(
        std::lower_bound(latest.begin(), latest.end(), request.arrival(), std::greater{}) - latest.begin());
  }
  return passes >= max_overtakes;
}

}  // namespace berth
