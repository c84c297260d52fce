#include <gtest/gtest.h>

#include "queue/runner/suspect_cards.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using End = SuspectCards::End;
using CardIds = std::vector<std::string>;

struct Suspects : testing::Test {
  JobId start(std::uint32_t card, const std::string& name = "sweep", std::int64_t queued_ms = 0) {
    ++last_job;
    cards.note_start({.ids = {last_job, last_job}, .name = name, .queued_ms = queued_ms},
                     name.starts_with("lr") ? "./fit" : name,
                     {{.id = std::to_string(card), .index = card, .kind = DeviceKind::nvidia}}, now);
    return last_job;
  }
  void end_on(std::uint32_t card, End end, int times = 1) {
    while (times-- > 0) cards.note_end(start(card), end, now += 1s);
  }
  void pass(Duration time) { cards.advance(now += time); }
  void fail_five_times_on(std::uint32_t card) {
    end_on(card, End::failed, 3);
    for (const Duration pause : {15s, 120s}) {
      pass(pause);
      ASSERT_EQ(cards.avoided(), CardIds{});
      end_on(card, End::failed);
    }
  }

  SuspectCards cards;
  Time now{1h};
  JobId last_job = 0;
};

TEST_F(Suspects, ThreeQuickFailuresBesideAFellowKeepTheQueueOff) {
  start(0);
  end_on(1, End::failed, 2);
  EXPECT_EQ(cards.avoided(), CardIds{});
  end_on(1, End::failed);
  EXPECT_EQ(cards.avoided(), CardIds{"1"});
  EXPECT_NE(cards.describe().find("keeps off GPU 1"), std::string::npos);
}

TEST_F(Suspects, NoCardIsBlamedWithoutAFellowThatRunsElsewhere) {
  start(0, "other");
  start(0, "sweep", -3'600'000);
  end_on(1, End::failed, 10);
  EXPECT_EQ(cards.avoided(), CardIds{});
}

TEST_F(Suspects, OnlyQuickFailuresInARowCount) {
  start(0);
  end_on(1, End::other, 5);
  end_on(1, End::failed, 2);
  end_on(1, End::succeeded);
  end_on(1, End::failed, 2);
  const JobId slow = start(1);
  cards.note_end(slow, End::failed, now += 2min);
  EXPECT_EQ(cards.avoided(), CardIds{});
}

TEST_F(Suspects, ACardIsClearedWhenTheJobsFailEverywhere) {
  const JobId fellow = start(0);
  end_on(1, End::failed, 3);
  cards.note_end(fellow, End::failed, now);
  end_on(0, End::failed, 2);
  EXPECT_EQ(cards.avoided(), CardIds{});
}

TEST_F(Suspects, ATrialIsOneJobAndClearsTheCardIfItLasts) {
  start(0);
  end_on(1, End::failed, 3);
  pass(15s);
  EXPECT_EQ(cards.avoided(), CardIds{});
  start(1);
  pass(59s);
  EXPECT_EQ(cards.avoided(), CardIds{"1"});
  pass(1s);
  EXPECT_EQ(cards.avoided(), CardIds{});
  EXPECT_EQ(cards.describe(), "");
}

TEST_F(Suspects, AQueueWithNowhereElseToRunStillGetsItsTrials) {
  end_on(0, End::succeeded);
  fail_five_times_on(1);
  pass(15min - 1s);
  EXPECT_EQ(cards.avoided(), CardIds{"1"});
  pass(1s);
  EXPECT_EQ(cards.avoided(), CardIds{});
}

TEST_F(Suspects, BesideALongJobTheThirdTrialComesInHoursOrAfterASubmission) {
  for (const bool submits : {false, true}) {
    cards = {};
    start(0);
    fail_five_times_on(1);
    pass(5h);
    EXPECT_EQ(cards.avoided(), CardIds{"1"});
    if (submits) cards.note_submission();
    pass(submits ? 0h : 1h);
    EXPECT_EQ(cards.avoided(), CardIds{});
  }
}

TEST_F(Suspects, JobsOfOneProgramAreFellowsWhateverTheirNames) {
  start(0, "lr0");
  for (const char* name : {"lr1", "lr2", "lr3"}) cards.note_end(start(1, name), End::failed, now);
  EXPECT_EQ(cards.avoided(), CardIds{"1"});
}

TEST_F(Suspects, AtMostFiveOfThirtyFailInASweepOfUpToSixHours) {
  for (const Duration length : std::initializer_list<Duration>{2s, 30s, 13min}) {
    cards = {};
    int failed = 0;
    for (int left = 30; left > 0;) {
      const JobId good = start(0);
      --left;
      for (const Time ends = now + length; now < ends; pass(length / 20)) {
        for (; left > 0 && cards.avoided().empty(); --left, ++failed)
          cards.note_end(start(1), End::failed, now);
      }
      cards.note_end(good, End::succeeded, now);
    }
    EXPECT_GE(failed, 4) << format_duration(length);
    EXPECT_LE(failed, 5) << format_duration(length);
  }
}

}  // namespace
}  // namespace berth
