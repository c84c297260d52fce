// The guards, each alone, as a library user would have it.
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "berth/health.hpp"
#include "berth/mps.hpp"
#include "berth/pressure.hpp"
#include "berth/tenancy_gate.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using enum Pressure;
using Levels = std::vector<Pressure>;

Levels levels_for(PressureMonitor& monitor, std::initializer_list<std::uint64_t> uses) {
  Levels levels;
  for (const std::uint64_t used : uses) levels.push_back(monitor.update(used));
  return levels;
}

TEST(Pressure, LevelsBeginAtTheirThresholds) {
  PressureMonitor monitor(1000);
  EXPECT_EQ(levels_for(monitor, {799, 800, 950, 1000, 1001}),
            (Levels{normal, warning, critical, critical, out_of_memory}));
  EXPECT_EQ(levels_for(monitor, {1000, 949, 800, 799}), (Levels{critical, warning, warning, normal}));
  EXPECT_EQ(monitor.update(799, 500), out_of_memory);
  EXPECT_EQ(monitor.update(~0ULL, ~0ULL), critical);
}

TEST(Pressure, AnyUseOfAZeroBudgetIsOutOfMemory) {
  PressureMonitor monitor(0, *PressureThresholds::make(0.8, 0.95, 0.02));
  EXPECT_EQ(levels_for(monitor, {0, 1, 0}), (Levels{normal, out_of_memory, normal}));
}

TEST(Pressure, ThresholdsMustBeNumbersInOrder) {
  for (const auto& [low, high, slack] : {std::tuple<double, double, double>{NAN, 0.9, 0},
                                         {0.5, NAN, 0},
                                         {0.5, 0.9, NAN},
                                         {0.9, 0.5, 0},
                                         {0.5, 0.5, 0},
                                         {0, 0.9, 0},
                                         {0.5, 1.1, 0},
                                         {0.5, 0.9, -0.1},
                                         {0.5, 0.9, 0.5}}) {
    EXPECT_FALSE(PressureThresholds::make(low, high, slack)) << low << ' ' << high << ' ' << slack;
  }
}

TEST(Pressure, HysteresisDelaysOnlyRecovery) {
  PressureMonitor monitor(1000, *PressureThresholds::make(0.8, 0.95, 0.02));
  EXPECT_EQ(levels_for(monitor, {799, 800, 780, 779, 799}),
            (Levels{normal, warning, warning, normal, normal}));
  EXPECT_EQ(levels_for(monitor, {1001, 980, 979, 930, 785}),
            (Levels{out_of_memory, out_of_memory, critical, critical, warning}));
}

TEST(Pressure, CallbacksFireOnceForEachChange) {
  PressureMonitor monitor(1000);
  std::vector<PressureChange> all;
  int recoveries = 0;
  const auto id = monitor.on_change([&](const PressureChange& change) { all.push_back(change); });
  monitor.on_level(normal, [&](const PressureChange&) { ++recoveries; });
  levels_for(monitor, {100, 960, 970, 10});
  EXPECT_EQ(monitor.level(), normal);
  monitor.remove(id);
  levels_for(monitor, {900, 0});
  ASSERT_EQ(all.size(), 2U);
  EXPECT_TRUE(all[0].from == normal && all[0].to == critical && all[0].fraction == 0.96 &&
              all[0].used_bytes == 960 && all[0].budget_bytes == 1000);
  EXPECT_EQ(recoveries, 2);
}

TEST(Pressure, ACallbackMayThrowOrCallBackIn) {
  PressureMonitor monitor(1000);
  Levels seen;
  monitor.on_change([](const PressureChange&) { throw std::runtime_error("careless"); });
  PressureMonitor::CallbackId self = 0;
  self = monitor.on_level(critical, [&](const PressureChange&) {
    monitor.remove(self);
    monitor.update(0);
  });
  monitor.on_change([&](const PressureChange& change) { seen.push_back(change.to); });
  monitor.update(990);
  EXPECT_EQ(seen, (Levels{critical, normal}));
  EXPECT_EQ(monitor.level(), normal);
}

TEST(Pressure, ChangesFromManyThreadsFormOneChain) {
  PressureMonitor monitor(1000);
  Pressure last = normal;
  std::atomic<int> breaks = 0;
  monitor.on_change([&](const PressureChange& change) {
    breaks += static_cast<int>(std::exchange(last, change.to) != change.from);
  });
  {
    std::vector<std::jthread> threads;
    for (const std::uint64_t step : {7, 131, 401}) {
      threads.emplace_back([&monitor, step] {
        for (std::uint64_t turn = 0; turn < 20'000; ++turn) monitor.update(turn * step % 1100);
      });
    }
  }
  EXPECT_EQ(breaks, 0);
  EXPECT_EQ(last, monitor.level());
}

TEST(Health, OnlyHarmfulFaultsThatTouchItFenceADevice) {
  DeviceHealth health;
  EXPECT_FALSE(health.report({Fault::Kind::xid, 31, {"a"}}, "a"));
  EXPECT_FALSE(health.report({Fault::Kind::out_of_memory}, "a"));
  EXPECT_FALSE(health.report({Fault::Kind::xid, 79, {"b"}}, "a"));
  EXPECT_EQ(health.state(), DeviceState::open);
  EXPECT_FALSE(health.report({Fault::Kind::xid, 69}, "a"));
  health.drained = true;
  EXPECT_TRUE(health.report({Fault::Kind::xid, 119}, "a"));
  EXPECT_EQ(health.state(), DeviceState::fenced);
  health.resume();
  EXPECT_EQ(health.state(), DeviceState::open);
}

class GateTest : public testing::Test {
 protected:
  static constexpr GateSample kClear{5, 10240, 20};

  // One interval after the last. True if the gate is then open.
  bool sample(GateSample next = kClear) {
    gate.observe(next, now += 15s);
    return !gate.status(now).in_use;
  }
  int samples_until_open() {
    int count = 1;
    while (!sample()) ++count;
    return count;
  }

  TenancyGate::Time now{1h};
  TenancyGate gate{{}, now};
};

TEST_F(GateTest, OpensOnlyAtTheSampleThatEndsTheHold) {
  EXPECT_EQ(gate.check(now).error().retry_after, 60s);
  for (int count = 0; count < 12; ++count) EXPECT_FALSE(sample());
  EXPECT_EQ(gate.check(now + 5s).error().retry_after, 10s);
  EXPECT_TRUE(gate.status(now + 20s).in_use);
  EXPECT_TRUE(sample());
  const GateStatus status = gate.status(now + 1s);
  EXPECT_TRUE(status.since == now && status.last_check == now && status.probe_healthy &&
              status.closed_by == GateSignal::none);
}

TEST_F(GateTest, EachBusySignalClosesItAndStartsTheHoldAgain) {
  samples_until_open();
  for (const auto& [busy, signal] :
       {std::pair<GateSample, GateSignal>{{2, 20000, 0}, GateSignal::full_screen},
        {{3, 20000, 0}, GateSignal::full_screen},
        {{5, 10239, 0}, GateSignal::low_memory}}) {
    EXPECT_FALSE(sample(busy));
    EXPECT_TRUE(gate.status(now).closed_by == signal && gate.status(now).since == now);
    EXPECT_EQ(samples_until_open(), 13);
  }
  for (const double quns : {1, 4, 6, 7}) EXPECT_TRUE(sample({quns, 20000, 0}));
}

TEST_F(GateTest, LoadMustLastTwoSamples) {
  samples_until_open();
  EXPECT_TRUE(sample({5, 20000, 100}) && sample() && sample({5, 20000, 20.1}));
  EXPECT_FALSE(sample({5, 20000, 20.1}));
  EXPECT_EQ(gate.status(now).closed_by, GateSignal::load_3d);
}

// It is told only monotonic time, so a wall clock that is set back cannot keep it open.
TEST_F(GateTest, SilenceClosesItFromThatMomentAndForgetsTheHistory) {
  samples_until_open();
  sample({5, 20000, 100});
  gate.observe({5, NAN, 0}, now + 40s);
  EXPECT_FALSE(gate.status(now + 45s).in_use);
  const auto silent_from = now + 45s;
  const GateStatus status = gate.status(now + 1h);
  EXPECT_TRUE(status.in_use && !status.probe_healthy && status.since == silent_from &&
              status.closed_by == GateSignal::silence);
  now += 1h;
  EXPECT_FALSE(sample({5, 20000, 100}));
  EXPECT_TRUE(gate.status(now).probe_healthy && gate.status(now).since == silent_from);
  EXPECT_EQ(samples_until_open(), 12);
}

TEST_F(GateTest, RunsAJobOnlyWhenClearAndSaysWhereARefusalCameFrom) {
  int runs = 0;
  const auto job = [&] { return ++runs; };
  EXPECT_EQ(gate.run_if_clear(now, job).error().stage, Stage::admission);
  samples_until_open();
  EXPECT_EQ(gate.run_if_clear(now, job), 1);
  const auto taken =
      gate.run_if_clear(now, []() -> Result<int> { return tl::unexpected<Error>(found_gpu_in_use()); });
  EXPECT_TRUE(taken.error().code == ErrorCode::gpu_in_use && taken.error().stage == Stage::placement);
}

TEST(Mps, AConfigWithoutAMemoryLimitWarns) {
  EXPECT_EQ(check_mps_config({})->size(), 1U);
  EXPECT_EQ(mps_environment({}, {"GPU-1"}).count("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"), 0U);
  EXPECT_TRUE(check_mps_config({.memory_limit_bytes = 1U << 30U})->empty());
}

}  // namespace
}  // namespace berth
