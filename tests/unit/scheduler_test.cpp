#include <gtest/gtest.h>

#include "scheduler/scheduler.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using Ids = std::vector<LeaseId>;
using Places = std::vector<DeviceSlot>;

class SchedulerTest : public testing::Test {
 protected:
  void with_cards(std::initializer_list<Bytes> sizes_gib, SchedulerPolicy policy = {},
                  std::uint32_t max_jobs = 0) {
    scheduler = Scheduler(policy);
    for (const Bytes gib : sizes_gib) scheduler.add_device(Ledger::fixed("card", gib * kGiB, max_jobs));
  }
  LeaseId submit(Bytes gib, Request request = {}) {
    request.id = ++last_id;
    request.arrived = now;
    request.terms.size = Size::of_bytes(gib * kGiB);
    EXPECT_TRUE(scheduler.submit(request));
    return request.id;
  }
  Ids schedule() {
    Decisions decisions;
    scheduler.schedule(now, decisions);
    return decisions.granted;
  }
  LeaseId start(Bytes gib, const Request& request = {}) {
    const LeaseId id = submit(gib, request);
    EXPECT_EQ(schedule(), Ids{id});
    return id;
  }
  Ids release(LeaseId id) {
    scheduler.release(id, now);
    return schedule();
  }
  DeviceSlot device_of(LeaseId id) { return scheduler.lease(id)->holds.at(0).device; }
  void read(DeviceSlot device) { scheduler.record(device, {24 * kGiB, 24 * kGiB}, now); }
  static Request limited(Duration limit, DeviceSet allowed = 0xFF) {
    return {.terms = {.time_limit = limit}, .allowed = allowed};
  }

  Scheduler scheduler;
  Time now{1h};
  LeaseId last_id = 0;
};

TEST_F(SchedulerTest, PlacementIsPreferenceThenFewestJobsThenBestFit) {
  with_cards({80, 24, 16});
  EXPECT_EQ(device_of(start(1)), 2U);
  EXPECT_EQ(device_of(start(1)), 1U);
  EXPECT_EQ(device_of(start(1, {.preferred = {2, 0}})), 2U);
  EXPECT_EQ(device_of(start(1)), 0U);
}

TEST_F(SchedulerTest, SmallJobsPassALargeOneOfTheirUserOnlyAFewTimesUnderAQuota) {
  with_cards({24, 24});
  scheduler.set_quotas({{.vram = 12 * kGiB}});
  Ids running{start(4), start(4), start(4)};
  const LeaseId large = submit(12);
  for (int count = 0; count < 200; ++count) submit(4);
  size_t ended = 0;
  while (scheduler.is_waiting(large))
    std::ranges::copy(release(running.at(ended++)), std::back_inserter(running));
  EXPECT_EQ(running.size(), 3 + SchedulerPolicy().max_overtakes + 1);
}

TEST_F(SchedulerTest, AHoldCountsInTheQuotaAsAllThatItKeepsFromOthers) {
  with_cards({24, 24});
  scheduler.set_quotas({{.vram = 30 * kGiB}});
  const LeaseId alone = start(1, {.terms = {.starts_alone = true}});
  const LeaseId next = submit(8);
  EXPECT_EQ(schedule(), Ids{});
  scheduler.note_ready(alone);
  EXPECT_EQ(schedule(), Ids{next});
  EXPECT_FALSE(
      scheduler.check({.terms = {.size = Size::of_bytes(kMiB), .exclusive = true}, .device_count = 2}));
}

TEST_F(SchedulerTest, UsersWhoHoldTheSameTakeTurns) {
  with_cards({24});
  LeaseId running = start(24, {.terms = {.uid = 1}});
  for (int count = 0; count < 1000; ++count) submit(24, {.terms = {.uid = 1}});
  for (int count = 0; count < 20; ++count) submit(24, {.terms = {.uid = 2}});
  for (int count = 0; count < 20; ++count) {
    running = release(running).at(0);
    EXPECT_EQ(scheduler.lease(running)->terms.uid, count % 2 == 0 ? 2U : 1U);
  }
  const LeaseId newcomer = submit(24, {.terms = {.uid = 3}});
  EXPECT_EQ(release(running), Ids{newcomer});
}

TEST_F(SchedulerTest, OneUsersThousandSmallJobsDoNotHoldUpAnothersLargeOne) {
  with_cards({24});
  for (int count = 0; count < 1000; ++count) submit(4, {.terms = {.uid = 1}});
  Ids running = schedule();
  const LeaseId large = submit(24, {.terms = {.uid = 2}});
  for (size_t oldest = 0; running.back() != large; ++oldest) {
    for (const LeaseId id : release(running.at(oldest))) running.push_back(id);
  }
  EXPECT_EQ(running.size(), 6U + 4 + 1);
}

TEST_F(SchedulerTest, TimeWaitedElsewhereCountsOnlyAmongOnesOwnRequests) {
  with_cards({24});
  const LeaseId holder = start(20, {.terms = {.uid = 9}});
  const LeaseId others = submit(24, {.terms = {.uid = 2}});
  const LeaseId own = submit(24, {.terms = {.uid = 1}});
  const LeaseId backdated = submit(24, {.terms = {.uid = 1}, .waited_before = 50h});
  EXPECT_EQ(scheduler.order_of_service(), (Ids{others, backdated, own}));
  EXPECT_EQ(scheduler.order_of_service(2), (Ids{others, backdated}));
  EXPECT_EQ(schedule(), Ids{});
  EXPECT_TRUE(scheduler.protections().empty());
  EXPECT_EQ(release(holder), Ids{others});
}

TEST_F(SchedulerTest, ARequestOverItsQuotaWaitsAndProtectsNothing) {
  with_cards({24});
  scheduler.set_quotas({.by_user = {{1, {.vram = 20 * kGiB}}}});
  EXPECT_EQ(scheduler.submit({.id = 99, .terms = {.uid = 1}}).error().code, ErrorCode::never_fits);
  const LeaseId held = start(4, {.terms = {.uid = 1}});
  const LeaseId over = submit(18, {.terms = {.uid = 1}});
  EXPECT_EQ(scheduler.explain(over, now).reason, WaitReason::quota);
  for (int count = 0; count < 10; ++count) release(start(20, {.terms = {.uid = 2}}));
  EXPECT_EQ(release(held), Ids{over});
}

TEST_F(SchedulerTest, AQuotaOfGpusKeepsJobsOnTheCardsThatTheirUserHas) {
  with_cards({24, 24, 24});
  scheduler.set_quotas({{.gpus = 2}});
  const LeaseId first = start(20, {.allowed = 4});
  const LeaseId pair = start(4, {.device_count = 2});
  EXPECT_EQ(scheduler.lease(pair)->holds.at(1).device, device_of(first));
  EXPECT_EQ(device_of(start(20)), device_of(pair));
  EXPECT_EQ(scheduler.explain(submit(1), now).reason, WaitReason::quota);
  EXPECT_EQ(schedule(), Ids{});
}

TEST_F(SchedulerTest, ALeaseNeverWaitsToGrowPastItsQuota) {
  with_cards({24});
  scheduler.set_quotas({{.vram = 10 * kGiB, .jobs = 2}});
  const LeaseId lease = start(4);
  start(4);
  EXPECT_EQ(
      scheduler.submit({.id = 99, .terms = {.size = Size::of_bytes(7 * kGiB)}, .grows = lease}).error().code,
      ErrorCode::busy);
  submit(6, {.grows = lease});
  schedule();
  EXPECT_EQ(scheduler.lease(lease)->holds.at(0).bytes, 6 * kGiB);
}

TEST_F(SchedulerTest, ACappedJobThatGrowsInStepsDoesNotUseUpAWaitersPasses) {
  with_cards({24});
  const LeaseId lease = start(4);
  const LeaseId waiter = submit(22);
  for (Bytes gib = 5; gib <= 20; ++gib) {
    submit(gib, {.grows = lease, .is_optional = true});
    schedule();
    ASSERT_EQ(scheduler.lease(lease)->holds.at(0).bytes, gib * kGiB);
  }
  EXPECT_EQ(release(lease), Ids{waiter});
}

TEST_F(SchedulerTest, HostMemoryIsGrantedWithTheDeviceAndIsProtectedLikeOne) {
  with_cards({24, 24, 64});
  scheduler.set_ram_device(2);
  const LeaseId elder = start(1, {.allowed = 1, .ram = 10 * kGiB});
  const LeaseId large = submit(1, {.allowed = 2, .ram = 60 * kGiB});
  EXPECT_EQ(schedule(), Ids{});
  EXPECT_EQ(scheduler.explain(large, now).reason, WaitReason::ram);
  EXPECT_EQ(scheduler.ledgers()[1].reserved(), 0U);
  for (int count = 0; count < 4; ++count) release(start(1, {.allowed = 1, .ram = 10 * kGiB}));
  const LeaseId late = submit(1, {.allowed = 1, .ram = 10 * kGiB});
  start(1, {.allowed = 1, .ram = 4 * kGiB});
  EXPECT_EQ(scheduler.explain(late, now).behind, large);
  EXPECT_EQ(release(elder), Ids{large});
}

TEST_F(SchedulerTest, WhileALargerRequestWaitsJobsArePacked) {
  with_cards({24, 24});
  start(10, {.allowed = 1});
  start(4, {.allowed = 1});
  start(6, {.allowed = 2});
  submit(20);
  EXPECT_EQ(device_of(start(2)), 0U);
}

TEST_F(SchedulerTest, PackAlwaysPacksUpToTheJobCap) {
  with_cards({24, 24}, {.placement = Placement::pack}, 2);
  for (const DeviceSlot expected : {0, 0, 1, 1}) EXPECT_EQ(device_of(start(1)), expected);
  const LeaseId fifth = submit(1);
  EXPECT_EQ(schedule(), Ids{});
  EXPECT_EQ(scheduler.explain(fifth, now).reason, WaitReason::job_cap);
}

TEST_F(SchedulerTest, UsersTakeTurnsWhateverTheirPriorities) {
  with_cards({24});
  for (int count = 0; count < 3; ++count) submit(4, {.terms = {.uid = 1}, .priority = 9});
  submit(4, {.terms = {.uid = 2}});
  submit(4, {.terms = {.uid = 2}, .priority = 1});
  const Ids expected{1, 5, 2, 4, 3};
  EXPECT_EQ(scheduler.order_of_service(), expected);
  EXPECT_EQ(schedule(), expected);
}

TEST_F(SchedulerTest, OnlyLaterArrivalsOnItsDevicesArePasses) {
  with_cards({24, 8}, {.max_overtakes = 1});
  start(10, {.allowed = 1});
  const LeaseId large = submit(20);
  start(1, {.allowed = 2});
  start(1, {.priority = 1, .allowed = 1});
  EXPECT_TRUE(scheduler.protections().empty());
  start(1, {.terms = {.uid = 2}, .priority = 1, .allowed = 1});
  EXPECT_EQ(scheduler.protectors(now), Ids{large});
}

TEST_F(SchedulerTest, ItProtectsWhereItCanStartSoonest) {
  with_cards({24, 24, 24}, {.max_overtakes = 1});
  start(6, limited(9h, 1));
  start(20, limited(1h, 2));
  start(5, {.allowed = 4});
  submit(20);
  start(1, limited(1min));
  EXPECT_EQ(scheduler.protections().at(0).devices, DeviceSet(2));
}

TEST_F(SchedulerTest, WithNoLimitsItProtectsWhereLeastMustBeFreed) {
  with_cards({24, 24}, {.max_overtakes = 1});
  start(20, {.allowed = 1});
  start(8, {.allowed = 2});
  submit(20);
  start(1);
  EXPECT_EQ(scheduler.protections().at(0).devices, DeviceSet(2));
}

TEST_F(SchedulerTest, WithNoLimitsItWaitsForTheYoungestLeases) {
  with_cards({24, 24, 24}, {.max_overtakes = 1});
  start(8, {.allowed = 1});
  start(2, {.allowed = 2});
  start(4, {.allowed = 4});
  now += 3h;
  start(18, {.allowed = 2});
  now += 5min;
  start(4, {.terms = {.service = true}, .allowed = 4});
  submit(20);
  start(1, {.allowed = 1});
  EXPECT_EQ(scheduler.protections().at(0).devices, DeviceSet(2));
}

class ShortageTest : public SchedulerTest {
 protected:
  // Leaves the cards empty, after 20G has waited that long for one.
  void after_a_wait_of(Duration wait) {
    Ids holders;
    for (size_t card = 0; card < scheduler.ledgers().size(); ++card) holders.push_back(start(10));
    const LeaseId large = submit(20);
    now += wait;
    for (const LeaseId id : holders) release(id);
    release(large);
  }
  Places places_of_small_jobs(size_t count) {
    Places places;
    while (places.size() < count) places.push_back(device_of(start(5)));
    return places;
  }
};

TEST_F(ShortageTest, TheLastHoleForARequestThatWaitedIsUsedLate) {
  with_cards({24, 24, 24});
  after_a_wait_of(1min);
  EXPECT_EQ(places_of_small_jobs(7), (Places{0, 1, 0, 1, 0, 1, 2}));
}

TEST_F(ShortageTest, AJobThatLeavesTheHoleOrAsksForItGoesThere) {
  with_cards({24, 24, 24});
  after_a_wait_of(1min);
  places_of_small_jobs(2);
  EXPECT_EQ(device_of(start(4)), 2U);
  EXPECT_EQ(device_of(start(5, {.preferred = {2}})), 2U);
}

TEST_F(ShortageTest, AStartWithNoQueueIsPlacedTheSameWay) {
  with_cards({24, 24, 24});
  after_a_wait_of(1min);
  places_of_small_jobs(2);
  const Request request{.id = ++last_id, .terms = {.size = Size::of_bytes(5 * kGiB)}};
  EXPECT_EQ(scheduler.start_at_once(request, now)->holds.at(0).device, 0U);
}

TEST_F(ShortageTest, NothingIsKeptAfterABriefWaitOrAnOldOneOrOnTwoCards) {
  with_cards({24, 24, 24});
  after_a_wait_of(59s);
  EXPECT_EQ(places_of_small_jobs(3), (Places{0, 1, 2}));

  with_cards({24, 24, 24});
  after_a_wait_of(1h);
  now += 12h;
  EXPECT_EQ(places_of_small_jobs(3), (Places{0, 1, 2}));

  with_cards({24, 24});
  after_a_wait_of(1h);
  EXPECT_EQ(places_of_small_jobs(2), (Places{0, 1}));
}

TEST_F(SchedulerTest, WithAnyOvertakesNobodyIsProtected) {
  with_cards({24}, {.max_overtakes = kAnyOvertakes});
  start(10);
  submit(20);
  for (int count = 0; count < 100; ++count) release(start(10));
  EXPECT_TRUE(scheduler.protections().empty());
}

TEST_F(SchedulerTest, AJobThatEndsInTimeMayFillAProtectedDevice) {
  with_cards({24}, {.max_overtakes = 1});
  start(10, limited(1h));
  const LeaseId large = submit(24);
  release(start(1));
  const LeaseId too_long = submit(8, limited(1h + 1s));
  start(8, limited(1h));
  EXPECT_EQ(scheduler.explain(submit(1), now).behind, large);
  EXPECT_TRUE(scheduler.is_waiting(too_long));
}

TEST_F(SchedulerTest, ALeaseOlderThanTheHorizonEndsTheProtection) {
  with_cards({24}, {.max_overtakes = 1});
  start(10);
  submit(20);
  release(start(1));
  const LeaseId small = submit(8);
  now += 12h;
  EXPECT_EQ(schedule(), Ids{});
  now += 1s;
  EXPECT_EQ(schedule(), Ids{small});
}

TEST_F(SchedulerTest, AHopelessRequestDoesNotKeepTheNextFromProtecting) {
  with_cards({24}, {.max_overtakes = 1});
  start(10, {.terms = {.service = true}});
  start(8);
  submit(20);
  const LeaseId hopeful = submit(12);
  start(1);
  EXPECT_EQ(scheduler.protectors(now), Ids{hopeful});
}

TEST_F(SchedulerTest, ASecondRequestProtectsWhereTheFirstCannotGo) {
  with_cards({24, 24}, {.max_overtakes = 1});
  start(10, {.allowed = 1});
  start(10, {.allowed = 2});
  const LeaseId pinned = submit(20, {.allowed = 1});
  const LeaseId anywhere = submit(20);
  submit(20);
  start(1, {.allowed = 1});
  EXPECT_EQ(scheduler.protectors(now), (Ids{pinned, anywhere}));
}

TEST_F(SchedulerTest, ALeasesExpectedEndLetsShortJobsFillIn) {
  with_cards({24}, {.max_overtakes = 1});
  scheduler.expect_end(start(10), now + 4h);
  submit(20);
  release(start(1));
  start(8, limited(1min));
}

TEST_F(SchedulerTest, ARequestThatTheGateHoldsBackKeepsNobodyOut) {
  with_cards({24}, {.max_overtakes = 0});
  scheduler.set_gate_closed(true);
  const LeaseId gated = submit(20);
  release(start(10, {.ignores_gate = true}));
  EXPECT_EQ(scheduler.explain(gated, now).reason, WaitReason::gate);
  scheduler.set_gate_closed(false);
  EXPECT_EQ(schedule(), Ids{gated});
}

TEST_F(SchedulerTest, StrictOrderHoldsForEachDevice) {
  with_cards({24, 24}, {.max_overtakes = 0});
  const LeaseId holder = start(10, {.allowed = 1});
  const LeaseId large = submit(20, {.allowed = 1});
  const LeaseId small = submit(1, {.allowed = 1});
  EXPECT_EQ(device_of(start(1)), 1U);
  EXPECT_EQ(release(holder), (Ids{large, small}));
}

TEST_F(SchedulerTest, AGrantWaitsBrieflyForEveryCandidatesReading) {
  for (const DeviceSlot device : {0, 1}) {
    scheduler.add_device(Ledger("card", {}));
    read(device);
  }
  now += 251ms;
  const LeaseId id = submit(1, {.preferred = {1, 0}});
  for (const DeviceSlot device : {0, 1}) {
    EXPECT_TRUE(scheduler.needs_reading(device, now));
    scheduler.begin_reading(device, now);
  }
  read(0);
  EXPECT_EQ(schedule(), Ids{});
  now = scheduler.next_deadline(now);
  EXPECT_EQ(schedule(), Ids{id});
  EXPECT_EQ(device_of(id), 0U);
}

TEST_F(SchedulerTest, ARequestIsRefusedOnceTheLastUnknownCardProvesTooSmall) {
  scheduler.add_device(Ledger("card", {}));
  const LeaseId id = submit(100);
  read(0);
  Decisions decisions;
  scheduler.schedule(now, decisions);
  ASSERT_EQ(decisions.refused.size(), 1U);
  EXPECT_EQ(decisions.refused[0].first, id);
  EXPECT_EQ(decisions.refused[0].second.code, ErrorCode::never_fits);
}

}  // namespace
}  // namespace berth
