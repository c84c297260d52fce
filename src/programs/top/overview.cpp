#include "programs/top/overview.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "programs/top/device_panel.hpp"

namespace berth {
namespace {

constexpr size_t kLeastColumns = 40;
constexpr size_t kLeastRows = 14;
constexpr size_t kRemarkRows = 2;
constexpr int kReadingsPerStep = 4;

std::string counted(size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void append(Lines& lines, const Lines& more) { lines.insert(lines.end(), more.begin(), more.end()); }

// The stopped ones come last, since the line may be cut.
Line server_line(std::vector<ServerStatus> servers, size_t columns) {
  std::ranges::stable_sort(servers, {},
                           [](const ServerStatus& server) { return server.state == ServerState::stopped; });
  Line line(" Servers:", kFaint);
  for (const ServerStatus& server : servers) {
    const Pen pen =
        server.state == ServerState::stopped && !server.has_failed ? kFaint : pen_for(state_of(server).tone);
    line.add(formatted("  {} {}", server.name, to_string(server.state)), pen);
  }
  return line.fit(columns);
}

// With its heading; an empty table is one line that says so.
size_t rows_wanted(size_t count) { return count + 1; }

}  // namespace

Overview::Overview(Duration interval) : timeline_(interval * kReadingsPerStep, kLongestHistory) {}

void Overview::update(Result<Status> status, Time now) {
  if (!status) {
    lost_ = std::move(status.error());
    return;
  }
  lost_.reset();
  seen_ = now;
  status_ = std::move(*status);
  timeline_.record(status_, now);
  cursor_.follow(status_, now);
}

Lines Overview::heading(const Surface& surface, Time now) const {
  Line title(" berth ", {Ink::plain, true, true});
  if (lost_) {
    title.add("  The broker is gone.", kAlarm);
    if (seen_) title.add(formatted(" This is how it was {} ago.", whole_seconds(now - *seen_)));
    Lines lines{title};
    append(lines, wrapped(lost_->message, {Ink::red}, surface.columns, 2));
    return lines;
  }
  if (!seen_) return {title.add("  Asking the broker...", kFaint)};
  title.add(formatted("  {}, {}, {} waiting", counted(status_.devices.size(), "device"),
                      counted(status_.leases.size(), "lease"), status_.waiting_count));
  std::uint64_t backlog = 0;
  std::uint64_t held = 0;
  for (const UserBacklog& user : status_.backlog) {
    backlog += user.jobs;
    held += user.held;
  }
  if (backlog > 0) title.add(formatted(", {} more submitted", backlog));
  if (held > 0) title.add(formatted(", {} held", held));
  const GateReport& gate = status_.gate;
  Line corner;
  if (status_.ram && status_.ram->available_bytes)
    corner.add(formatted("{} RAM available", available_or_unknown(status_.ram->available_bytes)), kFaint);
  if (gate.enabled)
    corner.add(gate.in_use ? "  gate closed" : "  gate open", {gate.in_use ? Ink::yellow : Ink::green});
  Lines lines{title.end_with(corner, surface.columns)};
  if (gate.enabled && gate.in_use) lines.emplace_back("Gate: " + gate.message, kCaution);
  if (!status_.servers.empty()) lines.push_back(server_line(status_.servers, surface.columns));
  if (!status_.bookings.empty()) {
    const size_t more = status_.bookings.size() - 1;
    lines.emplace_back(view_of(status_.bookings[0], status_).line)
        .end_with(Line(more > 0 ? formatted("and {} in `berth status`", more) : "", kFaint), surface.columns);
  }
  if (!status_.notices.empty()) {
    const size_t more = status_.notices.size() - 1;
    lines.emplace_back("Note: " + status_.notices[0], kCaution)
        .end_with(Line(more > 0 ? formatted("and {} in `berth status`", more) : "", kFaint), surface.columns);
  }
  return lines;
}

Lines Overview::tables(const Surface& surface, size_t rows) {
  const size_t leases = status_.leases.size();
  const size_t waiters = status_.waiting.size();
  const std::string_view no_waiters =
      status_.backlog.empty() ? " Nothing waits." : " Submitted jobs wait; `berth status` says why.";
  if (leases + waiters == 0 && status_.backlog.empty()) {
    return {Line(" Nothing is reserved, and nothing waits."), Line(),
            Line(" Start a job with  ", kFaint).add("berth run --vram 8G -- python train.py")};
  }
  const size_t gap = rows >= 10 ? 1 : 0;
  const size_t room = rows - gap;
  // Half each, but neither keeps what it cannot fill.
  const size_t for_waiters =
      std::min<size_t>(rows_wanted(waiters), std::max(room / 2, less(room, rows_wanted(leases))));
  const bool is_on_lease = cursor_.row() < leases;
  leases_.rows = std::min(leases, room - for_waiters - 1);
  leases_.selected = is_on_lease ? std::optional(cursor_.row()) : std::nullopt;
  leases_.scroll(leases);
  waiters_.rows = for_waiters - 1;
  waiters_.selected = is_on_lease ? std::nullopt : std::optional(cursor_.row() - leases);
  if (!cursor_.is_on_a_row()) leases_.selected = waiters_.selected = std::nullopt;
  if (is_on_lease) waiters_.first = 0;
  waiters_.scroll(waiters);

  Lines lines = leases == 0 ? Lines{Line(" No leases.", kFaint)} : lease_rows(status_, leases_, surface);
  lines.resize(lines.size() + gap);
  append(lines, waiters == 0 ? Lines{Line(no_waiters, kFaint)} : waiter_rows(status_, waiters_, surface));
  return lines;
}

Lines Overview::body(const Surface& surface, size_t rows, Time now) {
  // The devices get what the tables leave, but about half if they need it.
  constexpr size_t kLeastForTables = 4;
  const size_t for_tables = rows_wanted(status_.leases.size()) + rows_wanted(status_.waiting.size()) + 3;
  const size_t for_devices = std::min(std::max(less(rows, for_tables), rows / 2), rows - kLeastForTables);
  Lines lines = DevicePanel(status_, timeline_, surface, now).render(for_devices, device_page_);
  if (rows - lines.size() >= std::min(for_tables, 2 * kLeastForTables + 1)) lines.emplace_back();
  append(lines, tables(surface, rows - lines.size()));
  if (lines.size() < rows) lines.insert(lines.begin(), Line());
  return lines;
}

std::string Overview::details() const {
  if (lost_) return "";
  if (const LeaseStatus* lease = cursor_.lease(status_)) return details_of(*lease);
  const WaiterStatus* waiter = cursor_.waiter(status_);
  return waiter == nullptr ? "" : details_of(*waiter);
}

Lines Overview::render(const Surface& surface, const std::optional<FootLine>& remark, Time now) {
  if (surface.columns < kLeastColumns || surface.rows < kLeastRows) {
    const std::string plea =
        formatted("berth top needs {} columns and {} rows; q quits.", kLeastColumns, kLeastRows);
    return wrapped(remark ? remark->text : plea, {}, surface.columns, surface.rows);
  }
  Lines lines = heading(surface, now);
  const size_t above_remark = surface.rows - kRemarkRows - 1;
  if (seen_) {
    // A history that ran on would suggest that the rest is live too.
    Lines shown = body(surface, above_remark - lines.size(), *seen_);
    for (Line& line : shown) lines.push_back(lost_ ? line.set_ink(Ink::faint) : line);
  }
  lines.resize(above_remark);
  const FootLine words = remark.value_or(FootLine{details(), kFaint});
  append(lines, wrapped(words.text, words.pen, surface.columns, kRemarkRows));
  lines.push_back(key_line({{"q", "quit"},
                            {"c", "cancel"},
                            {"p", "priority"},
                            {"l", "log"},
                            {"u", "usage"},
                            {surface.unicode ? "↑↓" : "jk", "select"},
                            {"Tab", "leases/queue"}},
                           surface.columns));
  return lines;
}

}  // namespace berth
