#include "programs/top/tables.hpp"

#include <algorithm>
#include <span>

#include "base/text.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

struct Column {
  std::string_view heading;
  bool aligned_right = false;
  size_t widest = 8;
  /// It is left out on a screen that is narrower, and where no row has anything in it.
  size_t needs_columns = 0;
};
using Row = std::vector<Line>;

size_t name_columns(const Surface& surface) { return std::clamp<size_t>(surface.columns / 5, 10, 40); }

size_t gap_before(size_t column, size_t count, const Surface& surface) {
  if (column == 0) return 0;
  return surface.columns >= 100 || column + 1 == count ? 2 : 1;
}

// The last column takes what is left.
Lines lined_up(const std::vector<Column>& columns, std::vector<Row> rows, const RowWindow& window,
               const Surface& surface) {
  Lines lines(rows.size() + 1, Line(" "));
  for (size_t index = 0; index < columns.size(); ++index) {
    const Column& column = columns[index];
    size_t width = 0;
    for (const Row& row : rows) width = std::max(width, std::min(row[index].width(), column.widest));
    if (width == 0 || surface.columns < column.needs_columns) continue;
    const size_t gap = gap_before(index, columns.size(), surface);
    width = index + 1 == columns.size() ? less(surface.columns, lines[0].width() + gap)
                                        : std::max(width, column.heading.size());
    Line heading(column.heading, kBold);
    for (size_t row = 0; row < lines.size(); ++row) {
      Line& cell = row == 0 ? heading : rows[row - 1][index];
      const size_t indent = column.aligned_right ? less(width, cell.width()) : 0;
      lines[row].add(std::string(gap + indent, ' ')).add(cell.fit(width - indent));
    }
  }
  if (window.selected && *window.selected - window.first < rows.size()) {
    Line& selected = lines[*window.selected - window.first + 1];
    constexpr Pen kSelected{Ink::plain, false, true};
    Line marked(">", kSelected);
    for (const Line::Span& span : std::span(selected.fit(surface.columns).spans()).subspan(1))
      marked.add(span.text, kSelected);
    selected = marked;
  }
  return lines;
}

// Says so in the heading, when there is more than is shown.
void note_range(Line& heading, const RowWindow& window, size_t total, const Surface& surface) {
  if (window.rows >= total) return;
  Line trimmed;
  for (const Line::Span& span : heading.spans())
    trimmed.add(&span == &heading.spans().back() ? trim(span.text) : span.text, span.pen);
  const std::string range = formatted("{}-{} of {}", window.first + 1, window.first + window.rows, total);
  heading = trimmed.end_with(Line(range, kFaint), surface.columns);
}

std::string job_text(std::optional<std::uint64_t> job) { return job ? std::to_string(*job) : ""; }

std::string owner_text(Uid uid, std::optional<pid_t> pid, std::optional<std::uint64_t> job) {
  return user_name(uid) + (job ? formatted(", job {}", *job) : "") + (pid ? formatted(", pid {}", *pid) : "");
}

}  // namespace

void RowWindow::scroll(size_t count) {
  if (selected && rows > 0) first = std::clamp<size_t>(first, less(*selected + 1, rows), *selected);
  first = std::min<size_t>(first, less(count, rows));
}

Lines lease_rows(const Status& status, const RowWindow& window, const Surface& surface) {
  const bool has_loads = std::ranges::any_of(
      status.leases, [](const LeaseStatus& lease) { return lease.load_percent.has_value(); });
  std::vector<Row> rows;
  for (const LeaseStatus& lease : std::span(status.leases).subspan(window.first, window.rows)) {
    const LeaseView view = view_of(lease, status);
    rows.push_back(
        {Line(format_lease_id(lease.id), {ink_of(lease.id), true}), Line(job_text(lease.job)),
         Line(lease.name), Line(user_name(lease.uid)), Line(lease.group.value_or("")),
         Line(lease.pid ? std::to_string(*lease.pid) : ""), Line(view.devices),
         Line(formatted("{:>5}", bytes_or_unknown(lease.used_bytes)), view.uses_too_much ? kAlarm : Pen{}),
         Line(formatted("{:>5}", bytes_or_unknown(lease.bytes))),
         Line(formatted("{:>5}", bytes_or_unknown(lease.peak_bytes))),
         Line(has_loads ? percent_or_unknown(lease.load_percent) : ""), Line(cpus_if_known(lease.mean_cpus)),
         Line(lease.ram_peak_bytes ? format_bytes(*lease.ram_peak_bytes) : ""),
         Line(formatted("{:>6}", whole_seconds(lease.age))),
         Line(view.state.text, pen_for(view.state.tone))});
  }
  Lines lines = lined_up({{"LEASE", false, 20},
                          {"JOB", true, 20, 80},
                          {"NAME", false, name_columns(surface)},
                          {"USER", false, surface.columns / 10, 70},
                          {"GROUP", false, surface.columns / 10, 80},
                          {"PID", true, 8, 110},
                          {"ON", false, surface.columns / 10},
                          {"USED", true},
                          {"SIZE", true},
                          {"PEAK", true, 8, 76},
                          {"LOAD", true, 8, 66},
                          {"CPUS", true, 8, 116},
                          {"RAM", true, 8, 116},
                          {"AGE", true, 8, 60},
                          {"STATE"}},
                         std::move(rows), window, surface);
  note_range(lines[0], window, status.leases.size(), surface);
  return lines;
}

Lines waiter_rows(const Status& status, const RowWindow& window, const Surface& surface) {
  std::vector<Row> rows;
  for (const WaiterStatus& waiter : std::span(status.waiting).subspan(window.first, window.rows)) {
    rows.push_back({Line(format_lease_id(waiter.id)), Line(job_text(waiter.job)), Line(waiter.name),
                    Line(user_name(waiter.uid)), Line(waiter.group.value_or("")), Line(size_wanted(waiter)),
                    Line(std::to_string(waiter.priority), waiter.priority == 0 ? kFaint : Pen{}),
                    Line(formatted("{:>6}", whole_seconds(waiter.waited))), Line(why_it_waits(waiter))});
  }
  Lines lines = lined_up({{"QUEUE", false, 20},
                          {"JOB", true, 20, 100},
                          {"NAME", false, name_columns(surface)},
                          {"USER", false, surface.columns / 10, 70},
                          {"GROUP", false, surface.columns / 10, 80},
                          {"WANTS", true, 20},
                          {"PRI", true, 8, 60},
                          {"FOR", true, 8, 60},
                          {"WHY"}},
                         std::move(rows), window, surface);
  note_range(lines[0], window, status.waiting_count, surface);
  return lines;
}

std::string details_of(const LeaseStatus& lease) {
  const std::string use = lease.used_bytes
                              ? formatted("uses {} of {}, peak {}", bytes_or_unknown(lease.used_bytes),
                                          bytes_or_unknown(lease.bytes), bytes_or_unknown(lease.peak_bytes))
                              : formatted("has {}; its use cannot be seen", bytes_or_unknown(lease.bytes));
  return formatted("{} {} ({}) {}; {}", format_lease_id(lease.id), lease.name,
                   owner_text(lease.uid, lease.pid, lease.job), use, view_of(lease, {}).state.text);
}

std::string details_of(const WaiterStatus& waiter) {
  return formatted("{} {} ({}) waits: {}", format_lease_id(waiter.id), waiter.name,
                   owner_text(waiter.uid, waiter.pid, waiter.job), why_it_waits(waiter));
}

}  // namespace berth
