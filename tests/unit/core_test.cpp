// Sizes, durations, text, and the wait queue's tree.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <deque>

#include "base/text.hpp"
#include "scheduler/lane.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

TEST(Sizes, ReadAsNvidiaSmiShowsThem) {
  for (const char* text :
       {"8G", "8g", "8GB", "8 GiB", "8Gi", "8192M", "8", " 8.0gib ", "8388608k", "8589934592B"}) {
    EXPECT_EQ(parse_size(text), Size::of_bytes(8 * kGiB)) << text;
  }
  EXPECT_EQ(parse_size("7.5G"), Size::of_bytes(7680 * kMiB));
  EXPECT_EQ(parse_size(".5"), Size::of_bytes(512 * kMiB));
  EXPECT_EQ(parse_size("50%"), Size::of_share(500'000));
  EXPECT_EQ(parse_size("12.5 %"), Size::of_share(125'000));
  EXPECT_EQ(parse_bytes("0G"), 0U);
}

TEST(Sizes, AnythingElseIsRefused) {
  for (const char* text : {"", "G", "8GG", "8 G B", "1e3", "nan", "inf", "0x10", "1.2.3G", "0%", "100.1%",
                           "0.1B", "257T", "8000", "18446744073709551617B"}) {
    EXPECT_FALSE(parse_size(text)) << text;
  }
  EXPECT_FALSE(parse_bytes("50%"));
}

TEST(Durations, ReadInEveryForm) {
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("2d"), 48h);
  EXPECT_EQ(parse_duration("0.25"), 250ms);
  for (const char* text : {"5400", "5400s", "1h30m", "1h 30m", "1.5h", "01:30:00", "90 min", "1H30M"}) {
    EXPECT_EQ(parse_duration(text), 90min) << text;
  }
  EXPECT_EQ(parse_limit("none"), kForever);
}

TEST(Durations, AmbiguousOnesAreRefused) {
  for (const char* text :
       {"", "-1s", "1h30", "30m1h", "1:30", "1:60:00", "1w", "h", "1,5h", "9999d", "none", "1 2"}) {
    EXPECT_FALSE(parse_duration(text)) << text;
  }
}

TEST(Formats, AreShort) {
  EXPECT_EQ(format_bytes(23 * kGiB + 512 * kMiB), "23.5G");
  EXPECT_EQ(format_bytes(300 * kMiB), "300M");
  EXPECT_EQ(format_bytes(kGiB - 1), "1G");
  EXPECT_EQ(format_duration(90min + 5s), "1h30m");
  EXPECT_EQ(format_duration(24h), "1d");
}

RC_GTEST_PROP(Sizes, WhatIsShownReadsBackWithinOnePercent, ()) {
  const Bytes bytes = 1 + (*rc::gen::arbitrary<Bytes>() >> *rc::gen::inRange(17U, 64U));
  const Bytes read = parse_bytes(format_bytes(bytes)).value();
  RC_ASSERT(std::max(read, bytes) - std::min(read, bytes) <= bytes / 100);
}

RC_GTEST_PROP(Shares, TheShareOfAPartIsTheLargestThatFits, (std::uint32_t total, std::uint32_t part)) {
  RC_PRE(part < total);
  const Share share = share_of(total, part);
  RC_ASSERT(part_of(total, share) <= part);
  RC_ASSERT(part_of(total, share + 1) > part);
}

RC_GTEST_PROP(Text, AnyBytesBecomePrintableForGood, (const std::string& bytes)) {
  const std::string shown = printable(bytes);
  RC_ASSERT(
      std::ranges::none_of(shown, [](unsigned char letter) { return letter < 0x20 || letter == 0x7F; }));
  RC_ASSERT(printable(shown) == shown);
  RC_ASSERT(display_width(cut_to_width(shown, 7)) <= 7U);
}

TEST(Text, KeepsOtherAlphabetsAndCutsByCharacter) {
  EXPECT_EQ(printable("größe 訓練"), "größe 訓練");
  EXPECT_EQ(display_width("größe 訓練"), 10U);
  EXPECT_EQ(printable("ééééééé", 6), "ééé...");
  EXPECT_EQ(printable("\xC0\x9B\xED\xA0\x80"), "?????");
}

RC_GTEST_PROP(Lane, FindsWhatAScanWould,
              (const std::vector<std::array<std::uint8_t, 4>>& rows, std::uint8_t room,
               std::uint8_t window)) {
  Lane lane({});
  std::deque<Lane::Entry> entries;
  for (const auto& [arrived, amount, limit, leaves] : rows) {
    Request& request = entries.emplace_back().request;
    request = {.id = entries.size(),
               .terms = {.size = Size::of_bytes(amount), .time_limit = Duration(limit)},
               .arrived = Time(Duration(arrived))};
    lane.insert(entries.back());
    if (Lane::Entry& leaver = entries[leaves % entries.size()]; leaves % 3 == 0 && leaver.lane != nullptr)
      lane.erase(leaver);
  }
  const auto fits = [&](std::uint64_t amount, Duration limit) {
    return amount <= room / 4U || (amount <= room && limit.count() <= window);
  };
  const Request* expected = nullptr;
  for (const Lane::Entry& entry : entries) {
    const Request& request = entry.request;
    if (entry.lane == nullptr || !fits(request.terms.size.amount, request.terms.time_limit)) continue;
    if (expected == nullptr || request.arrival() < expected->arrival()) expected = &request;
  }
  RC_ASSERT(lane.oldest(fits) == expected);
}

}  // namespace
}  // namespace berth
