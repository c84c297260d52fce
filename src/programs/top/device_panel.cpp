#include "programs/top/device_panel.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace berth {
namespace {

struct Glyph {
  std::string_view unicode;
  std::string_view ascii;

  [[nodiscard]] std::string times(size_t count, const Surface& surface) const {
    return repeated(surface.unicode ? unicode : ascii, count);
  }
};
constexpr Glyph kUsed{"█", "#"};
// For every other lease, where no colour tells neighbours apart.
constexpr Glyph kUsedByNeighbour{"▓", "%"};
constexpr Glyph kUnused{"░", "="};
constexpr Glyph kForeign{"▚", "x"};
constexpr Glyph kFree{"·", "."};
constexpr std::array<Glyph, 8> kLevels{
    {{"▁", "_"}, {"▂", "."}, {"▃", ":"}, {"▄", "-"}, {"▅", "="}, {"▆", "+"}, {"▇", "*"}, {"█", "#"}}};
constexpr size_t kVerdictColumns = 18;
constexpr size_t kShortestCutName = 8;

// As much of the lease's id and name as is worth reading.
std::string caption(const std::vector<LeaseStatus>& leases, LeaseId id, size_t columns) {
  const auto lease = std::ranges::find(leases, id, &LeaseStatus::id);
  if (lease == leases.end()) return "";
  const std::string short_form = format_lease_id(id);
  const size_t for_name = less(columns, short_form.size() + 3);
  if (for_name >= std::min(display_width(lease->name), kShortestCutName))
    return formatted(" {} {} ", short_form, cut_to_width(lease->name, for_name));
  if (columns < short_form.size()) return "";
  return columns > short_form.size() ? ' ' + short_form : short_form;
}

}  // namespace

DevicePanel::DevicePanel(const Status& status, const Timeline& timeline, Surface surface, Time now)
    : status_(status),
      timeline_(timeline),
      surface_(surface),
      now_(now),
      history_columns_(std::min(surface.columns * 3 / 16, kLongestHistory)) {}

Line DevicePanel::bar(const DeviceStatus& device, size_t columns) const {
  const auto memory = memory_of(device);
  if (!memory) return Line("no reading", kFaint).fit(columns);
  const Bytes scale = std::max({device.capacity_bytes.value_or(0), memory->taken(), Bytes{1}});
  Line line;
  Bytes drawn = 0;
  // Ends are rounded, not lengths, so that many small leases add up to their true share.
  const auto cells = [&](Bytes bytes) {
    drawn += bytes;
    return (drawn * columns + scale / 2) / scale - line.width();
  };
  bool is_neighbour = false;
  for (const Slice& slice : slices_of(device, status_.leases)) {
    const Ink ink = slice.lease == 0 ? Ink::plain : ink_of(slice.lease);
    const size_t used = cells(slice.used);
    const std::string text = surface_.unicode ? caption(status_.leases, slice.lease, used) : "";
    line.add(text, {ink, false, true});
    line.add((is_neighbour ? kUsedByNeighbour : kUsed).times(used - display_width(text), surface_), {ink});
    const size_t unused = cells(slice.unused);
    line.add(kUnused.times(unused, surface_), {ink});
    if (used + unused > 0) is_neighbour = !surface_.color && !is_neighbour && unused == 0;
  }
  line.add(kForeign.times(cells(memory->foreign), surface_), {Ink::foreign});
  return line.add(kFree.times(columns - line.width(), surface_), kFaint);
}

Line DevicePanel::history(const DeviceStatus& device) const {
  const Bytes total = std::max(device.total_bytes.value_or(0), Bytes{1});
  const std::int64_t first = timeline_.step_at(now_) + 1 - static_cast<std::int64_t>(history_columns_);
  Line line;
  for (const Timeline::Point& point : timeline_.of(device.id)) {
    if (point.step < first) continue;
    line.fit(static_cast<size_t>(point.step - first));
    Ink ink = (point.marks & (DeviceMark::gate_closed | DeviceMark::drained)) != 0 ? Ink::yellow : Ink::green;
    if ((point.marks & (DeviceMark::fenced | DeviceMark::unreachable)) != 0) ink = Ink::red;
    if (!point.memory) {
      line.add("?", {ink});
      continue;
    }
    const size_t level = (point.memory->used + point.memory->foreign) * kLevels.size() / total;
    line.add(kLevels[std::min(level, kLevels.size() - 1)].times(1, surface_), {ink});
  }
  return line.fit(history_columns_);
}

Line DevicePanel::title(const DeviceStatus& device) const {
  const DeviceView view = view_of(device);
  Line line(view.label, kBold);
  const bool is_open = device.state == DeviceState::open;
  if (device.kind != DeviceKind::pool && !device.problem) line.add("  " + device.name);
  if (!is_open)
    line.add("  " + view.state.text + (device.problem ? ": " + *device.problem : ""),
             pen_for(view.state.tone));
  if (device.kept_for != 0) {
    line.add("  kept for " + format_lease_id(device.kept_for), kCaution);
  } else if (device.kept_reason && is_open) {
    line.add("  " + what_keeps_the_rest(device, status_), kCaution);
  }
  Line figures;
  if (!view.load.empty()) figures.add(view.load + "  ");
  if (!view.pressure.text.empty()) figures.add(view.pressure.text + "  ", pen_for(view.pressure.tone));
  if (const auto memory = memory_of(device); memory && !device.problem) {
    const auto add_figure = [&](Bytes bytes, std::string_view kind) {
      // Last to be shown, since the bar says much the same.
      constexpr size_t kRoomNeeded = 40;
      if (bytes == 0 || line.width() + figures.width() + kRoomNeeded > surface_.columns) return;
      figures.add(format_bytes(bytes)).add(formatted(" {}  ", kind), kFaint);
    };
    add_figure(memory->used, "used");
    add_figure(memory->foreign, "foreign");
    figures.add(available_or_unknown(device.available_bytes), kBold);
    figures.add(formatted(" of {} available", format_bytes(device.capacity_bytes.value_or(0))), kFaint);
  }
  return line.end_with(figures, surface_.columns);
}

Line DevicePanel::one_line(const DeviceStatus& device, size_t label_columns) const {
  const DeviceView view = view_of(device);
  Line verdict(view.state.text, pen_for(view.state.tone));
  if (device.state == DeviceState::open) {
    const std::string available = available_or_unknown(device.available_bytes);
    verdict = Line(formatted("{:>5}", available), kBold).add(" available", kFaint);
    if (!view.pressure.text.empty())
      verdict.add(device.pressure == Pressure::warning ? " !" : "!!", pen_for(view.pressure.tone));
  }
  const auto has_load = [](const DeviceStatus& each) { return each.load_percent.has_value(); };
  const std::string load = std::ranges::any_of(status_.devices, has_load)
                               ? formatted("{:>4} ", percent_or_unknown(device.load_percent))
                               : "";
  const size_t bar_columns =
      less(surface_.columns, label_columns + load.size() + kVerdictColumns + history_columns_ + 2);
  return Line(view_of(device).label, kBold)
      .fit(label_columns)
      .add(" " + load)
      .add(bar(device, bar_columns))
      .add(" ")
      .add(verdict.fit(kVerdictColumns))
      .add(history(device));
}

Line DevicePanel::legend(const Line& right) const {
  Line line;
  const auto explain = [&](const Glyph& glyph, Ink ink, std::string_view meaning) {
    line.add(glyph.times(1, surface_), {ink}).add(formatted(" {}  ", meaning), kFaint);
  };
  explain(kUsed, Ink::lease, "used");
  explain(kUnused, Ink::lease, "reserved");
  explain(kForeign, Ink::foreign, "foreign");
  explain(kFree, Ink::faint, "free");
  return line.width() + right.width() < surface_.columns ? line.end_with(right, surface_.columns) : right;
}

Lines DevicePanel::render(size_t rows, size_t page) const {
  const std::vector<DeviceStatus>& devices = status_.devices;
  if (devices.empty()) return {Line("No devices. `berth doctor` says why.", kCaution)};
  const size_t room = std::max<size_t>(rows, 2) - 1;
  const auto length = static_cast<std::int64_t>(history_columns_);
  Line remark("use, last " + format_duration(timeline_.step() * length), kFaint);
  Lines lines;
  if (devices.size() * 2 <= room) {
    for (const DeviceStatus& device : devices) {
      if (!lines.empty() && devices.size() * 3 - 1 <= room) lines.emplace_back();
      lines.push_back(title(device));
      lines.push_back(bar(device, surface_.columns - history_columns_ - 2).add("  ").add(history(device)));
    }
  } else {
    size_t label_columns = 0;
    for (const DeviceStatus& device : devices)
      label_columns = std::clamp(display_width(view_of(device).label), label_columns, surface_.columns / 5);
    const size_t first = page % ((devices.size() + room - 1) / room) * room;
    const size_t end = std::min(first + room, devices.size());
    for (size_t index = first; index < end; ++index) lines.push_back(one_line(devices[index], label_columns));
    if (devices.size() > room) {
      lines.resize(room);
      remark = Line(formatted("devices {}-{} of {}; d shows more", first + 1, end, devices.size()), kCaution);
    }
  }
  lines.push_back(legend(remark));
  return lines;
}

}  // namespace berth
