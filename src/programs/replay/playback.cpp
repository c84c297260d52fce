#include "programs/replay/playback.hpp"

#include <algorithm>
#include <future>
#include <queue>

namespace berth::replay {
namespace {

// Time holds 292 years, and the scheduler adds time limits to it.
constexpr Duration kLongestSpan = std::chrono::years(250);
// Each may hold every job in its queue.
constexpr unsigned kMaxWorkers = 4;

class Playback {
 public:
  Playback(std::span<const Job> jobs, const std::vector<Bytes>& cards, const Policy& policy, Detail detail)
      : jobs_(jobs),
        policy_(policy),
        detail_(detail),
        scheduler_(policy.scheduler),
        outcome_{policy.name, cards} {
    // Shares are rounded down to bytes. Where nothing else is asked for they are made exact, or the rounding
    // would break ties between cards, and the result would depend on their size.
    const bool only_shares =
        std::ranges::all_of(jobs, [](const Job& job) { return job.terms.size.unit == Size::Unit::share; });
    for (const Bytes size : cards) {
      const Bytes capacity = only_shares && size > kWholeShare ? size - size % kWholeShare : size;
      scheduler_.add_device(
          Ledger::fixed(formatted("card {}", scheduler_.ledgers().size()), capacity, policy.max_jobs));
    }
    scheduler_.set_quotas(policy.quotas);
    waits_.reserve(jobs.size());
  }

  Result<Outcome> run() {
    for (size_t next = 0; next < jobs_.size() || !alarms_.empty();) {
      now_ = alarms_.empty() ? kNever : alarms_.top().first;
      if (next < jobs_.size()) now_ = std::min(now_, Time(jobs_[next].arrival));
      if (now_ > Time(kLongestSpan)) {
        return fail(
            ErrorCode::invalid,
            "under the policy {}, the jobs would take over 250 years; give them more cards, or check the "
            "durations' unit",
            policy_.name);
      }
      for (; !alarms_.empty() && alarms_.top().first == now_; alarms_.pop()) {
        if (alarms_.top().second != 0) scheduler_.release(alarms_.top().second, now_);
      }
      for (; next < jobs_.size() && Time(jobs_[next].arrival) == now_; ++next) arrive(next + 1);
      decide();
    }
    ensure(scheduler_.waiting_count() == 0, "no waiter beside empty cards");
    summarise();
    return std::move(outcome_);
  }

 private:
  // A lease's end or, for lease zero, a time at which the scheduler has to think again.
  using Alarm = std::pair<Time, LeaseId>;

  [[nodiscard]] const Job& job_of(LeaseId id) const { return jobs_[id - 1]; }

  void arrive(LeaseId id) {
    const Job& job = job_of(id);
    Request request{
        .id = id, .terms = job.terms, .priority = job.priority, .arrived = now_, .device_count = job.gpus};
    request.terms.exclusive |= policy_.whole_gpus;
    // Of jobs that arrive together, a later one might go first.
    const bool is_last = id == jobs_.size() || job_of(id + 1).arrival > job.arrival;
    if (const PlacedLease* lease = is_last ? scheduler_.start_at_once(request, now_) : nullptr)
      return start(*lease);
    if (const auto queued = scheduler_.submit(std::move(request)); !queued) refuse(id, queued.error());
  }

  void decide() {
    decisions_.granted.clear();
    decisions_.refused.clear();
    scheduler_.schedule(now_, decisions_);
    for (const auto& [id, error] : decisions_.refused) refuse(id, error);
    for (const LeaseId id : decisions_.granted) start(*scheduler_.lease(id));
  }

  void refuse(LeaseId id, const Error& error) {
    if (outcome_.refused++ == 0) outcome_.first_refusal = describe(job_of(id)) + ": " + error.message;
  }

  void start(const PlacedLease& lease) {
    const Job& job = job_of(lease.id);
    const Duration started = now_.time_since_epoch();
    const Duration length = job.run_time();
    alarms_.emplace(now_ + length, lease.id);
    // A broker would see this lease become lasting at its next reading.
    if (const Duration horizon = policy_.scheduler.protect_horizon; length > horizon)
      alarms_.emplace(now_ + horizon + Duration(1), 0);

    waits_.push_back(started - job.arrival);
    outcome_.span = std::max(outcome_.span, started + length);
    for (const Hold& hold : lease.holds) {
      work_ += static_cast<double>(hold.bytes) * static_cast<double>(length.count());
      if (detail_ == Detail::stays)
        outcome_.stays.push_back({lease.id - 1, hold.device, hold.bytes, started, started + length});
    }
  }

  void summarise() {
    outcome_.jobs = waits_.size();
    if (waits_.empty()) return;
    long double total = 0;
    for (const Duration wait : waits_) total += wait.count();
    outcome_.mean_wait = Duration(static_cast<Duration::rep>(total / waits_.size()));
    const auto p99 = waits_.end() - 1 - std::ssize(waits_) / 100;
    std::nth_element(waits_.begin(), p99, waits_.end());
    outcome_.p99_wait = *p99;
    outcome_.max_wait = *std::max_element(p99, waits_.end());

    double capacity = 0;
    for (const Ledger& ledger : scheduler_.ledgers()) capacity += static_cast<double>(ledger.capacity());
    if (work_ > 0) outcome_.utilization = work_ / (capacity * static_cast<double>(outcome_.span.count()));
  }

  std::span<const Job> jobs_;
  const Policy& policy_;
  Detail detail_;
  Scheduler scheduler_;
  Decisions decisions_;
  std::priority_queue<Alarm, std::vector<Alarm>, std::greater<>> alarms_;
  Time now_;
  std::vector<Duration> waits_;
  // In bytes times nanoseconds.
  double work_ = 0;
  Outcome outcome_;
};

}  // namespace

Result<std::vector<Outcome>> play(std::span<const Job> jobs, const std::vector<std::vector<Bytes>>& card_sets,
                                  const std::vector<Policy>& policies, Detail detail) {
  std::vector<Result<Outcome>> results(card_sets.size() * policies.size());
  std::atomic<size_t> taken = 0;
  const auto work = [&] {
    for (size_t at = taken++; at < results.size(); at = taken++)
      results[at] =
          Playback(jobs, card_sets[at / policies.size()], policies[at % policies.size()], detail).run();
  };
  std::vector<std::future<void>> workers(std::clamp(std::thread::hardware_concurrency(), 1U, kMaxWorkers));
  for (auto& worker : workers) worker = std::async(work);
  for (auto& worker : workers) worker.get();

  std::vector<Outcome> outcomes;
  for (Result<Outcome>& result : results) {
    if (!result) return fail(std::move(result.error()));
    outcomes.push_back(std::move(*result));
  }
  return outcomes;
}

}  // namespace berth::replay
