#include "programs/replay/playback.hpp"

#include <algorithm>
#include <future>
#include <queue>

#include "programs/replay/time_sharing.hpp"

namespace berth::replay {
namespace {

// Time holds 292 years, and the scheduler adds time limits to it.
constexpr Duration kLongestSpan = std::chrono::years(250);
// Each may hold every job in its queue.
constexpr unsigned kMaxWorkers = 4;

// A preempted job ends at once here.
SchedulerPolicy without_grace(SchedulerPolicy policy) {
  policy.max_preempt_grace = {};
  return policy;
}

class Playback {
 public:
  Playback(std::span<const Job> jobs, const std::vector<Bytes>& cards, const Policy& policy, Detail detail)
      : jobs_(jobs),
        policy_(policy),
        detail_(detail),
        scheduler_(without_grace(policy.scheduler)),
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
    for (size_t next = 0; next < jobs_.size() || next_alarm() != kNever;) {
      now_ = next_alarm();
      if (next < jobs_.size()) now_ = std::min(now_, Time(jobs_[next].arrival));
      if (now_ > Time(kLongestSpan)) {
        return fail(
            ErrorCode::invalid,
            "under the policy {}, the jobs would take over 250 years; give them more cards, or check the "
            "durations' unit",
            policy_.name);
      }
      for (; !alarms_.empty() && alarms_.top().first == now_; alarms_.pop()) {
        if (alarms_.top().second != 0) finish(alarms_.top().second);
      }
      while (sharing_.next_end().first == now_) finish_loaded(sharing_.next_end().second);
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

  /// Kept for the jobs that are preemptible or have a load, from their first start.
  struct Progress {
    std::uint32_t preemptions = 0;
    Duration done{};
    /// Of the attempt that runs.
    Time ends = kNever;
    size_t first_stay = 0;
  };

  [[nodiscard]] Time next_alarm() const {
    return std::min(alarms_.empty() ? kNever : alarms_.top().first, sharing_.next_end().first);
  }

  [[nodiscard]] bool is_preemptible(LeaseId id) const {
    return policy_.preempt != Preempt::never && job_of(id).terms.preemptible;
  }

  [[nodiscard]] Request request_for(LeaseId id) const {
    const Job& job = job_of(id);
    Request request{.id = id,
                    .terms = job.terms,
                    .priority = job.priority,
                    .arrived = Time(job.arrival),
                    .device_count = job.gpus};
    request.terms.pace.is_paced = policy_.paces && job.load_percent() > 0 && !job.terms.service;
    request.terms.exclusive |= policy_.whole_gpus;
    request.terms.preemptible = is_preemptible(id) && policy_.max_preemptions > 0;
    return request;
  }

  void arrive(LeaseId id) {
    const Job& job = job_of(id);
    Request request = request_for(id);
    // Of jobs that arrive together, a later one might go first.
    const bool is_last = id == jobs_.size() || job_of(id + 1).arrival > job.arrival;
    if (const PlacedLease* lease = is_last ? scheduler_.start_at_once(request, now_) : nullptr)
      return start(*lease);
    if (const auto queued = scheduler_.submit(std::move(request)); !queued) refuse(id, queued.error());
  }

  void decide() {
    do {
      decisions_.granted.clear();
      decisions_.refused.clear();
      decisions_.making_way.clear();
      scheduler_.schedule(now_, decisions_);
      for (const auto& [id, error] : decisions_.refused) refuse(id, error);
      for (const LeaseId id : decisions_.granted) start(*scheduler_.lease(id));
      for (const MakingWay& planned : decisions_.making_way) preempt(planned.giver.id);
    } while (!decisions_.making_way.empty());
  }

  void preempt(LeaseId id) {
    const PlacedLease& lease = *scheduler_.lease(id);
    Progress& progress = progress_.at(id);
    const Duration ran = now_ - lease.started;
    const double work = work_of(lease, ran);
    (policy_.preempt == Preempt::resume ? work_ : lost_work_) += work;
    const Duration left = job_of(id).load_percent() > 0 ? sharing_.stop(id, now_) : progress.ends - now_;
    if (policy_.preempt == Preempt::resume) progress.done = job_of(id).run_time() - left;
    end_stays(lease);
    progress.ends = kNever;
    ++preemptions_;
    scheduler_.release(id, now_);
    Request request = request_for(id);
    request.terms.preemptible = ++progress.preemptions < policy_.max_preemptions;
    // As in the broker, it stays preemptible if its quota has no room for it.
    if (!scheduler_.check(request)) request.terms.preemptible = true;
    ensure(scheduler_.submit(std::move(request)).has_value(), "a job that has run can be queued");
  }

  static double work_of(const PlacedLease& lease, Duration length) {
    double work = 0;
    for (const Hold& hold : lease.holds)
      work += static_cast<double>(hold.bytes) * static_cast<double>(length.count());
    return work;
  }

  void end_stays(const PlacedLease& lease) {
    for (size_t index = 0; detail_ == Detail::stays && index < lease.holds.size(); ++index)
      outcome_.stays[progress_.at(lease.id).first_stay + index].end = now_.time_since_epoch();
  }

  void finish_loaded(LeaseId id) {
    sharing_.stop(id, now_);
    end_stays(*scheduler_.lease(id));
    progress_.at(id).ends = now_;
    finish(id);
  }

  void finish(LeaseId id) {
    // The alarm of an attempt that was preempted still goes off.
    if (is_preemptible(id) && (!progress_.contains(id) || progress_.at(id).ends != now_)) return;
    progress_.erase(id);
    const PlacedLease& lease = *scheduler_.lease(id);
    const Job& job = job_of(id);
    work_ += work_of(lease, now_ - lease.started);
    outcome_.span = now_.time_since_epoch();
    // All its time in the system beyond what one run needs counts as waiting.
    waits_.push_back(now_.time_since_epoch() - job.arrival - job.run_time());
    if (!is_preemptible(id)) ordinary_wait_ += waits_.back().count();
    if (!is_preemptible(id)) ++ordinary_jobs_;
    scheduler_.release(id, now_);
  }

  void refuse(LeaseId id, const Error& error) {
    if (outcome_.refused++ == 0) outcome_.first_refusal = describe(job_of(id)) + ": " + error.message;
  }

  void start(const PlacedLease& lease) {
    const Job& job = job_of(lease.id);
    const Duration started = now_.time_since_epoch();
    Duration length = job.run_time();
    if (is_preemptible(lease.id) || job.load_percent() > 0) {
      Progress& progress = progress_[lease.id];
      length -= progress.done;
      progress.ends = now_ + length;
      progress.first_stay = outcome_.stays.size();
    }
    if (job.load_percent() > 0) {
      sharing_.start(lease, job.load_percent(), length, now_);
    } else {
      alarms_.emplace(now_ + length, lease.id);
    }
    // A broker would see this lease become lasting at its next reading.
    if (const Duration horizon = policy_.scheduler.protect_horizon; length > horizon)
      alarms_.emplace(now_ + horizon + Duration(1), 0);

    if (detail_ != Detail::stays) return;
    for (const Hold& hold : lease.holds)
      outcome_.stays.push_back({lease.id - 1, hold.device, hold.bytes, started, started + length});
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
    if (policy_.preempt == Preempt::never) return;
    outcome_.preemptions = {
        preemptions_,
        Duration(static_cast<Duration::rep>(ordinary_wait_ / std::max<size_t>(ordinary_jobs_, 1))),
        lost_work_ > 0 ? lost_work_ / (work_ + lost_work_) : 0};
  }

  std::span<const Job> jobs_;
  const Policy& policy_;
  Detail detail_;
  Scheduler scheduler_;
  Decisions decisions_;
  std::priority_queue<Alarm, std::vector<Alarm>, std::greater<>> alarms_;
  TimeSharing sharing_;
  Time now_;
  std::vector<Duration> waits_;
  // In bytes times nanoseconds.
  double work_ = 0;
  double lost_work_ = 0;
  std::unordered_map<LeaseId, Progress> progress_;
  std::uint64_t preemptions_ = 0;
  long double ordinary_wait_ = 0;
  size_t ordinary_jobs_ = 0;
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
