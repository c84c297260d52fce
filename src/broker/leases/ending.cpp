#include "broker/leases/ending.hpp"

#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/guards/neighbour_watch.hpp"
#include "broker/leases/ended_lease.hpp"

namespace berth {
namespace {

// A driver can take this long to let a killed process go.
constexpr Duration kTimeToDie = std::chrono::seconds(30);

void note_release(Core& core, const Holding& holding) {
  note_company_of(core, holding);
  const bool has_failed = holding.finish.cause && outcome_for(*holding.finish.cause) == LeaseOutcome::failed;
  for (const Holding::Use& use : holding.uses) {
    if (has_failed && core.now < holding.record.started + kQuickFailure)
      core.devices[use.device].quick_failure_at = core.now;
  }
  if (auto ended = as_ended(holding, core.now, core.epoch)) {
    core.counters.note_outcome(ended->uid, ended->outcome);
    core.out.history.push_back(std::move(*ended));
  }
  if (!has_listeners(core)) return;
  const std::optional<Bytes> peak = holding.measured.peak;
  Event event =
      lease_event(EventKind::released, holding.record,
                  formatted("was released after {}{}", format_duration(core.now - holding.record.started),
                            peak ? ", with a peak of " + format_bytes(*peak) : ""));
  event.used_bytes = peak;
  event.budget_bytes = holding.record.devices.at(0).bytes;
  publish(core, std::move(event));
}

}  // namespace

void release(Core& core, Holding& holding) {
  if (!core.leases.mark_finished(holding, core.now)) return;
  const LeaseId parent = holding.record.parent;
  refuse_waiters_on(core, holding);
  note_release(core, holding);
  core.leases.erase(holding, core.now);
  if (Holding* whole = core.leases.find(parent); whole != nullptr && whole->finished) release(core, *whole);
}

void end_lease(Core& core, Holding& holding, Cause cause, std::string why, Duration grace) {
  const LeaseRecord& record = holding.record;
  if (record.ending && !(cause == Cause::cancelled && record.is_preempted())) return;
  core.leases.change(holding).ending = EndOrder{cause, std::move(why), core.now + grace};
  core.must_commit = core.has_news = true;
  if (record.holder != Holder::job) return release(core, holding);
  // Nobody else need make way for its memory. A cancelled job that has no keeper may never end, though.
  if (holding.client != 0 || record.is_preempted())
    core.leases.scheduler_for(record.parent).set_course(record.id, Course::leaves);
  tell_of_ending(core, holding);
}

void preempt(Core& core, Holding& holding, Cause cause, std::string_view for_whom) {
  const LeaseRecord& record = holding.record;
  if (record.ending) return;
  const Duration grace = core.config.preempt_grace(record.terms.preemptible ? record.terms.preempt_grace
                                                                            : record.extras.preempt_grace);
  Event event =
      lease_event(EventKind::preempted, record,
                  formatted("is preempted {}, and has {} to end", for_whom, format_duration(grace)));
  end_lease(core, holding, cause, event.message, grace);
  core.counters.note_preemption();
  publish(core, std::move(event));
}

void tell_of_ending(Core& core, const Holding& holding) {
  const LeaseRecord& record = holding.record;
  // Whoever cancels a job that has no keeper signals it themselves, so a stand-in hears only of preemptions.
  const ClientId client = holding.client != 0 || !record.is_preempted() ? holding.client : holding.stand_in;
  if (record.ending)
    core.out.send(client, Terminate{record.id, *record.ending, record.extras.preempt_signal, record.token});
}

void follow_endings(Core& core) {
  for (auto& [id, holding] : core.leases.all()) {
    const LeaseRecord& record = holding.record;
    if (!record.ending) continue;
    // A runner stands in for a submitted job's killed keeper, and it is keepers that start a killed runner
    // again. If both have gone, only the broker is left to do that, and it can only for its own user.
    if (record.is_preempted() && record.extras.job != 0 && record.terms.uid == core.self.uid &&
        holding.client == 0 && !core.clients.contains(holding.stand_in) && !core.host.living(record.keeper) &&
        !std::exchange(holding.has_called_runner, true))
      core.out.wants_runner = true;
    Scheduler& scheduler = core.leases.scheduler_for(record.parent);
    if (scheduler.lease(id)->course != Course::leaves || core.now < record.ending->grace_ends + kTimeToDie)
      continue;
    core.out.log(formatted("{} was told to end and has not; `berth cancel {}` ends it", holding.label(),
                           format_lease_id(id)));
    scheduler.set_course(id, Course::is_stuck);
    core.has_news = true;
  }
}

}  // namespace berth
