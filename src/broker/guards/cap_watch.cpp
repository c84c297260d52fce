#include "broker/guards/cap_watch.hpp"

#include "broker/core.hpp"
#include "broker/events.hpp"

namespace berth {
namespace {

// A program that empties its cache when it is refused can be refused all the time, and to no harm.
constexpr Duration kRefusalEventInterval = std::chrono::minutes(1);
// A keeper reports as soon as its job has started.
constexpr Duration kFirstReportPatience = std::chrono::seconds(5);

}  // namespace

void have_caps_checked(Core& core) {
  for (auto& [id, holding] : core.leases.all()) {
    const CapState cap = holding.record.findings.cap;
    if (holding.processes.to_check_for_cap.empty() || holding.client == 0 ||
        (cap != CapState::on && cap != CapState::guard))
      continue;
    core.out.send(holding.client, CheckCap{id, std::exchange(holding.processes.to_check_for_cap, {})});
  }
}

void on_cap_report(Core& core, Holding& holding, const CapReport& report) {
  LeaseRecord& record = holding.record;
  if (report.peak_bytes > holding.measured.peak.value_or(0)) holding.measured.peak = report.peak_bytes;
  if (std::exchange(record.findings.cap, report.state) != report.state) {
    core.leases.change(holding);
    if (report.state == CapState::missed && record.extras.cap == CapWish::on) {
      Event event = lease_event(EventKind::capped, record, "can use its GPU outside its cap");
      event.to = to_string(CapState::missed);
      publish(core, std::move(event));
    }
  }
  if (report.refusals <= record.findings.cap_refusals) return;
  core.counters.note_cap_refusals(report.refusals -
                                  std::exchange(record.findings.cap_refusals, report.refusals));
  core.leases.change(holding);
  if (core.now < holding.told.of_refusal + kRefusalEventInterval) return;
  holding.told.of_refusal = core.now;
  Event event =
      lease_event(EventKind::capped, record,
                  report.refused_bytes == 0 ? "was refused memory on a GPU that is not its own"
                  : record.extras.needs_guard
                      ? formatted("was refused memory that would have made {} on its lease of {}, because "
                                  "others are promised it",
                                  format_bytes(report.refused_bytes), format_bytes(record.bytes_on_each()))
                      : formatted("was refused memory that would have made {}, by its cap of {}",
                                  format_bytes(report.refused_bytes), format_bytes(record.bytes_on_each())));
  if (report.refused_bytes != 0) event.used_bytes = report.refused_bytes;
  event.budget_bytes = record.bytes_on_each();
  publish(core, std::move(event));
}

CapState cap_state_of(const LeaseRecord& lease, Time now) {
  if (lease.findings.cap != CapState::off) return lease.findings.cap;
  if (lease.extras.cap != CapWish::on || !lease.can_be_capped()) return CapState::off;
  return now < lease.started + kFirstReportPatience ? CapState::on : CapState::missed;
}

}  // namespace berth
