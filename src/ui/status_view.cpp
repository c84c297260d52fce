#include "ui/status_view.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/local_time.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

// The name of another broker's work already says whose it is.
std::string name_and_owner(const auto& work) {
  const std::string name = formatted("{} ({})", work.name, format_lease_id(work.id));
  return is_elsewhere(work.id) ? name : formatted("{} of {}", name, user_name(work.uid));
}

std::string lease_named(LeaseId id, const Status& status) {
  const auto lease = std::ranges::find(status.leases, id, &LeaseStatus::id);
  return lease == status.leases.end() ? format_lease_id(id) : name_and_owner(*lease);
}

std::string waiter_named(LeaseId id, const Status& status) {
  const auto waiter = std::ranges::find(status.waiting, id, &WaiterStatus::id);
  if (waiter == status.waiting.end()) return format_lease_id(id);
  return formatted("{}, which wants {}", name_and_owner(*waiter), size_wanted(*waiter));
}

std::string booking_named(LeaseId id, const Status& status) {
  const auto booking = std::ranges::find(status.bookings, id, &BookingStatus::id);
  if (booking == status.bookings.end()) return format_lease_id(id);
  return formatted("{}, booked from {} to {}", name_and_owner(*booking),
                   local_time_with_zone(booking->starts_ms), local_time_with_zone(booking->ends_ms));
}

// What follows the outcome, where the cause says more than that does.
std::string cause_in_words(const EndedLease& lease) {
  if (lease.outcome == LeaseOutcome::stopped) return "";
  if (!lease.detail.empty())
    return (lease.outcome == LeaseOutcome::succeeded ? ", but " : ", ") + lease.detail;
  std::string text;
  if (lease.cause == Cause::out_of_memory) text = ", out of memory";
  if (lease.cause == Cause::cannot_run) text = ", it could not be started";
  if (lease.cause == Cause::dead) text = ", its holder went without a word";
  if (lease.cause == Cause::expired) text = ", its time to live ran out";
  if (lease.cause == Cause::signal && lease.exit_code > 128)
    return formatted(", signal {}", *lease.exit_code - 128);
  return lease.exit_code.value_or(0) == 0 ? text : formatted("{}, exit status {}", text, *lease.exit_code);
}

}  // namespace

std::string short_names(const std::vector<std::string>& ids, const Status& status) {
  std::vector<std::string> names;
  for (const std::string& id : ids) {
    const auto device = std::ranges::find(status.devices, id, &DeviceStatus::id);
    names.push_back(device == status.devices.end() || device->kind == DeviceKind::pool
                        ? id
                        : std::to_string(device->index));
  }
  return join(names, ",");
}

std::string cpus_if_known(std::optional<double> cpus) { return cpus ? formatted("{:.1f}", *cpus) : ""; }

std::string percent_or_unknown(std::optional<std::uint32_t> percent) {
  return percent ? formatted("{}%", *percent) : "?";
}

Phrase outcome_of(const EndedLease& lease) {
  Phrase phrase{lease.outcome == LeaseOutcome::time_limit ? "time limit"
                                                          : std::string(to_string(lease.outcome))};
  if (lease.outcome == LeaseOutcome::idle) phrase.text = "ended while idle";
  phrase.text += cause_in_words(lease);
  if (lease.outcome == LeaseOutcome::cancelled || lease.outcome == LeaseOutcome::preempted ||
      lease.outcome == LeaseOutcome::idle || !lease.detail.empty())
    phrase.tone = Tone::caution;
  if (lease.outcome == LeaseOutcome::failed || lease.outcome == LeaseOutcome::time_limit)
    phrase.tone = Tone::alarm;
  return phrase;
}

std::string what_keeps_the_rest(const DeviceStatus& device, const Status& status) {
  const std::string size = format_bytes(device.kept_bytes);
  // A device can be kept for a waiter while none of it is free.
  std::string kept_for =
      device.kept_for == 0 ? "" : "it is kept for " + waiter_named(device.kept_for, status);
  if (!device.kept_reason)
    return device.kept_bytes > 0 && kept_for.empty() ? size + " is set aside for the desktop" : kept_for;
  const auto or_kept_for = [&](const std::string& text) {
    return kept_for.empty() ? text : text + "; " + kept_for;
  };
  switch (*device.kept_reason) {
    case WaitReason::earlier_request:
      return formatted("{} is kept for {}", size, waiter_named(device.kept_by, status));
    case WaitReason::booking:
      return or_kept_for(formatted("{} is kept for {}", size, booking_named(device.kept_by, status)));
    case WaitReason::leases: return or_kept_for(lease_named(device.kept_by, status) + " has it to itself");
    case WaitReason::start_alone:
      return or_kept_for(
          formatted("{} is kept until {} has started alone", size, lease_named(device.kept_by, status)));
    case WaitReason::job_cap:
      return or_kept_for("it has its max_jobs_per_device, and so admits no other job");
    case WaitReason::gate: return "the gate is closed, so it admits no job";
    case WaitReason::compute_mode:
      return device.compute_mode == ComputeMode::prohibited
                 ? "its compute mode is prohibited; root can change that with `nvidia-smi -c DEFAULT`"
                 : or_kept_for("its compute mode admits one process at a time, and it has one");
    // The device's state says the rest.
    default: return kept_for;
  }
}

std::string available_or_unknown(std::optional<Bytes> bytes) {
  if (!bytes) return "?";
  constexpr Bytes kLargestUnit = 1024 * kGiB;
  Bytes unit = 1;
  while (*bytes / unit >= 1024 && unit < kLargestUnit) unit *= 1024;
  // format_bytes() gives three figures.
  const Bytes whole = *bytes / unit;
  const Bytes steps = whole < 10 ? 100 : (whole < 100 ? 10 : 1);
  return format_bytes(whole * unit + *bytes % unit * steps / unit * unit / steps);
}

std::string bytes_or_unknown(std::optional<Bytes> bytes) { return bytes ? format_bytes(*bytes) : "?"; }

std::string whole_seconds(Duration duration) {
  return format_duration(std::chrono::floor<std::chrono::seconds>(duration));
}

std::string roughly(Duration duration) {
  using namespace std::chrono_literals;
  const Duration step = duration < 2min ? Duration(1s) : duration < 24h ? 1min : 1h;
  return '~' + format_duration(std::max((duration + step / 2) / step, Duration::rep{1}) * step);
}

std::string why_it_waits(const WaiterStatus& waiter) {
  std::string text = waiter.preemptible ? "preemptible; " : "";
  if (waiter.starts_in != kForever) text += formatted("starts in {}; ", roughly(waiter.starts_in));
  return text + waiter.detail;
}

DeviceView view_of(const DeviceStatus& device) {
  DeviceView view{device.kind == DeviceKind::pool ? "pool " + device.id : formatted("GPU {}", device.index)};
  if (device.state != DeviceState::open) {
    view.state = {std::string(to_string(device.state)),
                  device.state == DeviceState::drained ? Tone::caution : Tone::alarm};
  }
  if (device.state == DeviceState::drained && device.drained_by)
    view.state.text += " by " + user_name(*device.drained_by);
  if (device.load_percent) view.load = formatted("load {}%", *device.load_percent);
  if (const Pressure level = device.pressure.value_or(Pressure::normal); level != Pressure::normal)
    view.pressure = {formatted("pressure: {}", to_string(level)),
                     level == Pressure::warning ? Tone::caution : Tone::alarm};
  if (const ComputeMode mode = device.compute_mode.value_or(ComputeMode::shared); mode != ComputeMode::shared)
    view.compute_mode = {formatted("compute mode: {}", to_string(mode)), Tone::caution};
  return view;
}

LeaseView view_of(const LeaseStatus& lease, const Status& status) {
  std::string text(to_string(lease.state));
  if (lease.overrun) text += ", OVERRUN";
  if (lease.is_overdue) text += ", OVERDUE";
  if (lease.is_idle)
    text += lease.idle_for == kForever ? ", IDLE" : ", IDLE for " + whole_seconds(lease.idle_for);
  if (lease.is_preempted || lease.preemptible) text += lease.is_preempted ? ", preempted" : ", preemptible";
  // The guard is the usual state, and so is not worth a word.
  if (lease.cap == CapState::on) text += ", capped";
  if (lease.cap == CapState::missed) text += ", CAP MISSED";
  if (lease.max_bytes > lease.bytes && lease.cap != CapState::off)
    text += ", up to " + format_bytes(*lease.max_bytes);
  if (lease.cap_refusals > 0) text += formatted(", {} refused", lease.cap_refusals);
  if (lease.peak_is_partial) text += ", peak may be higher";
  if (lease.ram_bytes > 0)
    text +=
        formatted(", RAM {} of {}", bytes_or_unknown(lease.ram_used_bytes), format_bytes(lease.ram_bytes));
  if (lease.exclusive) text += ", exclusive";
  if (lease.starting_alone) text += ", starting alone";
  if (lease.yielded) text += ", yielded";
  if (lease.service) text += ", service";
  if (lease.parent != 0) text += ", in " + format_lease_id(lease.parent);
  if (lease.remaining != kForever) text += formatted(", {} left", whole_seconds(lease.remaining));
  if (lease.ends_in < lease.remaining) text += ", ends in " + roughly(lease.ends_in);
  const bool is_odd = lease.is_overdue || lease.is_idle || lease.cap == CapState::missed ||
                      lease.state == LeaseState::lingering || lease.state == LeaseState::orphaned;
  const Tone usual = is_odd ? Tone::caution : Tone::plain;
  return {short_names(lease.devices, status),
          {std::move(text), lease.overrun ? Tone::alarm : usual},
          lease.overrun && (!lease.ram_overrun || lease.used_bytes > lease.bytes)};
}

Phrase state_of(const ServerStatus& server) {
  Phrase phrase{std::string(to_string(server.state))};
  if (server.idle_for != kForever) phrase.text += " for " + whole_seconds(server.idle_for);
  if (server.state == ServerState::starting && server.lease == 0) phrase.text += ", waits for memory";
  if (server.counts.under_way > 0) phrase.text += formatted(", {} under way", server.counts.under_way);
  if (server.counts.held > 0) phrase.text += formatted(", {} held", server.counts.held);
  if (server.is_making_way) phrase = {phrase.text + ", making way", Tone::caution};
  if (server.has_failed)
    phrase = {formatted("{}, FAILED: see `berth logs {}`", phrase.text, server.name), Tone::alarm};
  return phrase;
}

BookingView view_of(const BookingStatus& booking, const Status& status) {
  BookingView view{short_names(booking.devices, status),
                   booking.exclusive ? "whole" : format_bytes(booking.bytes),
                   local_time_with_zone(booking.starts_ms), local_time_with_zone(booking.ends_ms)};
  if (booking.is_maintenance) view.size = "maintenance";
  view.line = formatted("{} {} device {} for {}{}, from {} to {}", format_lease_id(booking.id),
                        booking.is_maintenance ? "drains"
                        : booking.exclusive    ? "books"
                                               : formatted("books {} of", view.size),
                        view.devices, booking.name,
                        booking.is_maintenance ? "" : formatted(" ({})", user_name(booking.uid)), view.starts,
                        view.ends);
  return view;
}

std::string size_wanted(const WaiterStatus& waiter) {
  return (waiter.gpus > 1 ? formatted("{} x ", waiter.gpus) : "") + bytes_or_unknown(waiter.bytes) +
         (waiter.ram_bytes > 0 ? formatted(" + {} RAM", format_bytes(waiter.ram_bytes)) : "");
}

}  // namespace berth
