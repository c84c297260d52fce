#include "queue/runner/suspect_cards.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr Duration kRestAfterFailedTest = 10s;
// On a card that cannot be tested, each try costs a job. So its rests double, up to about an hour.
constexpr std::uint32_t kFailuresToRest = 3;
constexpr Duration kFirstRest = 15s;
constexpr unsigned kMaxRestDoublings = 8;
constexpr size_t kMaxJobsNamed = 200;

std::string list_jobs(const std::map<JobId, Time>& jobs) {
  JobRanges ranges;
  for (const auto& [job, time] : jobs) append_job(ranges, job);
  std::vector<std::string> words;
  for (const JobRange range : ranges) words.push_back(format_jobs(range));
  return join(words, " ");
}

}  // namespace

bool SuspectCards::needs_test(const Granted& granted) const {
  return std::ranges::any_of(granted.lease.devices, [&](const GrantedDevice& device) {
    const Card unknown;
    const Card& card = cards_.contains(device.id) ? cards_.at(device.id) : unknown;
    return is_nvidia(device.kind) && (!card.fault.empty() || granted.quick_failure_at > card.passed_at);
  });
}

void SuspectCards::note_start(JobId job, const std::vector<GrantedDevice>& devices, bool is_testing,
                              Time now) {
  Run run{{}, now, is_testing};
  for (const GrantedDevice& device : devices) {
    if (device.kind == DeviceKind::pool) continue;
    run.cards.push_back(device.id);
    cards_[device.id].index = device.index;
    cards_[device.id].can_be_tested = is_nvidia(device.kind);
  }
  if (!run.cards.empty()) runs_[job] = std::move(run);
}

std::vector<JobId> SuspectCards::testing() const {
  std::vector<JobId> jobs;
  for (const auto& [job, run] : runs_) {
    if (run.is_testing) jobs.push_back(job);
  }
  return jobs;
}

void SuspectCards::note_passed_test(JobId job) {
  const auto found = runs_.find(job);
  if (found == runs_.end() || !std::exchange(found->second.is_testing, false)) return;
  const Run& run = found->second;
  for (const std::string& id : run.cards) {
    Card& card = cards_.at(id);
    card.passed_at = std::max(card.passed_at, run.started);
    // A test that began before the card last failed one says nothing of the card as it is now.
    if (run.started + kRestAfterFailedTest < card.rests_until) continue;
    card.fault.clear();
    card.rests_until = kLongAgo;
    std::erase_if(card.failed_jobs, [&](const auto& entry) { return entry.second <= run.started; });
  }
}

void SuspectCards::note_failed_test(const std::string& card, std::string why, Time now) {
  cards_[card].fault = std::move(why);
  cards_[card].rests_until = now + kRestAfterFailedTest;
}

void SuspectCards::note_end(JobId job, End end, bool stays_failed, Time now) {
  const auto ended = runs_.extract(job);
  if (!ended) return;
  const bool was_quick = now - ended.mapped().started < kQuickFailure;
  for (const std::string& id : ended.mapped().cards) {
    Card& card = cards_.at(id);
    if (stays_failed && was_quick) card.failed_jobs[job] = now;
    if (card.failed_jobs.size() > kMaxJobsNamed) card.failed_jobs.erase(card.failed_jobs.begin());
    if (card.can_be_tested) continue;
    if (end == End::failed && was_quick) note_quick_failure(id, now);
    if (end == End::succeeded || !was_quick) card = {.index = card.index};
  }
}

// If jobs fail on every card, the fault is the jobs' own.
void SuspectCards::note_quick_failure(const std::string& id, Time now) {
  Card& card = cards_.at(id);
  const bool has_sound_card = std::ranges::any_of(
      cards_, [&](const auto& other) { return other.first != id && other.second.failures == 0; });
  if (++card.failures >= kFailuresToRest && has_sound_card && now >= card.rests_until)
    card.rests_until = now + kFirstRest * (1U << std::min(card.rests++, kMaxRestDoublings));
}

void SuspectCards::try_again() {
  for (auto& [id, card] : cards_) card.rests_until = kLongAgo;
}

AvoidedCards SuspectCards::avoided(Time now) const {
  AvoidedCards avoided;
  for (const auto& [id, card] : cards_) {
    if (now < card.rests_until) (card.can_be_tested ? avoided.broken : avoided.doubtful).push_back(id);
  }
  return avoided;
}

std::string SuspectCards::describe(Time now) const {
  std::vector<std::string> lines;
  for (const auto& [id, card] : cards_) {
    if (card.fault.empty() && now >= card.rests_until) continue;
    std::string line =
        card.can_be_tested
            ? formatted("your queue keeps off GPU {} while CUDA fails on it ({})", card.index, card.fault)
            : formatted(
                  "your queue keeps off GPU {} for a while, since jobs keep failing there at once and "
                  "not elsewhere",
                  card.index);
    if (!card.failed_jobs.empty())
      line +=
          formatted("; `berth retry {}` runs the jobs that failed there again", list_jobs(card.failed_jobs));
    lines.push_back(std::move(line));
  }
  return join(lines, "; ");
}

}  // namespace berth
