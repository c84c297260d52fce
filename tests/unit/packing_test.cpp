#include <gtest/gtest.h>

#include "scheduler/scheduler.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

/// Jobs that do a fixed amount of work, on cards that share out their time and a host with eight cores.
class PackingTest : public testing::Test {
 protected:
  struct Work {
    std::uint32_t load_percent = 0;
    Duration preparation = 10s;
    Duration length = 300s;
    double cpus = 0.25;
    Bytes ram = kGiB / 8;
  };
  struct Running {
    Work work;
    Duration done{};
  };
  static constexpr Duration kStep = 250ms;

  PackingTest() { with_cards(1); }

  void with_cards(size_t count) {
    scheduler = Scheduler({.settle_time = 5s});
    while (scheduler.ledgers().size() < count) scheduler.add_device(Ledger::fixed("card", 100 * kGiB));
  }
  LeaseId submit(const Work& work, size_t count = 1, Terms terms = {.pace = {.is_paced = true, .kind = 7}}) {
    terms.size = Size::of_bytes(kGiB);
    for (size_t rest = count; rest > 0; --rest) {
      EXPECT_TRUE(scheduler.submit(
          {.id = ++last_id, .terms = terms, .arrived = now, .rest_of_sweep = count > 1 ? rest : 0}));
      works[last_id] = work;
    }
    return last_id;
  }
  void share_card(DeviceSlot device) {
    const auto load_of = [](const Running& job) {
      return job.done < job.work.preparation ? 0 : job.work.load_percent;
    };
    std::uint32_t wanted = foreign_load;
    for (const auto& [id, job] : running) wanted += device_of(id) == device ? load_of(job) : 0;
    LoadReading reading{std::min(wanted, 100U)};
    for (auto& [id, job] : running) {
      if (device_of(id) != device) continue;
      reading.leases.push_back({id, load_of(job) * 100 / std::max(wanted, 100U)});
      job.done += load_of(job) == 0 ? kStep : kStep * 100 / std::max(wanted, 100U);
    }
    if (reads_loads) scheduler.record_loads(device, reading, now);
  }
  void step() {
    Decisions decisions;
    scheduler.schedule(now, decisions);
    for (const LeaseId id : decisions.granted) running[id] = {works.at(id)};
    most_at_once = std::max(most_at_once, running.size());
    now += kStep;
    for (DeviceSlot device = 0; device < scheduler.ledgers().size(); ++device) share_card(device);
    HostReading host{8, host_ram};
    for (const auto& [id, job] : running) {
      const Bytes ram = job.work.ram / 100 * std::min<Bytes>(100 * job.done / job.work.preparation, 100);
      host.leases.emplace_back(id,
                               HostUse{std::chrono::duration_cast<Duration>(kStep * job.work.cpus), {}, ram});
      EXPECT_LE(ram, host.spare_ram);
      host.spare_ram = less(host.spare_ram, ram);
    }
    scheduler.record_host(host, now);
    std::erase_if(running, [&](const auto& entry) {
      const bool has_ended = entry.second.done >= entry.second.work.length;
      if (has_ended) scheduler.release(entry.first, now);
      return has_ended;
    });
  }
  void run_for(Duration length) {
    for (const Time end = now + length; now < end;) step();
  }
  Duration drain() {
    const Time began = now;
    while ((scheduler.waiting_count() > 0 || !running.empty()) && now < began + 10h) step();
    return now - began;
  }
  DeviceSlot device_of(LeaseId id) const { return scheduler.lease(id)->holds.at(0).device; }
  WaitReason reason_of(LeaseId id) const { return scheduler.explain(id, now).reason; }

  Scheduler scheduler;
  Time now{1h};
  LeaseId last_id = 0;
  std::map<LeaseId, Work> works;
  std::map<LeaseId, Running> running;
  size_t most_at_once = 0;
  std::uint32_t foreign_load = 0;
  Bytes host_ram = 64 * kGiB;
  bool reads_loads = true;
};

TEST_F(PackingTest, AnUnknownSweepStartsWithTwoOnEachCardAndWaitsWhileTheyLoadTheirData) {
  with_cards(2);
  const LeaseId last = submit({.load_percent = 100, .preparation = 200s}, 12);
  run_for(190s);
  EXPECT_EQ(most_at_once, 4U);
  EXPECT_EQ(reason_of(last), WaitReason::measuring);
}

TEST_F(PackingTest, HeavyJobsRunInTurnAndLeaveTheCardNoGap) {
  const LeaseId last = submit({100}, 12);
  run_for(1000s);
  EXPECT_EQ(running.size(), 1U);
  EXPECT_EQ(reason_of(last), WaitReason::load);
  EXPECT_LE(1000s + drain(), 12 * 290s + 30s);
  EXPECT_EQ(most_at_once, 2U);
}

TEST_F(PackingTest, LightJobsWidenToMaxLoad) {
  submit({15}, 30);
  run_for(60s);
  EXPECT_EQ(running.size(), 10U);
}

TEST_F(PackingTest, TheLastFewLightJobsOfASweepDoNotRunByThemselves) {
  submit({15}, 24);
  // All at once, the card would need 24 * 15% of the jobs' 290 s of work.
  EXPECT_LE(drain(), 1044s * 11 / 10);
  EXPECT_EQ(most_at_once, 14U);
}

TEST_F(PackingTest, TheLastJobsOfASweepDoNotCrowdACardThatOthersUse) {
  submit({.load_percent = 15, .length = 1h}, 1, {.pace = {.is_paced = true, .kind = 8}});
  submit({15}, 22);
  drain();
  EXPECT_EQ(most_at_once, 10U);
}

TEST_F(PackingTest, ALoadThatWasMeasuredOnACrowdedCardIsNotBelieved) {
  submit({100}, 12, {.pace = {.is_paced = true, .kind = 7, .expected = {15}}});
  run_for(200s);
  EXPECT_EQ(most_at_once, 2U);
}

TEST_F(PackingTest, TheNextJobLoadsItsDataWhileTheLastWorks) {
  submit({.load_percent = 100, .preparation = 150s}, 20);
  EXPECT_LE(drain(), 22 * 150s + 10s);
  // The first two start together, so each pair can overlap with the next.
  EXPECT_LE(most_at_once, 4U);
}

TEST_F(PackingTest, AHeavyJobKeepsNeitherANewKindNorAnotherGroupFromStarting) {
  submit({.load_percent = 100, .length = 1h});
  run_for(60s);
  const LeaseId unknown = submit({15}, 1, {.pace = {.is_paced = true, .kind = 8}});
  step();
  const LeaseId alike = submit({100});
  const LeaseId of_group = submit({100}, 1, {.group = 2, .pace = {.is_paced = true, .kind = 7}});
  step();
  EXPECT_TRUE(running.contains(unknown) && running.contains(of_group));
  EXPECT_FALSE(running.contains(alike));
}

TEST_F(PackingTest, AJobThatOnlyWaitsDoesNotLetForeignLoadStopTheQueue) {
  foreign_load = 100;
  submit({.load_percent = 0, .preparation = 1s, .length = 1h, .cpus = 0}, 1,
         {.pace = {.is_paced = true, .kind = 8}});
  run_for(60s);
  const LeaseId last = submit({.load_percent = 100, .length = 20s}, 4);
  run_for(600s);
  EXPECT_FALSE(scheduler.is_waiting(last));
}

TEST_F(PackingTest, ACardThatStandsIdleGetsAnotherJobWhateverItsKindIsThoughtToWant) {
  submit({30}, 2, {});
  const LeaseId first = submit({20}, 1, {.pace = {.is_paced = true, .kind = 8}});
  run_for(60s);
  const LeaseId heavy = submit({100}, 1, {.pace = {.is_paced = true, .kind = 7, .expected = {100}}});
  step();
  EXPECT_TRUE(running.contains(first) && running.contains(heavy));
}

TEST_F(PackingTest, ForeignLoadSlowsAQueueAndNeverStopsIt) {
  foreign_load = 100;
  submit({.load_percent = 100, .length = 20s}, 6);
  EXPECT_LT(drain(), 10min);
}

TEST_F(PackingTest, WhereLoadIsUnknownOnlyTheCoresHoldJobsBack) {
  reads_loads = false;
  const LeaseId last = submit({.load_percent = 100, .cpus = 2}, 20);
  run_for(100s);
  EXPECT_EQ(running.size(), 5U);
  EXPECT_EQ(reason_of(last), WaitReason::cpus);
}

TEST_F(PackingTest, JobsThatOnlyWaitAllStart) {
  submit({.preparation = 1ms, .cpus = 0}, 50);
  run_for(3s);
  EXPECT_EQ(running.size(), 50U);
}

TEST_F(PackingTest, ASweepThatWantsThreeTimesTheHostsMemoryStaysWithinIt) {
  const LeaseId last = submit({.load_percent = 5, .preparation = 60s, .ram = 8 * kGiB}, 24);
  run_for(200s);
  EXPECT_EQ(running.size(), 7U);
  EXPECT_EQ(reason_of(last), WaitReason::ram);
  EXPECT_LT(drain(), 1h);
}

TEST_F(PackingTest, LightJobsDoNotKeepAHeavyOneWaitingForEver) {
  for (int job = 0; job < 10; ++job) submit({.load_percent = 15, .length = 100s + job * 20s});
  run_for(60s);
  const LeaseId heavy = submit({100}, 1, {.pace = {.is_paced = true, .kind = 8, .expected = {100}}});
  submit({15}, 200);
  run_for(600s);
  EXPECT_FALSE(scheduler.is_waiting(heavy));
}

TEST_F(PackingTest, AJobThatIsNotPacedStartsAtOnceOnTheLeastBusyCard) {
  with_cards(2);
  const LeaseId heavy = submit({100}, 1, {});
  run_for(30s);
  submit({10}, 1, {});
  run_for(30s);
  for (int job = 0; job < 3; ++job) {
    const LeaseId next = submit({10}, 1, {});
    run_for(30s);
    EXPECT_NE(device_of(next), device_of(heavy));
  }
}

TEST_F(PackingTest, AnotherBrokersLeaseCountsWithItsLoad) {
  scheduler.restore({.id = kElsewhere + 1, .terms = {.uid = 5}, .holds = {{0, kGiB}}, .started = now});
  scheduler.set_appetite(kElsewhere + 1, {100});
  reads_loads = false;
  submit({15}, 30, {.pace = {.is_paced = true, .kind = 7, .expected = {15}}});
  run_for(100s);
  EXPECT_EQ(running.size(), 3U);
}

}  // namespace
}  // namespace berth
