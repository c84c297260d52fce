#include "broker/leases/ended_lease.hpp"

#include "broker/leases/holding.hpp"

namespace berth {
namespace {

constexpr Duration kShortestLibraryLease = std::chrono::seconds(1);

// Its keeper knows best, since a job can succeed or fail by itself while it is being told to end.
std::optional<Cause> cause_of(const Holding& holding) {
  const Finish& finish = holding.finish;
  if (finish.cause) return finish.cause;
  if (holding.record.ending) return holding.record.ending->cause;
  if (finish.exit_code) return *finish.exit_code == 0 ? Cause::none : Cause::exit;
  return std::nullopt;
}

}  // namespace

std::optional<EndedLease> as_ended(const Holding& holding, Time now, Time epoch) {
  const auto wall_clock_ms = [&](Time time) { return (time - epoch) / std::chrono::milliseconds(1); };
  const std::optional<Cause> cause = cause_of(holding);
  const LeaseRecord& record = holding.record;
  if (holding.is_unused || record.parent != 0 || record.findings.size_is_unknown ||
      (record.holder == Holder::process && now - record.started < kShortestLibraryLease))
    return std::nullopt;
  // It ended while no broker ran, at some time after it was last seen.
  const Time ended = holding.processes.is_unconfirmed ? std::max(record.findings.seen, record.started) : now;
  UseOverTime use = holding.measured.use_over_time;
  use.note(ended - record.started, holding.sample());
  EndedLease lease{.id = record.id,
                   .name = record.name,
                   .uid = record.terms.uid,
                   .job = job_number(record.extras),
                   .bytes = record.bytes_on_each(),
                   .exclusive = record.terms.exclusive,
                   .priority = record.priority,
                   .time_limit = record.terms.time_limit,
                   .arrived_ms = wall_clock_ms(record.started - record.waited),
                   .started_ms = wall_clock_ms(record.started),
                   .ended_ms = wall_clock_ms(ended),
                   .peak_bytes = holding.measured_peak(),
                   .overrun = holding.measured.has_overrun,
                   .is_partial = holding.processes.is_unconfirmed || record.findings.peak_is_partial,
                   .outcome = cause ? outcome_for(*cause) : LeaseOutcome::unknown,
                   .exit_code = holding.finish.exit_code,
                   .overrun_cause = record.findings.overrun_cause,
                   .reserved_byte_seconds = use.reserved_byte_seconds,
                   .peak_ram_bytes = holding.measured.ram_peak,
                   .cause = cause == Cause::none ? std::nullopt : cause,
                   .mean_cpus = holding.measured.mean_cpus,
                   .mean_load_percent = holding.measured.mean_load_percent,
                   .detail = holding.finish.detail};
  lease.group = record.extras.group_if_any();
  for (const GrantedDevice& device : record.devices) lease.devices.push_back(device.id);
  if (lease.peak_bytes) {
    lease.used_byte_seconds = use.used_byte_seconds;
    lease.use_over_time = std::move(use.peaks);
  }
  return lease;
}

std::optional<EndedLease> as_ended_by_reboot(LeaseRecord record) {
  const LeaseFindings found = record.findings;
  if (!found.seen_ms) return std::nullopt;
  Holding holding;
  holding.record = std::move(record);
  holding.processes.is_unconfirmed = true;
  holding.measured.peak = found.peak;
  holding.measured.ram_peak = found.ram_peak;
  holding.measured.at = found.seen;
  holding.measured.has_overrun = found.overran;
  holding.measured.use_over_time = found.use;
  // Its times are on the clock of that boot.
  return as_ended(holding, found.seen, found.seen - std::chrono::milliseconds(*found.seen_ms));
}

}  // namespace berth
