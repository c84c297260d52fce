#include "queue/runner/suspect_cards.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// A framework can take most of this to load before it first touches the card.
constexpr Duration kQuickFailure = 60s;
constexpr std::uint32_t kFailuresToSuspend = 3;
// A loop of `berth submit` makes fellows too, but yesterday's job under the same name is none.
constexpr std::chrono::milliseconds kFellowsQueuedWithin = 60s;

/// Each trial on a broken card costs a job, and each pause on a sound one wastes the card. So the first two
/// trials come soon. The later ones also wait for jobs to end elsewhere, so that they cost a small part of a
/// sweep, but not beyond `longest`.
struct BackOff {
  Duration pause;
  std::uint32_t ends_elsewhere;
  Duration longest;
};
constexpr auto kBackOffs =
    std::to_array<BackOff>({{15s, 0, 15s}, {2min, 0, 2min}, {15min, 32, 6h}, {1h, 64, 12h}});

}  // namespace

bool SuspectCards::Kin::includes(const Kin& other) const {
  return (name == other.name || program == other.program) &&
         std::abs(queued_ms - other.queued_ms) <= kFellowsQueuedWithin.count();
}

void SuspectCards::note_start(const Job& job, std::string program, const std::vector<GrantedDevice>& devices,
                              Time now) {
  Run run{{job.name, std::move(program), job.queued_ms}, {}, now};
  for (const GrantedDevice& device : devices) {
    if (device.kind == DeviceKind::pool) continue;
    run.cards.push_back(device.id);
    Card& card = cards_[device.id];
    card.index = device.index;
    if (card.suspension && std::exchange(card.suspension->is_open_for_trial, false))
      card.suspension->on_trial = job.ids.first;
  }
  if (!run.cards.empty()) runs_[job.ids.first] = std::move(run);
}

void SuspectCards::note_end(JobId job, End end, Time now) {
  const auto ended = runs_.extract(job);
  if (!ended) return;
  const Run& run = ended.mapped();
  last_end_ = now;
  for (auto& [id, card] : cards_) {
    const bool ran_here = std::ranges::count(run.cards, id) > 0;
    if (ran_here && end == End::succeeded) card = {.index = card.index, .last_success = run.kin};
    if (!card.suspension) continue;
    Suspension& suspension = *card.suspension;
    if (!ran_here) ++suspension.ends_elsewhere;
    if (suspension.on_trial != job) continue;
    // A trial that proved nothing is made again.
    suspension = {suspension.witness, suspension.trials + (end == End::failed ? 1 : 0), now, 0,
                  end == End::other};
  }
  if (end == End::failed && now - run.started < kQuickFailure) note_quick_failure(run, now);
}

void SuspectCards::note_quick_failure(const Run& run, Time now) {
  const auto witness = find_witness(run);
  for (const std::string& id : run.cards) {
    Card& card = cards_.at(id);
    card.last_failure = now;
    // A job has failed where its fellows ran, so the earlier failures may have been the jobs' own too.
    for (auto& [other_id, other] : cards_) {
      if (other.suspension && other.suspension->witness == id) other.suspension->waits_only_for_time = true;
    }
    if (++card.failures_in_a_row < kFailuresToSuspend || card.suspension) continue;
    if (witness) {
      card.suspension = Suspension{*witness, 0, now};
      continue;
    }
    // The jobs now fail where they used to run, with no card left to speak for them: the fault is theirs.
    for (auto& [other_id, other] : cards_) {
      if (other.suspension && other.suspension->witness == id) other.suspension.reset();
    }
  }
}

std::optional<std::string> SuspectCards::find_witness(const Run& failed) const {
  const auto can_speak = [&](const std::string& id) {
    return cards_.at(id).failures_in_a_row == 0 && std::ranges::count(failed.cards, id) == 0;
  };
  for (const auto& [id, card] : cards_) {
    if (card.last_success && card.last_success->includes(failed.kin) && can_speak(id)) return id;
  }
  for (const auto& [job, run] : runs_) {
    if (run.kin.includes(failed.kin) && can_speak(run.cards[0])) return run.cards[0];
  }
  return std::nullopt;
}

bool SuspectCards::is_trial_due(const Suspension& suspension, Time now) const {
  const BackOff& back_off = kBackOffs.at(std::min(suspension.trials, kBackOffs.size() - 1));
  // While others hold the good cards, no job of this queue will end there.
  const bool is_stalled = runs_.empty() && now >= last_end_ + back_off.pause;
  const bool waits_no_more =
      suspension.ends_elsewhere >= back_off.ends_elsewhere || is_stalled || suspension.waits_only_for_time;
  return now >= suspension.since + (waits_no_more ? back_off.pause : back_off.longest);
}

void SuspectCards::advance(Time now) {
  for (const auto& [job, run] : runs_) {
    for (const std::string& id : run.cards) {
      Card& card = cards_.at(id);
      // A job that started before the card broke proves nothing by running on.
      if (now - run.started >= kQuickFailure && run.started >= card.last_failure)
        card = {.index = card.index, .last_success = card.last_success};
    }
  }
  for (auto& [id, card] : cards_) {
    if (card.suspension && !card.suspension->on_trial && is_trial_due(*card.suspension, now))
      card.suspension->is_open_for_trial = true;
  }
}

void SuspectCards::try_again() {
  for (auto& [id, card] : cards_) {
    if (card.suspension && !card.suspension->on_trial) card.suspension->is_open_for_trial = true;
  }
}

void SuspectCards::note_submission() {
  for (auto& [id, card] : cards_) {
    if (card.suspension) card.suspension->waits_only_for_time = true;
  }
}

std::vector<std::string> SuspectCards::avoided() const {
  std::vector<std::string> ids;
  for (const auto& [id, card] : cards_) {
    if (card.suspension && !card.suspension->is_open_for_trial) ids.push_back(id);
  }
  return ids;
}

bool SuspectCards::has_doubts_about(const std::vector<GrantedDevice>& devices) const {
  return std::ranges::any_of(devices, [&](const GrantedDevice& device) {
    return cards_.contains(device.id) && cards_.at(device.id).failures_in_a_row > 0;
  });
}

std::string SuspectCards::describe() const {
  std::vector<std::string> names;
  for (const auto& [id, card] : cards_) {
    if (card.suspension) names.push_back(formatted("GPU {}", card.index));
  }
  if (names.empty()) return "";
  return formatted(
      "your queue keeps off {}, where jobs kept failing within a minute while their fellows ran on another "
      "card; "
      "berth tries a job there now and then, or at once after `berth retry`, and `berth doctor --gpu` tests "
      "the cards",
      join(names, " and "));
}

}  // namespace berth
