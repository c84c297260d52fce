// What grants do once they are held, and who hears of it.
#include "berth/memory_resource.hpp"
#include "fixture.hpp"

namespace berth::test {
namespace {

TEST(Grant, OutlivesItsControllerAndKeepsItsSourceAlive) {
  auto settings = devices(1);
  settings.keep_alive = std::make_shared<int>();
  const std::weak_ptr<void> source = settings.keep_alive;
  std::optional controller = make(std::move(settings));
  Grant grant = hold(*controller, 80);
  auto waiter = submit(*controller, {.bytes = 50});
  controller.reset();
  EXPECT_EQ(code(waiter.get()), "closed");
  EXPECT_EQ(grant.device_id(), "gpu0");
  EXPECT_TRUE(grant.freeze(10));
  EXPECT_FALSE(source.expired());
  grant.release();
  EXPECT_TRUE(source.expired());
  EXPECT_EQ(code(grant.freeze(0)), "closed");
  EXPECT_EQ(code(grant.close_device("why")), "closed");
}

TEST(Grant, AssignmentReleasesTheOldOne) {
  auto controller = make(devices(1));
  Grant grant = hold(controller, 60);
  grant = hold(controller, 10);
  EXPECT_EQ(controller.snapshot().devices[0].reserved_bytes, 10);
}

TEST(Grant, ALongChainOfCallbacksMayDropThemAndThrow) {
  auto settings = devices(1, 1);
  settings.max_waiters = 5000;
  auto controller = make(settings);
  Grant held = hold(controller, 1);
  std::uint64_t last = 1;
  for (int count = 0; count < 5000; ++count) {
    ASSERT_TRUE(controller.submit({.bytes = 1}, [&](Result<Grant> grant) {
      EXPECT_EQ(grant->submission_order(), ++last);
      if (last % 1000 == 0) throw std::runtime_error("dropped");
    }));
  }
  held.release();
  ASSERT_TRUE(controller.drain(in(60s)));
  EXPECT_EQ(last, 5001);
}

TEST(Grant, ACallbackMayDestroyTheController) {
  std::optional controller = make(devices(1));
  Grant held = hold(*controller, 80);
  Outcome outcome;
  ASSERT_TRUE(controller->submit({.bytes = 50}, [&, then = into(outcome)](Result<Grant> grant) {
    controller.reset();
    then(std::move(grant));
  }));
  auto other = submit(*controller, {.bytes = 100});
  held.release();
  EXPECT_EQ(code(outcome.get()), "ok");
  EXPECT_EQ(code(other.get()), "closed");
}

TEST(Freeze, FreesTheSlotAndOnlyShrinks) {
  auto controller = make(devices(1, 1));
  Grant grant = hold(controller, 50);
  EXPECT_EQ(code(grant.freeze(51)), "invalid");
  EXPECT_EQ(code(controller.drain(in(1ms))), "timed_out");
  ASSERT_TRUE(grant.freeze(20));
  ASSERT_TRUE(grant.freeze(10));
  EXPECT_EQ(code(controller.drain(in(0ms))), "ok");
  EXPECT_EQ(controller.snapshot().devices[0].frozen_bytes, 10);
  EXPECT_EQ(code(controller.try_admit({.bytes = 90})), "ok");
  EXPECT_EQ(code(controller.try_admit({.bytes = 91})), "never_fits");
  grant.release();
  EXPECT_EQ(code(controller.try_admit({.bytes = 100})), "ok");
}

TEST(Freeze, ReleasingAFrozenGrantGivesItsDeviceBackToWaiters) {
  auto controller = make(devices(2));
  Grant frozen = hold(controller, 60);
  const Grant running = hold(controller, 60);
  auto waiter = submit(controller, {.bytes = 60});
  ASSERT_TRUE(frozen.freeze(50));
  EXPECT_EQ(controller.snapshot().waiting, 1);
  frozen.release();
  EXPECT_EQ(waiter.get()->device_id(), "gpu0");
}

TEST(Freeze, FrozenGrantsDoNotLetAWaiterStarve) {
  auto settings = devices(1, 2);
  settings.max_overtakes = 0;
  auto controller = make(settings);
  Grant first = hold(controller, 5);
  Grant second = hold(controller, 5);
  ASSERT_TRUE(first.freeze(5) && second.freeze(5));
  const Grant running = hold(controller, 50);
  submit(controller, {.bytes = 90});
  EXPECT_EQ(code(controller.try_admit({.bytes = 1})), "busy");
}

TEST(Health, AllDevicesCloseTogetherAndReopenOneByOne) {
  auto controller = make(devices(2));
  const Grant grant = hold(controller, 100);
  ASSERT_TRUE(controller.report({.kind = Fault::Kind::xid, .xid = 13}));
  EXPECT_EQ(code(controller.try_admit({.bytes = 1})), "ok");
  ASSERT_TRUE(grant.close_all_devices("a lost context"));
  EXPECT_EQ(code(controller.admit({.bytes = 1})), "no_healthy_device");
  EXPECT_EQ(controller.snapshot().devices[0].reserved_bytes, 100);
  EXPECT_EQ(controller.snapshot().devices[1].health.fence, "a lost context");
  ASSERT_TRUE(controller.reopen_device("gpu0"));
  auto waiter = submit(controller, {.bytes = 1});
  ASSERT_TRUE(controller.reopen_device("gpu1"));
  EXPECT_EQ(waiter.get()->device_id(), "gpu1");
}

TEST(Observers, HearEveryChangeInOrder) {
  using Kind = LedgerChange::Kind;
  using Seen = std::vector<std::tuple<Kind, std::uint64_t, std::uint64_t>>;
  Seen seen;
  auto settings = devices(1);
  settings.observers = {[](const LedgerChange&) { throw std::runtime_error("dropped"); },
                        [&](const LedgerChange& change) {
                          seen.emplace_back(change.kind, change.request_id, change.device.reserved_bytes);
                        }};
  {
    auto controller = make(settings);
    Grant grant = hold(controller, 90);
    auto second = submit(controller, {.bytes = 20});
    auto third = submit(controller, {.bytes = 30});
    ASSERT_TRUE(grant.freeze(5));
    third.wait();
    second.get()->release();
    controller.close_all_devices("why");
    ASSERT_TRUE(controller.reopen_device("gpu0"));
    third.get()->release();
  }
  EXPECT_EQ(seen, (Seen{{Kind::admitted, 1, 90},
                        {Kind::frozen, 1, 5},
                        {Kind::admitted, 2, 25},
                        {Kind::admitted, 3, 55},
                        {Kind::released, 2, 35},
                        {Kind::closed, 0, 35},
                        {Kind::reopened, 0, 35},
                        {Kind::released, 3, 5},
                        {Kind::released, 1, 0}}));
}

TEST(Observers, OneThatIsStuckHoldsUpRequestsAndMissesNothing) {
  std::promise<void> go;
  const std::shared_future<void> may_go = go.get_future();
  std::promise<void> stuck;
  size_t heard = 0;
  size_t admitted = 1;
  auto settings = devices(1);
  settings.observers = {[&](const LedgerChange&) {
    if (heard++ == 0) stuck.set_value();
    may_go.wait();
  }};
  {
    auto controller = make(settings);
    // The change that the observer is stuck on has left the queue. Taken later, it would make room for one
    // more.
    EXPECT_TRUE(controller.try_admit({.bytes = 1}));
    stuck.get_future().wait();
    while (admitted < 100'000 && controller.try_admit({.bytes = 1})) ++admitted;
    EXPECT_EQ(code(controller.admit({.bytes = 1}, {.timeout = 1ms})), "queue_full");
    go.set_value();
  }
  EXPECT_EQ(heard, 2 * admitted);
}

TEST(GrantResource, CapsAllocationsAndFeedsTheMonitor) {
  auto controller = make(devices(1));
  GrantResource memory(hold(controller, 100));
  std::vector<Pressure> levels;
  memory.pressure().on_change([&](const PressureChange& change) { levels.push_back(change.to); });
  void* block = memory.allocate(80);
  EXPECT_THROW(static_cast<void>(memory.allocate(21)), std::bad_alloc);
  EXPECT_EQ(memory.used_bytes(), 80);
  memory.deallocate(block, 80);
  EXPECT_EQ(levels,
            (std::vector{Pressure::warning, Pressure::out_of_memory, Pressure::warning, Pressure::normal}));
}

TEST(GrantResource, UndoesWhatTheUpstreamRefuses) {
  auto controller = make(devices(1));
  GrantResource memory(hold(controller, 100), std::pmr::null_memory_resource());
  EXPECT_THROW(static_cast<void>(memory.allocate(10)), std::bad_alloc);
  EXPECT_EQ(memory.used_bytes(), 0);
}

TEST(GrantResource, FreezesAtWhatIsInUse) {
  auto controller = make(devices(1));
  GrantResource memory(hold(controller, 100));
  const std::pmr::vector<char> resident(30, &memory);
  ASSERT_TRUE(memory.freeze());
  EXPECT_TRUE(memory.grant().is_frozen());
  EXPECT_EQ(controller.snapshot().devices[0].reserved_bytes, 30);
  EXPECT_THROW(static_cast<void>(memory.allocate(1)), std::bad_alloc);
}

}  // namespace
}  // namespace berth::test
