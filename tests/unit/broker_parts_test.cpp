#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "broker/parts.hpp"
#include "client/broker_link.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

/// A broker's parts with one card of 24G, and no loop around them: the test says what the time is.
class BrokerPartsTest : public testing::Test {
 protected:
  void SetUp() override { start(); }
  void TearDown() override {
    parts.reset();
    std::filesystem::remove_all(folder);
  }

  void start() {
    parts.reset();
    std::filesystem::create_directories(folder);
    const Paths paths{Paths::Scope::home, folder + "/socket", folder, folder, folder + "/config.toml"};
    LeaseStore::Contents stored;
    LeaseStore store = LeaseStore::open(paths.store(), "boot", stored).value();
    const BrokerParts::Hooks hooks{
        {[](const Client&, const ClientMessage&) {}, [](ClientId) {}},
        [this](const Holding& holding, const Ticket&) { granted.push_back(holding.record.id); }};
    parts.emplace(BrokerSetup{paths, ConfigFile(paths.config, folder + "/copy"), std::move(store), stored,
                              listen_at(paths.socket, 0600).value()},
                  hooks);
    card = parts->devices.slot_for({"GPU-a", 0, DeviceKind::nvidia}).value();
    parts->devices[card].present = true;
    link = BrokerLink::try_connect(paths).value();
    parts->loop.run_once(monotonic_now() + 30s);
  }
  void pass(Duration time = 10ms) {
    now += time;
    parts->leases.follow(now);
    parts->scheduler.begin_reading(card, now);
    parts->scheduler.record(card, {24 * kGiB, 24 * kGiB}, now);
    parts->room.match_devices();
    parts->room.advance(now, true);
  }
  LeaseId ask(Bytes gib, Acquire request = {.holder = Holder::manual}) {
    request.token = request.id = parts->leases.new_id();
    request.terms.size = Size::of_bytes(gib * kGiB);
    request.arrived = now;
    EXPECT_TRUE(parts->room.add({request, 1, read_process(getpid())->id, now}));
    pass(1ms);
    return request.id;
  }
  BrokerMessage last_message() {
    parts->server.flush(now);
    BrokerMessage last = Unknown{};
    while (auto message = link->receive(kLongAgo).value()) last = std::move(*message);
    return last;
  }

  std::string folder = formatted("{}/berth-parts-{}", testing::TempDir(), getpid());
  std::optional<BrokerParts> parts;
  std::optional<BrokerLink> link;
  DeviceSlot card = 0;
  std::vector<LeaseId> granted;
  Time now = monotonic_now();
};
using WaitingRoomTest = BrokerPartsTest;
using LeaseTableTest = BrokerPartsTest;

TEST_F(WaitingRoomTest, AWaiterIsToldWhyAndThenThatItsTimeIsUp) {
  const LeaseId holder = ask(20);
  ask(8, {.holder = Holder::manual, .timeout = 5s});
  EXPECT_EQ(std::get<Waiting>(last_message()).reason, WaitReason::leases);
  pass(6s);
  EXPECT_EQ(std::get<Refused>(last_message()).error.code, ErrorCode::timed_out);
  EXPECT_EQ(granted, std::vector{holder});
}

TEST_F(WaitingRoomTest, AnOfferThatIsNotAcceptedGoesToTheNextAndKeepsItsPlace) {
  const LeaseId holder = ask(20);
  const LeaseId asleep = ask(20);
  const LeaseId awake = ask(20);
  parts->leases.finish(*parts->leases.find(holder), now);
  pass();
  EXPECT_EQ(std::get<Offer>(last_message()).id, asleep);
  pass(2s);
  EXPECT_EQ(std::get<Offer>(last_message()).id, awake);
  parts->room.accept(*parts->room.find(awake), now);
  EXPECT_EQ(granted, (std::vector{holder, awake}));
  EXPECT_NE(parts->room.find(asleep), nullptr);
}

TEST_F(WaitingRoomTest, AClientThatHangsUpLeavesNothingQueued) {
  ask(20);
  ask(20);
  parts->room.on_client_closed(1);
  EXPECT_TRUE(parts->room.all().empty() && parts->scheduler.waiting_count() == 0);
}

TEST_F(LeaseTableTest, AReservationOutlivesARestartAndEndsAtItsTime) {
  const LeaseId id = ask(20, {.holder = Holder::manual, .ttl = 1h});
  ASSERT_TRUE(parts->leases.commit(now, true));
  start();
  EXPECT_EQ(parts->scheduler.ledgers()[card].reserved(), 20 * kGiB);
  EXPECT_GT(parts->leases.new_id(), id);
  pass(2h);
  EXPECT_EQ(parts->leases.find(id), nullptr);
  EXPECT_EQ(parts->leases.reclaimed().at(0).reason, ReclaimReason::expired);
}

TEST_F(LeaseTableTest, ADividedLeaseIsFreedOnlyWithItsLastPart) {
  const LeaseId whole = ask(20);
  const LeaseId part = ask(8, {.holder = Holder::manual, .parent = whole});
  parts->leases.finish(*parts->leases.find(whole), now);
  EXPECT_EQ(parts->scheduler.ledgers()[card].reserved(), 20 * kGiB);
  parts->leases.finish(*parts->leases.find(part), now);
  EXPECT_EQ(parts->scheduler.ledgers()[card].reserved(), 0U);
}

TEST_F(LeaseTableTest, ALostConnectionAloneTakesNothingFromALivingHolder) {
  const LeaseId id = ask(20, {.holder = Holder::process});
  parts->leases.on_client_closed(1);
  pass(1h);
  EXPECT_NE(parts->leases.find(id), nullptr);
}

}  // namespace
}  // namespace berth
