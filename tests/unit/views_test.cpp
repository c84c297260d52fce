#include <gtest/gtest.h>

#include <algorithm>

#include "programs/top/log_view.hpp"
#include "programs/top/overview.hpp"
#include "programs/web/access.hpp"
#include "ui/plain_lines.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

DeviceStatus card_with(Bytes used, Bytes foreign, Bytes charged) {
  return {.id = "a",
          .state = DeviceState::open,
          .total_bytes = 100,
          .capacity_bytes = 100,
          .charged_bytes = charged,
          .used_bytes = used,
          .foreign_bytes = foreign,
          .available_bytes = less(100, charged + foreign)};
}

TEST(Slices, ExactFiguresComeFirstAndAllAddUpToTheDevice) {
  const std::vector<LeaseStatus> leases{{.id = 1, .devices = {"a"}, .bytes = 10},
                                        {.id = 2, .devices = {"a", "b"}, .bytes = 30, .used_bytes = 25},
                                        {.id = 3, .devices = {"a"}, .bytes = 20, .used_bytes = 24},
                                        {.id = 4, .devices = {"a"}, .bytes = 5, .used_bytes = 5, .parent = 3},
                                        {.id = 5, .devices = {"b"}, .bytes = 50, .used_bytes = 50}};
  EXPECT_EQ(slices_of(card_with(41, 7, 64), leases),
            (std::vector<Slice>{{1, 0, 10}, {2, 10, 20}, {3, 24, 0}}));
}

TEST(Slices, UseOfADeviceThatWasNotReservedIsStillShown) {
  EXPECT_EQ(slices_of(card_with(9, 0, 9), {}), (std::vector<Slice>{{0, 9, 0}}));
  EXPECT_TRUE(slices_of({.id = "a", .state = DeviceState::unreachable}, {}).empty());
}

TEST(Slices, TheLeasesOfAnUnreachableDeviceStillCount) {
  const std::vector<LeaseStatus> leases{{.id = 1, .devices = {"a"}, .bytes = 10, .used_bytes = 4}};
  EXPECT_EQ(slices_of({.id = "a", .state = DeviceState::unreachable}, leases),
            (std::vector<Slice>{{1, 4, 6}}));
}

TEST(UseOverTime, AWeekKeepsItsSumsAndItsOneSpikeInFewSteps) {
  UseOverTime use;
  constexpr int kMinutes = 7 * 24 * 60;
  for (int minute = 1; minute <= kMinutes; ++minute) {
    const Bytes used = minute == kMinutes / 4 ? 9 : 2;
    use.note(minute * 1min, {10, used, used});
  }
  EXPECT_EQ(use.reserved_byte_seconds, 10 * 60 * kMinutes);
  EXPECT_EQ(use.used_byte_seconds, (2 * kMinutes + 7) * 60);
  EXPECT_LE(use.peaks.size(), UseOverTime::kMaxSteps);
  EXPECT_EQ(std::ranges::count(use.peaks, 9), 1);
  EXPECT_EQ(use.peaks.at(kMinutes / 4 * 1min / use.step), 9);
}

TEST(Timeline, TwoDaysOfUptimeLeaveOneDayAndItsOutage) {
  Timeline day(kDayStep, 360);
  const Status status{.devices = {card_with(5, 0, 9)}};
  for (Duration age{}; age < 48h; age += 10s) {
    if (age >= 30h && age < 31h) {
      day.note_no_broker(Time(age));
    } else {
      day.record(status, Time(age));
    }
  }
  EXPECT_EQ(day.of("a").size(), 360);
  EXPECT_EQ(std::ranges::count(day.of("a"), DeviceMark::no_broker, &Timeline::Point::marks), 15);
}

TEST(Timeline, AStepKeepsItsPeakAndEveryMark) {
  Timeline timeline(10s, 3);
  Status status{.devices = {card_with(80, 0, 80)}};
  timeline.record(status, Time(1s));
  timeline.note_fault("a", "Xid 79");
  status.devices = {card_with(10, 0, 90)};
  status.gate = {.enabled = true, .in_use = true};
  timeline.record(status, Time(2s));
  status.gate.in_use = false;
  timeline.record(status, Time(12s));
  ASSERT_EQ(timeline.of("a").size(), 2);
  EXPECT_EQ(timeline.of("a")[0].memory, (Memory{80, 0, 0}));
  EXPECT_EQ(timeline.of("a")[0].marks, DeviceMark::fault | DeviceMark::gate_closed);
  EXPECT_EQ(timeline.of("a")[1].marks, 0);
}

TEST(Timeline, ItForgetsOldStepsAndDevicesThatHaveGone) {
  Timeline timeline(1s, 3);
  for (int second = 0; second < 10; ++second)
    timeline.record({.devices = {card_with(1, 0, 1)}}, Time(second * 1s));
  EXPECT_EQ(timeline.of("a").size(), 3);
  timeline.record({}, Time(12s));
  EXPECT_TRUE(timeline.devices().empty());
}

TEST(Log, NothingInItCanSteerTheTerminal) {
  EXPECT_EQ(plain_lines("\x1b[1;31mred\x1b[0m\r\n\x1b]0;title\x1b\\a\tb\n1%\r2%\r\n\x1b(B\a\xff\x1b["),
            (std::vector<std::string>{"red", "a       b", "2%", "??"}));
}

TEST(Overview, ItFillsEveryScreenExactlyAndKeepsTheSelectedRowOnIt) {
  for (const size_t count : {0, 1, 9, 40}) {
    Status status{
        .gate = {.enabled = true, .in_use = true}, .notices = {"one", "two"}, .waiting_count = count};
    status.devices.resize(count, card_with(70, 40, 90));
    for (LeaseId id = 1; id <= count; ++id) {
      status.leases.push_back(
          {.id = id, .name = "训练训练训练训练", .devices = {"a"}, .bytes = 3, .used_bytes = 2});
      status.waiting.push_back(
          {.id = 100 + id, .name = std::string(64, 'w'), .detail = std::string(300, 'd')});
    }
    Overview overview(1s);
    overview.update(status, Time());
    for (size_t rows = 1; rows < 45; ++rows) {
      overview.cursor().move_by(2, status);
      if (rows % 2 == 0) overview.update(status, Time());
      if (rows % 2 == 1) overview.update(fail(ErrorCode::unavailable, "gone"), Time());
      for (const size_t columns : {1, 40, 81, 200}) {
        const Lines lines = overview.render({columns, rows, true, true}, std::nullopt, Time());
        ASSERT_EQ(lines.size(), rows);
        const auto selected = std::ranges::count_if(
            lines, [](const Line& line) { return line.width() > 0 && line.spans()[0].text == ">"; });
        ASSERT_EQ(selected, count > 0 && columns >= 40 && rows >= 14)
            << count << " in " << columns << 'x' << rows;
      }
    }
  }
}

TEST(Address, EitherPartMayBeLeftOut) {
  for (const auto& [text, whole] : {std::pair{"9000", "127.0.0.1:9000"},
                                    {"0.0.0.0", "0.0.0.0:8747"},
                                    {"localhost:1", "127.0.0.1:1"},
                                    {"::1", "[::1]:8747"},
                                    {"[::]", "[::]:8747"},
                                    {"[::1]:80", "[::1]:80"}})
    EXPECT_EQ(parse_address(text).value().text(), whole);
  for (const char* text : {"", ":80", "1.2.3", "1.2.3.4:", "[::1]:x", "-1"})
    EXPECT_FALSE(parse_address(text)) << text;
}

TEST(Access, OffLoopbackAnyAddressIsItsNameButStillNeedsTheToken) {
  const std::string token(16, 't');
  const auto access = Access::make({"0.0.0.0"}, token, {});
  const auto status_for = [&](const char* host, const std::string& offered) {
    return access.value()
        .intercept({.path = "/", .host = host, .authorization = "Bearer " + offered}, "c")
        .value_or(HttpResponse{})
        .status;
  };
  EXPECT_EQ(status_for("192.0.2.1:8747", token), 200);
  EXPECT_EQ(status_for(host_name().c_str(), token), 200);
  EXPECT_EQ(status_for("localhost", ""), 401);
  EXPECT_EQ(status_for("other.example", token), 403);
}

TEST(TopCursor, WaitsForAChangedJobThatIsBrieflyInNoList) {
  const auto listing = [](std::vector<WaiterStatus> waiters) {
    return Status{.waiting = std::move(waiters)};
  };
  const WaiterStatus other{.id = 3, .job = 2};
  const Time now{1h};
  Cursor cursor;
  cursor.follow(listing({{.id = 2, .job = 1}, other}), now);
  const Status between = listing({other});
  cursor.follow(between, now);
  EXPECT_EQ(cursor.waiter(between), nullptr);
  cursor.follow(listing({other, {.id = 4, .job = 1}}), now + 1s);
  EXPECT_EQ(cursor.row(), 1U);

  cursor.follow(between, now + 2s);
  cursor.follow(between, now + 7s);
  EXPECT_EQ(cursor.waiter(between), between.waiting.data());
}

}  // namespace
}  // namespace berth
