#include <gtest/gtest.h>

#include <random>

#include "queue/runner/window.hpp"
#include "scheduler/scheduler.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

/// A runner's window and a scheduler together. Each shape may use the one device `shape % kDevices`, and is
/// of the group `shape / kShapesPerGroup`.
class QueueSimulation {
 public:
  static constexpr DeviceSlot kDevices = 3;
  static constexpr std::uint64_t kShapesPerGroup = 3'000;

  QueueSimulation(std::uint64_t seed, Window::Limits limits)
      : random_(seed),
        window_({[this](const JobLane& lane, size_t count) { return front_of(lane, count); },
                 [this](JobId job) { return ask(job); }, [this](JobId job) { scheduler_.withdraw(job); },
                 [this](JobId job) { return group_of(job); }},
                limits) {
    for (DeviceSlot device = 0; device < kDevices; ++device)
      scheduler_.add_device(Ledger::fixed("card", 24 * kGiB));
  }

  std::uint64_t any(std::uint64_t below) { return random_() % below; }
  void submit(const JobLane& lane, size_t count) {
    const JobId first = last_job_ + 1;
    while (count-- > 0) {
      queued_[lane].insert(++last_job_);
      lane_of_[last_job_] = lane;
    }
    window_.note_queued(lane, first);
  }
  void end_any_job() {
    if (running.empty()) return;
    std::swap(running[any(running.size())], running.back());
    scheduler_.release(running.back(), now_);
    running.pop_back();
  }
  /// Lets the scouts have this many turns.
  void settle(int turns) {
    for (; turns >= 0; --turns, now_ += 1s) {
      while (decide()) {
      }
    }
  }
  /// The checker: a stored job that would fit its device, or zero.
  [[nodiscard]] JobId job_that_fits() const {
    std::array<Bytes, kDevices> held{};
    for (const JobId job : running) held.at(lane_of_.at(job).shape % kDevices) += lane_of_.at(job).size;
    for (const auto& [lane, jobs] : queued_) {
      if (!jobs.empty() && held.at(lane.shape % kDevices) + lane.size <= 24 * kGiB) return *jobs.begin();
    }
    return 0;
  }
  [[nodiscard]] GroupKey group_of(JobId job) const {
    return static_cast<GroupKey>(lane_of_.at(job).shape / kShapesPerGroup);
  }
  [[nodiscard]] size_t asked() const { return scheduler_.waiting_count(); }

  std::vector<JobId> running;

 private:
  std::vector<JobId> front_of(const JobLane& lane, size_t count) {
    const std::set<JobId>& jobs = queued_[lane];
    return {jobs.begin(), std::next(jobs.begin(), static_cast<int>(std::min(count, jobs.size())))};
  }
  Window::Asked ask(JobId job) {
    const JobLane& lane = lane_of_.at(job);
    EXPECT_TRUE(scheduler_.submit({job,
                                   {.size = Size::of_bytes(lane.size), .group = group_of(job)},
                                   lane.priority,
                                   Time(Duration(job)),
                                   1,
                                   DeviceSet().set(lane.shape % kDevices)}));
    return Window::Asked::yes;
  }
  bool decide() {
    window_.fill(now_);
    Decisions decisions;
    scheduler_.schedule(now_, decisions);
    for (const JobId job : decisions.granted) {
      queued_[lane_of_.at(job)].erase(job);
      window_.note_answered(job);
      running.push_back(job);
    }
    return !decisions.granted.empty();
  }

  std::mt19937_64 random_;
  // Nobody is protected, so no rule keeps out a job that fits.
  Scheduler scheduler_{{.max_overtakes = kAnyOvertakes}};
  Window window_;
  std::map<JobLane, std::set<JobId>> queued_;
  std::map<JobId, JobLane> lane_of_;
  JobId last_job_ = 0;
  Time now_{1h};
};

void expect_no_idle_device(Window::Limits limits, std::uint64_t shapes, int turns) {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    QueueSimulation queue(seed, limits);
    for (int step = 0; step < 200; ++step) {
      if (queue.any(3) == 0) {
        queue.end_any_job();
      } else {
        const auto size = static_cast<std::int64_t>((1 + queue.any(24)) * kGiB);
        queue.submit({queue.any(shapes), static_cast<int>(queue.any(3)), size}, 1 + queue.any(6));
      }
      queue.settle(turns);
      ASSERT_EQ(queue.job_that_fits(), 0U) << "seed " << seed << ", step " << step;
      ASSERT_LE(queue.asked(), limits.urgent_front + limits.per_lane + limits.scouts);
    }
  }
}

TEST(Window, NoDeviceIsIdleWhileAStoredJobFitsIt) { expect_no_idle_device({2, 4, 8, 2048}, 9, 0); }

TEST(Window, WithMoreFamiliesThanScoutsEachHasItsTurn) { expect_no_idle_device({2, 4, 8, 16}, 9, 30); }

TEST(Window, TheBestJobThatFitsIsSeenBehindAFullFront) {
  QueueSimulation queue(1, {});
  for (std::int64_t sweep = 0; sweep < 100; ++sweep)
    queue.submit({0, 5, static_cast<std::int64_t>(20 * kGiB) + sweep}, 10);
  queue.settle(0);
  queue.submit({1, 0, 17 * kGiB}, 1);
  queue.submit({1, 1, 18 * kGiB}, 1);
  queue.settle(0);
  EXPECT_EQ(queue.running, (std::vector<JobId>{1, 1002}));
}

TEST(Window, AGroupHasItsShareBehindAFloodThatFillsTheFrontAndTheScouts) {
  constexpr auto kSize = static_cast<std::int64_t>(6 * kGiB);
  QueueSimulation queue(1, {4, 8, 16, 8});
  for (std::uint64_t sweep = 0; sweep < 100; ++sweep) queue.submit({3 * sweep, 0, kSize}, 10);
  queue.settle(0);
  queue.submit({QueueSimulation::kShapesPerGroup, 0, kSize}, 50);
  for (int round = 0; round < 10; ++round) {
    queue.settle(0);
    while (!queue.running.empty()) queue.end_any_job();
    queue.settle(0);
    EXPECT_EQ(std::ranges::count(queue.running, 1U, [&](JobId job) { return queue.group_of(job); }), 2);
    EXPECT_EQ(queue.running.size(), 4U);
  }
}

}  // namespace
}  // namespace berth
