#include <gtest/gtest.h>

#include <deque>

#include "scheduler/scheduler.hpp"

namespace berth {
namespace {

/// One card of 24G, on which jobs end in the order in which they started.
class GroupsTest : public testing::Test {
 protected:
  GroupsTest() { scheduler.add_device(Ledger::fixed("card", 24 * kGiB)); }

  LeaseId ask(GroupKey group, Bytes gib, size_t count = 1, Request request = {}) {
    request.terms.size = Size::of_bytes(gib * kGiB);
    request.terms.group = group;
    while (count-- > 0) {
      request.id = ++last_id;
      request.arrived = now;
      EXPECT_TRUE(scheduler.submit(request));
    }
    return last_id;
  }
  void start_what_fits() {
    Decisions decisions;
    scheduler.schedule(now, decisions);
    for (const LeaseId id : decisions.granted) {
      running.push_back(id);
      started.push_back(id);
      owners.push_back(scheduler.lease(id)->terms);
    }
  }
  void end_one() {
    scheduler.release(running.at(0), now);
    running.pop_front();
    start_what_fits();
  }
  size_t starts_before(LeaseId waiter) {
    const size_t before = started.size();
    while (scheduler.is_waiting(waiter)) end_one();
    return static_cast<size_t>(std::ranges::find(started, waiter) - started.begin()) - before;
  }
  std::vector<GroupKey> next_groups(size_t count) {
    std::vector<GroupKey> groups(count);
    for (GroupKey& group : groups) {
      end_one();
      group = owners.back().group;
    }
    return groups;
  }

  Scheduler scheduler;
  Time now{std::chrono::hours(1)};
  LeaseId last_id = 0;
  std::deque<LeaseId> running;
  std::vector<LeaseId> started;
  std::vector<Terms> owners;
};

TEST_F(GroupsTest, GroupsAndUngroupedWorkTakeTurns) {
  ask(1, 24, 1000);
  start_what_fits();
  ask(2, 24, 3);
  ask(0, 24, 2);
  EXPECT_EQ(next_groups(9), (std::vector<GroupKey>{2, 0, 1, 2, 0, 1, 2, 1, 1}));
}

TEST_F(GroupsTest, APriorityGoesBeforeATurn) {
  ask(1, 24, 3, {.priority = 1});
  start_what_fits();
  ask(2, 24, 2);
  ask(1, 24, 2);
  EXPECT_EQ(next_groups(5), (std::vector<GroupKey>{1, 1, 2, 1, 2}));
}

TEST_F(GroupsTest, ManyGroupsGiveTheirUserNoMoreTurns) {
  for (GroupKey group = 1; group <= 12; ++group) ask(group, 24, 20, {.terms = {.uid = 1}});
  ask(0, 24, 200, {.terms = {.uid = 2}});
  start_what_fits();
  while (started.size() < 120) end_one();
  for (size_t index = 0; index < owners.size(); ++index) {
    EXPECT_EQ(owners[index].uid, 1 + index % 2);
    EXPECT_EQ(owners[index].group, index % 2 == 0 ? 1 + index / 2 % 12 : 0);
  }
}

TEST_F(GroupsTest, ALargeJobIsProtectedFromAnotherGroupsOlderSmallOnes) {
  ask(1, 4, 500);
  start_what_fits();
  EXPECT_EQ(starts_before(ask(2, 24)), SchedulerPolicy().max_overtakes);
}

TEST_F(GroupsTest, ALargeJobGetsTheQuotaFromAnotherGroupsOlderSmallOnes) {
  scheduler.set_quotas({{.vram = 12 * kGiB}});
  ask(1, 4, 500);
  start_what_fits();
  EXPECT_EQ(starts_before(ask(2, 12)), SchedulerPolicy().max_overtakes);
}

TEST_F(GroupsTest, AStreamOfNewGroupsLeavesAnOldOneItsTurns) {
  ask(1, 24, 100);
  start_what_fits();
  for (GroupKey group = 2; group < 32; ++group) {
    ask(group, 24);
    end_one();
  }
  EXPECT_GE(std::ranges::count(owners, 1U, &Terms::group), 4);
  EXPECT_GE(std::ranges::count_if(owners, [](const Terms& terms) { return terms.group != 1; }), 15);
}

TEST_F(GroupsTest, TheOrderThatIsShownIsTheOrderOfStarts) {
  ask(1, 24, 6);
  start_what_fits();
  ask(2, 24, 3);
  ask(0, 24, 2);
  ask(3, 24, 2, {.priority = 1});
  ask(1, 24, 4, {.terms = {.uid = 2}});
  ask(2, 24, 1, {.terms = {.uid = 2}});
  scheduler.release(running.at(0), now);
  running.clear();
  started.clear();
  const std::vector<LeaseId> shown = scheduler.order_of_service(100);
  start_what_fits();
  while (!running.empty()) end_one();
  EXPECT_EQ(started, shown);
}

TEST(GroupTurns, IdleGroupsAreForgottenAndOthersAreNot) {
  WaitQueue queue;
  queue.add_held({.group = 1}, kGiB);
  queue.add({.id = 2, .terms = {.group = 2}}, 1);
  for (GroupKey group = 3; group < 10'000; ++group) {
    queue.add({.id = group, .terms = {.group = group}}, 1);
    queue.note_grant(queue.take(group), 1, 4);
  }
  EXPECT_LT(queue.groups_known(), 300U);
  EXPECT_EQ(queue.turn_of_group({.group = 1}).held, kGiB);
  EXPECT_EQ(queue.turn_of_group({.group = 2}).served, 0U);
}

}  // namespace
}  // namespace berth
