#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "keeper/guard_proof.hpp"
#include "programs/berth/commands.hpp"
#include "protocol/fields.hpp"
#include "ui/memory.hpp"
#include "ui/queue_view.hpp"
#include "ui/status_view.hpp"
#include "ui/table.hpp"

namespace berth {
namespace {

constexpr size_t kBarWidth = 24;
constexpr size_t kNameWidth = 28;
// More would scroll everything else off the screen; --json has them all.
constexpr size_t kMaxWaitersShown = 40;
constexpr size_t kMaxForeignShown = 8;

struct Segment {
  std::string_view name;
  std::string_view block;
  std::string_view letter;
  Color color;
};
constexpr std::array<Segment, 4> kSegments{{{"used by leases", "█", "#", Color::green},
                                            {"reserved", "▓", "=", Color::cyan},
                                            {"foreign", "▒", "x", Color::yellow},
                                            {"free", "░", ".", Color::dim}}};

std::string cells(const Segment& segment, size_t count, const Display& display) {
  std::string text;
  while (count-- > 0) text += display.unicode ? segment.block : segment.letter;
  return painted(text, segment.color, display);
}

std::string bar(const DeviceStatus& device, const Display& display) {
  const Memory memory = memory_of(device).value_or(Memory());
  const Bytes scale = std::max({device.capacity_bytes.value_or(0), memory.taken(), Bytes{1}});
  const std::array<Bytes, 4> ends{memory.used, memory.used + memory.unused, memory.taken(), scale};
  std::string text;
  size_t drawn = 0;
  for (size_t index = 0; index < ends.size(); ++index) {
    const size_t end = (ends[index] * kBarWidth + scale / 2) / scale;
    text += cells(kSegments[index], end - drawn, display);
    drawn = end;
  }
  return text;
}

std::string title_of(const DeviceStatus& device) {
  return view_of(device).label + (device.kind == DeviceKind::pool ? "" : "  " + device.name);
}

std::string device_lines(const std::string& title, const DeviceStatus& device, const Status& status,
                         const Display& display) {
  std::string text = painted(title, Color::bold, display);
  DeviceView view = view_of(device);
  if (device.problem && !view.state.text.empty()) view.state.text += ": " + *device.problem;
  for (const Phrase& remark : {Phrase{view.load}, view.state, view.compute_mode, view.pressure}) {
    if (!remark.text.empty()) text += "  " + painted(remark.text, color_for(remark.tone), display);
  }
  text += '\n';
  if (!device.available_bytes) return text;
  text += formatted("  [{}] {} of {} available, {} reserved, {} foreign\n", bar(device, display),
                    available_or_unknown(device.available_bytes), bytes_or_unknown(device.capacity_bytes),
                    format_bytes(device.reserved_bytes), bytes_or_unknown(device.foreign_bytes));
  if (const std::string kept = what_keeps_the_rest(device, status); !kept.empty())
    text += formatted("  {}\n", kept);
  for (const ForeignHolder& holder :
       std::span(device.foreign).first(std::min(device.foreign.size(), kMaxForeignShown))) {
    text += formatted("  foreign: {:>5}  pid {}  {}  {}{}\n", bytes_or_unknown(holder.bytes), holder.pid,
                      holder.uid ? user_name(*holder.uid) : "?", holder.name.value_or("?"),
                      holder.graphics ? " (graphics)" : "");
  }
  if (device.foreign.size() > kMaxForeignShown)
    text += formatted("  and {} smaller\n", device.foreign.size() - kMaxForeignShown);
  return text;
}

std::string name_cell(const std::string& name, std::optional<std::uint64_t> job) {
  return cut_to_width(name, kNameWidth) + (job ? formatted(" (job {})", *job) : "");
}

std::string lease_table(const Status& status, const Display& display) {
  Table table(
      {"LEASE", "NAME", "USER", "?GROUP", ">PID", "ON", ">SIZE", ">USED", ">PEAK", ">LOAD", ">AGE", "STATE"});
  for (const LeaseStatus& lease : status.leases) {
    const LeaseView view = view_of(lease, status);
    table.add_row({{format_lease_id(lease.id)},
                   {name_cell(lease.name, lease.job)},
                   {user_name(lease.uid)},
                   {lease.group.value_or("")},
                   {lease.pid ? std::to_string(*lease.pid) : "-"},
                   {view.devices},
                   {format_bytes(lease.bytes)},
                   {bytes_or_unknown(lease.used_bytes), view.uses_too_much ? Color::red : Color::plain},
                   {bytes_or_unknown(lease.peak_bytes)},
                   {percent_or_unknown(lease.load_percent)},
                   {whole_seconds(lease.age)},
                   {view.state.text, color_for(view.state.tone)}});
  }
  return table.render(display);
}

// One row for waiters that have the reason of the row above.
std::vector<Table::Cell> folded_row(std::span<const WaiterStatus> alike) {
  constexpr size_t kMaxIdsShown = 8;
  const auto if_all_share = [&](const auto& text_of) {
    const std::string first = text_of(alike[0]);
    return std::ranges::all_of(alike, [&](const WaiterStatus& waiter) { return text_of(waiter) == first; })
               ? first
               : "various";
  };
  std::vector<std::string> ids;
  for (const WaiterStatus& waiter : alike.first(std::min(alike.size(), kMaxIdsShown)))
    ids.push_back(format_lease_id(waiter.id));
  if (alike.size() > kMaxIdsShown) ids.emplace_back("...");
  const Duration last_starts_in = alike.back().starts_in;
  const std::string last =
      last_starts_in == kForever ? "" : "; the last starts in " + roughly(last_starts_in);
  return {{""},
          {formatted("and {} more", alike.size())},
          {if_all_share([](const WaiterStatus& waiter) { return user_name(waiter.uid); })},
          {if_all_share([](const WaiterStatus& waiter) { return waiter.group.value_or(""); })},
          {if_all_share(size_wanted)},
          {""},
          {"the same: " + join(ids, ", ") + last, Color::dim}};
}

std::string waiter_table(const Status& status, const Display& display) {
  Table table({"WAITING", "NAME", "USER", "?GROUP", ">WANTS", ">FOR", "WHY"});
  for (auto rest = std::span(status.waiting).first(std::min(status.waiting.size(), kMaxWaitersShown));
       !rest.empty();) {
    const WaiterStatus& waiter = rest[0];
    rest = rest.subspan(1);
    table.add_row({{format_lease_id(waiter.id)},
                   {name_cell(waiter.name, waiter.job)},
                   {user_name(waiter.uid)},
                   {waiter.group.value_or("")},
                   {size_wanted(waiter)},
                   {whole_seconds(waiter.waited)},
                   {why_it_waits(waiter)}});
    const auto differs = [&](const WaiterStatus& next) {
      return next.detail != waiter.detail || next.preemptible != waiter.preemptible;
    };
    const auto alike = static_cast<size_t>(std::ranges::find_if(rest, differs) - rest.begin());
    if (alike < 2) continue;
    table.add_row(folded_row(rest.first(alike)));
    rest = rest.subspan(alike);
  }
  const size_t hidden = less(status.waiting_count, kMaxWaitersShown);
  return table.render(display) +
         (hidden > 0 ? formatted("and {} more; --json lists them all\n", hidden) : "");
}

// The sweeps, and the jobs that the table of waiters does not have.
std::string submitted_table(const Status& status, const Display& display) {
  constexpr size_t kMaxSubmittedShown = 10;
  Table table({"SUBMITTED", "NAME", "USER", "?GROUP", ">WANTS", "STATE"});
  size_t count = 0;
  for (const QueueRow& row : queue_of(status).rows) {
    if ((row.id != 0 && row.total == 0) || ++count > kMaxSubmittedShown) continue;
    const std::string why = row.id == 0 ? row.why : "";
    table.add_row({{row.jobs},
                   {cut_to_width(row.name, kNameWidth)},
                   {user_name(row.uid)},
                   {row.group.value_or("")},
                   {row.wants},
                   {row.counts + (row.counts.empty() || why.empty() ? "" : "; ") + why}});
  }
  if (count == 0) return "";
  return '\n' + table.render(display) +
         (count > kMaxSubmittedShown ? "and more; `berth jobs` lists your own\n" : "");
}

std::string booking_table(const Status& status, const Display& display) {
  Table table({"BOOKING", "NAME", "USER", "ON", ">SIZE", "FROM", "TO"});
  for (const BookingStatus& booking : status.bookings) {
    const BookingView view = view_of(booking, status);
    table.add_row({{format_lease_id(booking.id)},
                   {name_cell(booking.name, std::nullopt)},
                   {user_name(booking.uid)},
                   {view.devices},
                   {view.size},
                   {view.starts},
                   {view.ends}});
  }
  return table.render(display);
}

std::string server_table(const Status& status, const Display& display) {
  Table table({"SERVER", "USER", "LEASE", ">STARTS", ">REQUESTS", "STATE"});
  for (const ServerStatus& server : status.servers) {
    const Phrase state = state_of(server);
    table.add_row({{name_cell(server.name, std::nullopt)},
                   {user_name(server.uid)},
                   {server.lease == 0 ? "-" : format_lease_id(server.lease)},
                   {std::to_string(server.counts.starts)},
                   {std::to_string(server.counts.requests)},
                   {state.text, color_for(state.tone)}});
  }
  return table.render(display);
}

std::string render(const Status& status, const Display& display) {
  std::string text;
  for (const DeviceStatus& device : status.devices)
    text += device_lines(title_of(device), device, status, display);
  const bool ram_is_wanted =
      std::ranges::any_of(status.waiting, [](const WaiterStatus& waiter) { return waiter.ram_bytes > 0; });
  if (status.ram && (status.ram->reserved_bytes > 0 || ram_is_wanted))
    text += device_lines("Host memory", *status.ram, status, display);
  if (!status.devices.empty()) {
    for (const Segment& segment : kSegments)
      text += formatted("  {} {}", cells(segment, 1, display), segment.name);
    text += "\n\n";
  }
  if (status.gate.enabled) {
    text += formatted("Gate: {}\n\n", painted(status.gate.message,
                                              status.gate.in_use ? Color::yellow : Color::plain, display));
  }
  text += status.leases.empty() ? "No leases.\n" : lease_table(status, display);
  if (!status.waiting.empty()) text += '\n' + waiter_table(status, display);
  for (const UserBacklog& backlog : status.backlog) {
    if (backlog.jobs > 0)
      text += formatted("{} has {} more submitted job{} queued\n", user_name(backlog.uid), backlog.jobs,
                        backlog.jobs == 1 ? "" : "s");
  }
  text += submitted_table(status, display);
  if (!status.servers.empty()) text += '\n' + server_table(status, display);
  if (!status.bookings.empty()) text += '\n' + booking_table(status, display);
  if (!status.notices.empty()) text += '\n';
  for (const std::string& notice : status.notices) text += formatted("Note: {}\n", notice);
  return text;
}

}  // namespace

Result<int> status_command(Arguments arguments) {
  Options options("status [--json]", "Shows each device, who holds what on it, and who waits and why.");
  bool json = false;
  options.flag("json", "print one JSON object", json);
  if (auto words = options.parse(arguments, 0, 0); !words) return fail(std::move(words.error()));
  auto reply = ask_broker<StatusReply>(json ? GetStatus{} : GetStatus{kMaxWaitersShown});
  if (!reply) return fail(reply.error());
  if (auto notice = why_guard_is_off()) reply->status.notices.push_back(std::move(*notice));
  return print(json ? to_json(reply->status) + '\n' : render(reply->status, Display::of(STDOUT_FILENO)))
      .map([] { return 0; });
}

}  // namespace berth
