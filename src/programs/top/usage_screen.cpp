#include "programs/top/usage_screen.hpp"

#include "base/text.hpp"
#include "ui/usage_view.hpp"

namespace berth {
namespace {

Lines usage_lines(const std::optional<Result<std::vector<UsageRow>>>& usage, const Surface& surface) {
  if (!usage) return {Line(" Asking the broker...", kFaint)};
  if (!*usage) return wrapped(usage->error().message, {Ink::red}, surface.columns, 2);
  if ((*usage)->empty()) return {Line(" No lease has been held.", kFaint)};
  Lines lines;
  const std::string table = usage_table(**usage, UsageKey::user).render({});
  for (const std::string_view row : split(table, '\n')) {
    if (!row.empty()) lines.emplace_back(formatted(" {}", row), lines.empty() ? kBold : Pen{});
  }
  return lines;
}

}  // namespace

Lines usage_screen(const std::optional<Result<std::vector<UsageRow>>>& usage, const Status& status,
                   const Surface& surface) {
  Lines below = wrapped(caps_and_preemptions(status), {}, surface.columns, 2);
  below.insert(below.begin(), Line());
  below.emplace_back();
  below.emplace_back(status.bookings.empty() ? " No bookings." : " Bookings",
                     status.bookings.empty() ? kFaint : kBold);
  for (const BookingStatus& booking : status.bookings)
    below.emplace_back(" " + view_of(booking, status).line);

  Lines lines{
      Line(" berth ", {Ink::plain, true, true}).add("  Usage by user in the last 7 days, in gigabyte-hours"),
      Line()};
  Lines table = usage_lines(usage, surface);
  if (const size_t room = std::max(less(surface.rows, below.size() + 3), surface.rows / 2 + 1);
      table.size() > room) {
    table.resize(room);
    table.back() = Line(" `berth usage` lists the rest.", kFaint);
  }
  for (const Lines* part : {&table, &below}) lines.insert(lines.end(), part->begin(), part->end());
  lines.resize(less(surface.rows, 1));
  lines.push_back(key_line({{"q", "back"}}, surface.columns));
  return lines;
}

}  // namespace berth
