// Placement, order, and the three ways to wait.
#include "fixture.hpp"

namespace berth::test {
namespace {

enum class Way : std::uint8_t { blocking, callback, coroutine };

class Waiting : public testing::TestWithParam<Way> {
 protected:
  // Returns once the request is in the queue, or has left it.
  Outcome start(const TaskRequest& task, const AdmitOptions& options = {}) {
    Outcome outcome;
    if (GetParam() == Way::callback) return submit(controller, task, options);
    if (GetParam() == Way::coroutine) {
      await_grant(controller.admit_async(task, options), into(outcome));
      return outcome;
    }
    const auto before = controller.snapshot().requests;
    outcome = std::async(std::launch::async, [=, this] { return controller.admit(task, options); });
    while (controller.snapshot().requests == before) std::this_thread::yield();
    return outcome;
  }

  Controller controller = make(devices(1));
  Grant held = hold(controller, 80);
};
INSTANTIATE_TEST_SUITE_P(Each, Waiting, testing::Values(Way::blocking, Way::callback, Way::coroutine));

TEST_P(Waiting, StartsAtOnceIfItFits) { EXPECT_EQ(start({.bytes = 20}).get()->bytes(), 20); }

TEST_P(Waiting, WakesOnRelease) {
  auto waiter = start({.bytes = 50});
  EXPECT_EQ(controller.snapshot().waiting, 1);
  held.release();
  EXPECT_EQ(code(waiter.get()), "ok");
}

TEST_P(Waiting, TimesOutEvenBehindALaterDeadline) {
  [[maybe_unused]] auto patient = start({.bytes = 50}, {.timeout = 1h});
  const auto earliest = in(20ms);
  EXPECT_EQ(code(start({.bytes = 50}, {.timeout = 20ms}).get()), "timed_out");
  EXPECT_GE(in(0ms), earliest);
  EXPECT_EQ(controller.snapshot().waiting, 1);
  held.release();
}

TEST_P(Waiting, IsCancelledByItsStopTokenOrItsId) {
  std::stop_source stop;
  auto first = start({.bytes = 50}, {.timeout = std::chrono::nanoseconds::max(), .stop = stop.get_token()});
  auto second = start({.bytes = 50});
  stop.request_stop();
  EXPECT_EQ(code(first.get()), "cancelled");
  EXPECT_TRUE(controller.cancel(3));
  EXPECT_EQ(code(second.get()), "cancelled");
  EXPECT_FALSE(controller.cancel(3));
  EXPECT_EQ(code(controller.admit({.bytes = 1}, {.stop = stop.get_token()})), "cancelled");
}

TEST_P(Waiting, IsRefusedByClose) {
  auto waiter = start({.bytes = 50});
  controller.close();
  EXPECT_EQ(code(waiter.get()), "closed");
  EXPECT_EQ(code(controller.admit({.bytes = 1})), "closed");
  EXPECT_TRUE(controller.snapshot().closed);
}

TEST_P(Waiting, IsRefusedWhenItsLastDeviceCloses) {
  auto waiter = start({.bytes = 50});
  ASSERT_TRUE(held.close_device("a stream would not drain"));
  const auto refusal = waiter.get();
  ASSERT_EQ(code(refusal), "no_healthy_device");
  EXPECT_NE(refusal.error().message.find("a stream would not drain"), std::string::npos);
}

TEST_P(Waiting, StartsOrIsRefusedAfterAFreeze) {
  auto large = start({.bytes = 71});
  auto small = start({.bytes = 70});
  ASSERT_TRUE(held.freeze(30));
  const auto refusal = large.get();
  ASSERT_EQ(code(refusal), "never_fits");
  EXPECT_NE(refusal.error().message.find("frozen"), std::string::npos);
  EXPECT_EQ(code(small.get()), "ok");
}

TEST(Admission, RefusesBadSettingsAndRequests) {
  EXPECT_EQ(code(Controller::make({})), "invalid");
  auto settings = devices(2);
  settings.devices[1].id = "gpu0";
  EXPECT_EQ(code(Controller::make(settings)), "invalid");
  settings.devices[1] = {.id = "empty"};
  EXPECT_EQ(code(Controller::make(settings)), "invalid");

  auto controller = make(devices(1));
  EXPECT_EQ(code(controller.admit({})), "invalid");
  EXPECT_EQ(code(controller.admit({.bytes = 101})), "never_fits");
  EXPECT_EQ(code(controller.admit({.bytes = 1, .require = {"colour=red"}})), "invalid");
  EXPECT_EQ(code(controller.submit({.bytes = 1}, nullptr)), "invalid");
}

TEST(Admission, NamesAnUnknownDevice) {
  auto controller = make(devices(1));
  for (const Error& error :
       {controller.admit({.bytes = 1, .devices = {"gpu7"}}).error(),
        controller.close_device("gpu7", "why").error(), controller.reopen_device("gpu7").error()}) {
    EXPECT_EQ(error.code, ErrorCode::no_device);
    EXPECT_NE(error.message.find("gpu7"), std::string::npos);
  }
}

TEST(Admission, SpreadsAndKeepsToSlots) {
  auto controller = make(devices(2, 1));
  const Grant first = hold(controller, 1);
  const Grant second = hold(controller, 1);
  EXPECT_EQ(first.device_id(), "gpu0");
  EXPECT_EQ(second.device_index(), 1);
  EXPECT_EQ(code(controller.try_admit({.bytes = 1})), "busy");
}

TEST(Admission, PlacesAlikeWhetherOrNotOthersWait) {
  const auto places = [](bool with_waiter) {
    auto controller = make(devices(4));
    const auto blocker = controller.admit({.bytes = 100, .devices = {"gpu3"}});
    if (with_waiter) submit(controller, {.bytes = 1, .devices = {"gpu3"}});
    std::vector<Grant> grants;
    std::vector<size_t> chosen;
    for (const std::uint64_t bytes : {30, 50, 10, 20, 45, 5, 60, 7}) {
      grants.push_back(hold(controller, bytes));
      chosen.push_back(grants.back().device_index());
    }
    return chosen;
  };
  EXPECT_EQ(places(false), places(true));
}

TEST(Admission, MatchesCapabilities) {
  auto settings = devices(3);
  settings.devices[1].compute_capability = {9, 0};
  settings.devices[2].labels = {"fast"};
  auto controller = make(settings);
  EXPECT_EQ(controller.admit({.bytes = 1, .require = {"cc=8.0"}})->device_id(), "gpu1");
  EXPECT_EQ(controller.admit({.bytes = 1, .require = {"fast"}})->device_id(), "gpu2");
  EXPECT_EQ(code(controller.admit({.bytes = 1, .devices = {"gpu0"}, .require = {"fast"}})), "never_fits");
}

TEST(Admission, BoundsTheQueueButAdmitsWhatFits) {
  auto controller = make(devices(1));
  const Grant held = hold(controller, 80);
  for (int count = 0; count < 64; ++count) submit(controller, {.bytes = 50});
  EXPECT_EQ(code(controller.admit({.bytes = 50})), "queue_full");
  EXPECT_EQ(code(controller.admit({.bytes = 20})), "ok");
  controller.close();
  EXPECT_EQ(controller.snapshot().waiting, 0);
  EXPECT_EQ(controller.snapshot().peak_waiting, 64);
}

TEST(Admission, CountsRequestsSubmissionsAndAdmissionsApart) {
  auto controller = make(devices(1));
  Grant held = hold(controller, 80);
  EXPECT_EQ(code(controller.try_admit({.bytes = 50})), "busy");
  auto waiter = submit(controller, {.bytes = 50});
  const Grant passer = hold(controller, 10);
  EXPECT_EQ(passer.request_id(), 4);
  EXPECT_EQ(passer.submission_order(), 3);
  EXPECT_EQ(passer.admission_order(), 2);
  held.release();
  const Grant late = waiter.get().value();
  EXPECT_EQ(late.submission_order(), 2);
  EXPECT_EQ(late.admission_order(), 3);
}

TEST(Admission, StrictOrderHoldsOnEachDevice) {
  auto settings = devices(2);
  settings.max_overtakes = 0;
  auto controller = make(settings);
  const Grant held = hold(controller, 80);
  std::stop_source stop;
  submit(controller, {.bytes = 50, .devices = {"gpu0"}}, {.stop = stop.get_token()});
  auto behind = submit(controller, {.bytes = 10, .devices = {"gpu0"}});
  EXPECT_EQ(controller.snapshot().waiting, 2);
  EXPECT_EQ(hold(controller, 10).device_id(), "gpu1");
  stop.request_stop();
  EXPECT_EQ(code(behind.get()), "ok");
}

TEST(Admission, StopsOvertakingAtTheLimit) {
  auto controller = make(devices(1));
  const Grant held = hold(controller, 80);
  submit(controller, {.bytes = 100});
  for (int count = 0; count < 4; ++count) EXPECT_EQ(code(controller.try_admit({.bytes = 10})), "ok");
  EXPECT_EQ(code(controller.try_admit({.bytes = 10})), "busy");
}

TEST(Admission, DestroyingASuspendedCoroutineWithdrawsIt) {
  auto controller = make(devices(1));
  const Grant held = hold(controller, 80);
  const Detached task =
      await_grant(controller.admit_async({.bytes = 50}), [](Result<Grant>&&) { ADD_FAILURE(); });
  EXPECT_EQ(controller.snapshot().waiting, 1);
  task.handle.destroy();
  EXPECT_EQ(controller.snapshot().waiting, 0);
}

TEST(Probe, AFaultClosesTheDeviceAndTheTaskGoesElsewhere) {
  auto settings = devices(4);
  Controller* self = nullptr;
  settings.probe = [&](const std::string& id) -> std::optional<Fault> {
    // It would hang if the probe ran under the lock.
    EXPECT_FALSE(self->snapshot().closed);
    if (id == "gpu0") return Fault{.kind = Fault::Kind::xid, .xid = 79};
    if (id == "gpu1") throw std::runtime_error("no answer");
    return Fault{.kind = Fault::Kind::out_of_memory};
  };
  auto controller = make(settings);
  self = &controller;
  EXPECT_EQ(hold(controller, 10).device_id(), "gpu2");
  ASSERT_TRUE(controller.reopen_device("gpu0"));
  EXPECT_EQ(submit(controller, {.bytes = 10}).get()->device_id(), "gpu2");
  EXPECT_EQ(code(controller.admit({.bytes = 10, .devices = {"gpu1"}})), "no_healthy_device");
  EXPECT_EQ(controller.snapshot().devices[0].reserved_bytes, 0);
}

TEST(Probe, CloseDoesNotWaitForOne) {
  std::promise<void> probing;
  std::promise<void> answer;
  auto settings = devices(1);
  settings.probe = [&](const std::string&) {
    probing.set_value();
    answer.get_future().wait();
    return std::optional<Fault>();
  };
  auto controller = make(settings);
  auto waiter = std::async(std::launch::async, [&] { return controller.admit({.bytes = 1}); });
  probing.get_future().wait();
  controller.close();
  answer.set_value();
  EXPECT_EQ(code(waiter.get()), "closed");
  EXPECT_EQ(code(controller.drain(in(0ms))), "ok");
}

}  // namespace
}  // namespace berth::test
