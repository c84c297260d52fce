#include "scheduler/ledger.hpp"

#include <gtest/gtest.h>

namespace berth {
namespace {

using namespace std::chrono_literals;

class LedgerTest : public testing::Test {
 protected:
  void open(LeaseId id, Bytes gib, bool untracked = false) {
    ledger.open_account({.lease = id,
                         .terms = {.size = Size::of_bytes(gib * kGiB), .untracked = untracked},
                         .reserved = gib * kGiB});
  }
  void read(Bytes used_gib, std::vector<Reading::LeaseUse> leases = {},
            std::vector<Reading::OtherUse> others = {}) {
    ledger.begin_reading(now += 250ms);
    ledger.record({24 * kGiB, 24 * kGiB, used_gib * kGiB, false, std::move(leases), std::move(others)}, now);
  }
  [[nodiscard]] Bytes available_gib() const { return ledger.available() / kGiB; }

  Ledger ledger{"card", {.idle_foreign = kGiB}};
  Time now{1h};
};

TEST_F(LedgerTest, CapacityIsTheLowerOfHeadroomAndFraction) {
  const Reading reading{100 * kGiB, 99 * kGiB};
  ledger.describe("card", {.headroom = 2 * kGiB});
  ledger.record(reading, now);
  EXPECT_EQ(ledger.capacity(), 97 * kGiB);
  ledger.describe("card", {.headroom = 2 * kGiB, .capacity_fraction = 0.5});
  EXPECT_EQ(ledger.capacity(), 50 * kGiB);
}

TEST_F(LedgerTest, ALeaseIsChargedTheLargerOfItsSizeAndItsUse) {
  open(1, 8);
  read(0);
  EXPECT_EQ(available_gib(), 16U);
  read(9, {{1, 6 * kGiB}});
  EXPECT_EQ(available_gib(), 13U);
  read(11, {{1, 11 * kGiB}});
  EXPECT_EQ(available_gib(), 13U);
}

TEST_F(LedgerTest, TheDesktopAllowanceAndForeignMemoryOverlap) {
  ledger.describe("card", {.desktop_allowance = 4 * kGiB});
  read(3);
  EXPECT_EQ(available_gib(), 20U);
  read(5);
  EXPECT_EQ(available_gib(), 19U);
}

TEST_F(LedgerTest, AWholeGpuAllowsGraphicsAndExactlyIdleForeign) {
  read(4, {}, {{7, 3 * kGiB, true}, {8, kGiB}});
  EXPECT_EQ(ledger.room(Size::Unit::share, true, 0), kWholeShare);
  EXPECT_EQ(ledger.whole(), 20 * kGiB);
  read(4, {}, {{7, 3 * kGiB - 1, true}, {8, kGiB + 1}});
  EXPECT_EQ(ledger.room(Size::Unit::share, true, 0), 0U);
}

TEST_F(LedgerTest, AWholeGpuAllowsUpToFourGibThatNoProcessIsListedFor) {
  read(4);
  EXPECT_EQ(ledger.room(Size::Unit::share, true, 0), kWholeShare);
  EXPECT_EQ(ledger.whole(), 20 * kGiB);
  read(5);
  EXPECT_EQ(ledger.room(Size::Unit::share, true, 0), 0U);
}

TEST_F(LedgerTest, OnlyAReadingBegunAfterAReleaseFreesItsBytes) {
  open(1, 8);
  ledger.begin_reading(now);
  ledger.close_account(1, now);
  ledger.record({24 * kGiB, 24 * kGiB}, now);
  EXPECT_EQ(ledger.cooling(), 8 * kGiB);
  ledger.begin_reading(now);
  ledger.record_failure(now);
  EXPECT_EQ(ledger.cooling(), 8 * kGiB);
  read(0);
  EXPECT_EQ(ledger.cooling(), 0U);
}

TEST_F(LedgerTest, MemoryOnItsWayOutIsForeignButNotLasting) {
  open(1, 20);
  read(20, {{1, 20 * kGiB}});
  ledger.close_account(1, now);
  read(20);
  EXPECT_EQ(available_gib(), 4U);
  EXPECT_EQ(ledger.eventually_available(12h, now), 24 * kGiB);
  now += 11s;
  read(20);
  EXPECT_EQ(ledger.eventually_available(12h, now), 4 * kGiB);
}

TEST_F(LedgerTest, UntrackedLeasesShareOneCreditOverTheBaseline) {
  read(2);
  open(1, 8, true);
  read(8);
  EXPECT_EQ(available_gib(), 14U);
  open(2, 8, true);
  read(15);
  EXPECT_EQ(available_gib(), 6U);
  read(21);
  EXPECT_EQ(available_gib(), 3U);
}

TEST_F(LedgerTest, GrowthBeyondTheLeasesIsNotHandedToALaterOne) {
  read(0);
  open(1, 4, true);
  read(10);
  open(2, 8, true);
  read(10);
  EXPECT_EQ(available_gib(), 6U);
}

TEST_F(LedgerTest, SomeoneElsesGrowthIsNeverCredited) {
  read(1, {}, {{7, kGiB}});
  open(1, 8, true);
  read(9, {}, {{7, 5 * kGiB}, {8, 4 * kGiB, false, true}});
  EXPECT_EQ(ledger.foreign(), 5 * kGiB);
}

TEST_F(LedgerTest, WhatATrackedLeaseOrAForeignProcessLeavesBehindIsNotGrowth) {
  read(3, {}, {{7, 3 * kGiB}});
  open(1, 8, true);
  open(2, 10);
  read(13, {{2, 10 * kGiB}}, {{7, 3 * kGiB}});
  ledger.close_account(2, now);
  read(13);
  EXPECT_EQ(ledger.foreign(), 13 * kGiB);
  read(0);
  read(8);
  EXPECT_EQ(ledger.foreign(), 0U);
}

TEST_F(LedgerTest, WhatAnUntrackedLeaseLeavesBehindIsNotItsNeighbours) {
  read(0);
  open(1, 8, true);
  open(2, 8, true);
  read(8);
  ledger.close_account(1, now);
  read(8);
  EXPECT_EQ(available_gib(), 8U);
}

TEST_F(LedgerTest, AnUntrackedLeasesExitFreesAllOfItWhicheverIsSeenFirst) {
  read(0);
  for (const LeaseId id : {1, 2, 3}) open(id, 8, true);
  read(18);
  ledger.close_account(1, now);
  read(12);
  EXPECT_EQ(available_gib(), 8U);
  read(6);
  ledger.close_account(2, now);
  read(6);
  EXPECT_EQ(available_gib(), 16U);
}

}  // namespace
}  // namespace berth
