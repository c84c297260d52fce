#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "programs/berth/commands.hpp"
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
                                            {"available", "░", ".", Color::dim}}};

std::string bytes_or_unknown(std::optional<Bytes> bytes) { return bytes ? format_bytes(*bytes) : "?"; }

std::string cells(const Segment& segment, size_t count, const Display& display) {
  std::string text;
  while (count-- > 0) text += display.unicode ? segment.block : segment.letter;
  return painted(text, segment.color, display);
}

std::string bar(const DeviceStatus& device, const Display& display) {
  const Bytes foreign = device.foreign_bytes.value_or(0);
  const Bytes charged = device.charged_bytes.value_or(0);
  const Bytes used = std::min(less(device.used_bytes.value_or(0), foreign), charged);
  const Bytes scale = std::max({device.capacity_bytes.value_or(0), charged + foreign, Bytes{1}});
  const std::array<Bytes, 4> ends{used, charged, charged + foreign, scale};
  std::string text;
  size_t drawn = 0;
  for (size_t index = 0; index < ends.size(); ++index) {
    const size_t end = (ends[index] * kBarWidth + scale / 2) / scale;
    text += cells(kSegments[index], end - drawn, display);
    drawn = end;
  }
  return text;
}

std::string short_label(const DeviceStatus& device) {
  return device.kind == "pool" ? device.id : std::to_string(device.index);
}

std::string title_of(const DeviceStatus& device) {
  return device.kind == "pool" ? "pool " + device.id : formatted("GPU {}  {}", device.index, device.name);
}

std::string device_lines(const std::string& title, const DeviceStatus& device, const Display& display) {
  std::string text = painted(title, Color::bold, display);
  if (device.state != "open")
    text +=
        "  " + painted(device.state + (device.problem ? ": " + *device.problem : ""), Color::red, display);
  if (device.compute_mode.value_or("shared") != "shared")
    text += "  " + painted("compute mode: " + *device.compute_mode, Color::yellow, display);
  if (device.pressure && *device.pressure != "normal")
    text += "  " + painted("pressure: " + *device.pressure, Color::yellow, display);
  text += '\n';
  if (!device.available_bytes) return text;
  text += formatted("  [{}] {} of {} available, {} reserved, {} foreign\n", bar(device, display),
                    format_bytes(*device.available_bytes), bytes_or_unknown(device.capacity_bytes),
                    format_bytes(device.reserved_bytes), bytes_or_unknown(device.foreign_bytes));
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

Table::Cell lease_state(const LeaseStatus& lease) {
  std::string text = lease.state;
  if (lease.overrun) text += ", OVERRUN";
  if (lease.ram_bytes > 0)
    text +=
        formatted(", RAM {} of {}", bytes_or_unknown(lease.ram_used_bytes), format_bytes(lease.ram_bytes));
  if (lease.exclusive) text += ", exclusive";
  if (lease.starting_alone) text += ", starting alone";
  if (lease.yielded) text += ", yielded";
  if (lease.service) text += ", service";
  if (lease.parent != 0) text += ", in " + format_lease_id(lease.parent);
  if (lease.remaining != kForever) text += formatted(", {} left", format_duration(lease.remaining));
  const bool is_odd = lease.state == "lingering" || lease.state == "orphaned";
  return {text, lease.overrun ? Color::red : (is_odd ? Color::yellow : Color::plain)};
}

std::string whole_seconds(Duration duration) {
  return format_duration(std::chrono::floor<std::chrono::seconds>(duration));
}

std::string name_cell(const std::string& name, std::optional<std::uint64_t> job) {
  return cut_to_width(name, kNameWidth) + (job ? formatted(" (job {})", *job) : "");
}

std::string lease_table(const Status& status, const Display& display) {
  Table table({"LEASE", "NAME", "USER", ">PID", "ON", ">SIZE", ">USED", ">PEAK", ">AGE", "STATE"});
  for (const LeaseStatus& lease : status.leases) {
    std::vector<std::string> devices;
    for (const std::string& id : lease.devices) {
      const auto device = std::ranges::find(status.devices, id, &DeviceStatus::id);
      devices.push_back(device == status.devices.end() ? id : short_label(*device));
    }
    table.add_row({{format_lease_id(lease.id)},
                   {name_cell(lease.name, lease.job)},
                   {user_name(lease.uid)},
                   {lease.pid ? std::to_string(*lease.pid) : "-"},
                   {join(devices, ",")},
                   {format_bytes(lease.bytes)},
                   {bytes_or_unknown(lease.used_bytes),
                    lease.overrun && (!lease.ram_overrun || lease.used_bytes > lease.bytes) ? Color::red
                                                                                            : Color::plain},
                   {bytes_or_unknown(lease.peak_bytes)},
                   {whole_seconds(lease.age)},
                   lease_state(lease)});
  }
  return table.render(display);
}

std::string waiter_table(const Status& status, const Display& display) {
  Table table({"WAITING", "NAME", "USER", ">WANTS", ">FOR", "WHY"});
  for (const WaiterStatus& waiter :
       std::span(status.waiting).first(std::min(status.waiting.size(), kMaxWaitersShown))) {
    table.add_row(
        {{format_lease_id(waiter.id)},
         {name_cell(waiter.name, waiter.job)},
         {user_name(waiter.uid)},
         {(waiter.gpus > 1 ? formatted("{} x ", waiter.gpus) : "") + bytes_or_unknown(waiter.bytes) +
          (waiter.ram_bytes > 0 ? formatted(" + {} RAM", format_bytes(waiter.ram_bytes)) : "")},
         {whole_seconds(waiter.waited)},
         {waiter.detail}});
  }
  const size_t hidden = less(status.waiting_count, kMaxWaitersShown);
  return table.render(display) +
         (hidden > 0 ? formatted("and {} more; --json lists them all\n", hidden) : "");
}

std::string render(const Status& status, const Display& display) {
  std::string text;
  for (const DeviceStatus& device : status.devices) text += device_lines(title_of(device), device, display);
  const bool ram_is_wanted =
      std::ranges::any_of(status.waiting, [](const WaiterStatus& waiter) { return waiter.ram_bytes > 0; });
  if (status.ram && (status.ram->reserved_bytes > 0 || ram_is_wanted))
    text += device_lines("Host memory", *status.ram, display);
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
  for (const UserBacklog& backlog : status.backlog)
    text += formatted("{} has {} more submitted job{} queued\n", user_name(backlog.uid), backlog.jobs,
                      backlog.jobs == 1 ? "" : "s");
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
  const auto reply = ask_broker<StatusReply>(json ? GetStatus{} : GetStatus{kMaxWaitersShown});
  if (!reply) return fail(reply.error());
  return print(json ? to_json(reply->status) + '\n' : render(reply->status, Display::of(STDOUT_FILENO)))
      .map([] { return 0; });
}

}  // namespace berth
