#include <gtest/gtest.h>

#include "../broker_sim/machine.hpp"
#include "../broker_sim/memory_store.hpp"
#include "broker/core.hpp"
#include "broker/turn.hpp"
#include "broker/views/status_view.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

/// A broker's core with one card of 24G. The test is its only client, and says what the time is.
class BrokerCore : public testing::Test {
 protected:
  void SetUp() override { start(); }

  void start() {
    core.emplace(
        BrokerIdentity{.process = machine.spawn(1, 1, 0, "berthd"), .uid = 1, .started = machine.now}, config,
        host, store);
    recover(*core, store.load());
    on_discovery(*core, machine.discover());
    core->readings.is_ready = true;
  }

  void pass(Duration time = 10ms) {
    for (const Time end = machine.now + time; machine.now < end;) {
      core->now = machine.now = std::min(end, machine.now + std::max<Duration>(time / 100, 1ms));
      do {
        core->now = machine.now += 1us;
        decide(*core);
        conclude_turn(*core);
        for (const auto& [slot, request] : std::exchange(core->out.readings, {}))
          on_snapshot(*core, slot, machine.look_at(0));
      } while (next_deadline(*core) <= machine.now);
    }
  }

  void say(ClientMessage message) {
    on_message(*core, client, std::move(message));
    pass();
  }

  LeaseId ask(Bytes gib, Acquire request = {.holder = Holder::manual}) {
    request.token = ++last_id;
    request.terms.size = Size::of_bytes(gib * kGiB);
    say(request);
    return last_id;
  }

  /// A job that has started, and uses all of its lease.
  LeaseId run(Bytes gib, Acquire request = {}) {
    request.holder = Holder::job;
    const LeaseId id = ask(gib, request);
    const ProcessId keeper = machine.spawn(1, client.process.pid, id, kKeeperName);
    commands[id] = machine.spawn(1, keeper.pid, id, "python");
    machine.processes.at(commands[id].pid).memory[0] = gib * kGiB;
    say(Started{id, keeper.pid, commands[id].pid});
    return id;
  }

  template <typename Message>
  std::vector<Message> sent() {
    std::vector<Message> found;
    for (const auto& [to, message] : core->out.messages) {
      if (const auto* wanted = std::get_if<Message>(&message)) found.push_back(*wanted);
    }
    return found;
  }

  [[nodiscard]] Bytes reserved() const { return core->scheduler.ledgers()[1].reserved(); }

  std::map<std::string_view, size_t> tally;
  broker_sim::Machine machine{1, tally};
  broker_sim::MachineHost host{machine, 1, [](ProcessId) {}};
  broker_sim::MemoryStore store;
  Config config;
  std::optional<Core> core;
  ProcessId own_process = machine.spawn(1, 1, 0, "berth");
  Client client{1, {own_process.pid, 1}, own_process};
  LeaseId last_id = 0;
  std::map<LeaseId, ProcessId> commands;

  const Acquire preemptible{.terms = {.preemptible = true}};
  const Acquire server{.terms = {.service = true}, .extras = {.has_on_demand_command = true}};
};

TEST_F(BrokerCore, AWaiterIsToldWhyAndThenThatItsTimeIsUp) {
  ask(20);
  ask(8, {.holder = Holder::manual, .timeout = 5s});
  EXPECT_EQ(sent<Waiting>().at(0).reason, WaitReason::leases);
  pass(6s);
  EXPECT_EQ(sent<Refused>().at(0).error.code, ErrorCode::timed_out);
  EXPECT_EQ(sent<Granted>().size(), 1U);
}

TEST_F(BrokerCore, AnOfferThatIsNotAcceptedGoesToTheNextAndKeepsItsPlace) {
  const LeaseId holder = ask(20);
  const LeaseId asleep = ask(20);
  const LeaseId awake = ask(20);
  say(Release{holder});
  EXPECT_EQ(sent<Offer>().back().id, asleep);
  pass(1500ms);
  EXPECT_EQ(sent<Offer>().back().id, awake);
  say(Accept{awake});
  EXPECT_EQ(sent<Granted>().back().lease.id, awake);
  EXPECT_NE(core->room.find(asleep), nullptr);
}

TEST_F(BrokerCore, AClientThatHangsUpLeavesNothingQueued) {
  ask(20);
  ask(20);
  on_client_closed(*core, client.id);
  EXPECT_TRUE(core->room.tickets.empty() && core->scheduler.waiting_count() == 0);
}

TEST_F(BrokerCore, NothingIsGrantedThatCannotBeStored) {
  store.is_full = true;
  ask(20);
  EXPECT_TRUE(sent<Granted>().empty());
  EXPECT_EQ(reserved(), 0U);
}

TEST_F(BrokerCore, AReservationOutlivesARestartAndEndsAtItsTime) {
  const LeaseId id = ask(20, {.holder = Holder::manual, .ttl = 1h});
  start();
  EXPECT_EQ(reserved(), 20 * kGiB);
  EXPECT_GT(core->leases.new_id(), id);
  pass(2h);
  EXPECT_EQ(core->leases.find(id), nullptr);
  EXPECT_EQ(core->leases.reclaimed().at(0).reason, Cause::expired);
}

TEST_F(BrokerCore, ADividedLeaseIsFreedOnlyWithItsLastPart) {
  const LeaseId whole = ask(20);
  const LeaseId part = ask(8, {.holder = Holder::manual, .parent = whole});
  say(Release{whole});
  EXPECT_EQ(reserved(), 20 * kGiB);
  say(Release{part});
  EXPECT_EQ(reserved(), 0U);
}

TEST_F(BrokerCore, ALostConnectionAloneTakesNothingFromALivingHolder) {
  const LeaseId id = ask(20, {.holder = Holder::process});
  on_client_closed(*core, client.id);
  pass(1h);
  EXPECT_NE(core->leases.find(id), nullptr);
}

TEST_F(BrokerCore, ACancelIsStoredAndReplacesAPreemptionButNotTheOtherWayRound) {
  const LeaseId job = run(20, preemptible);
  say(Preempt{job});
  say(Cancel{{job}});
  say(Preempt{job});
  start();
  EXPECT_EQ(core->leases.find(job)->record.ending.value().cause, Cause::cancelled);
}

TEST_F(BrokerCore, AServerUnloadsRatherThanAJobBeingPreempted) {
  run(10, preemptible);
  const LeaseId idle_server = run(10, server);
  const LeaseId waiter = ask(12);
  EXPECT_EQ(sent<Demand>().at(0).id, idle_server);
  EXPECT_TRUE(sent<Terminate>().empty());
  EXPECT_EQ(core->scheduler.lease(waiter)->course, Course::is_claim);
}

TEST_F(BrokerCore, AServerAndAJobMakeWayTogetherIfNeitherIsEnough) {
  const LeaseId job = run(10, preemptible);
  run(10, server);
  ask(22);
  EXPECT_EQ(sent<Demand>().size(), 1U);
  EXPECT_EQ(sent<Terminate>().at(0).id, job);
}

TEST_F(BrokerCore, AJobIsPreemptedOnceAServersCommandHasFailed) {
  const LeaseId job = run(10, preemptible);
  const LeaseId broken = run(10, server);
  ask(12);
  say(Freed{broken, "failed"});
  EXPECT_EQ(sent<Terminate>().at(0).id, job);
}

TEST_F(BrokerCore, WhatAnIdleJobLeavesIsKeptForTheWaiterAndTheHistorySaysWhyItEnded) {
  config.idle_after = 1s;
  config.ends_idle_leases = true;
  start();
  const LeaseId idle = run(20);
  pass(4s);
  const LeaseId waiter = ask(22);
  EXPECT_EQ(sent<Terminate>().at(0).ending.cause, Cause::idle);
  const LeaseId later = ask(3);
  EXPECT_EQ(core->leases.find(later), nullptr);
  machine.end(commands[idle]);
  say(Finish{idle});
  say(Accept{waiter});
  EXPECT_NE(core->leases.find(waiter), nullptr);
  EXPECT_EQ(core->out.history.at(0).outcome, LeaseOutcome::idle);
}

TEST_F(BrokerCore, AnEntryThatWasWrittenWhileThisBrokerWasStoppedIsBelieved) {
  pass();
  machine.now += 1min;
  const ProcessId other = machine.spawn(2, 1, 0, "berthd");
  BoardEntry entry{.broker = other, .written = machine.now};
  entry.leases.push_back({.id = 1,
                          .terms = {.size = Size::of_bytes(20 * kGiB)},
                          .holds = {{core->devices[1].info.id, 20 * kGiB}},
                          .processes = {other}});
  on_board_news(*core, {.name = "other", .owner = 2, .entry = entry, .read_by = machine.now});
  pass();
  EXPECT_EQ(reserved(), 20 * kGiB);
}

}  // namespace
}  // namespace berth
