#pragma once

#include "codec/codec.hpp"
#include "protocol/messages.hpp"

namespace berth {

// The field lists of the protocol's types. docs/internals/protocol.md describes them.

/// Wraps a lease's id, to have it written as "L42", or as null for none.
struct LeaseName {
  LeaseId& value;
};
struct LeaseNames {
  std::vector<LeaseId>& values;
};
/// Wraps a count of bytes, to have it refused if it is over kMaxBytes.
struct ByteCount {
  Bytes& value;
};
/// Wraps a message, to have it written as its line of the protocol. The queue stores requests this way.
template <typename Message>
struct AsLine {
  Message& message;
};

void write_value(Sink& sink, LeaseName name);
bool read_value(const Source& source, LeaseName name);
void write_value(Sink& sink, LeaseNames names);
bool read_value(const Source& source, LeaseNames names);
void write_value(Sink& sink, ByteCount count);
bool read_value(const Source& source, ByteCount count);
void write_value(Sink& sink, AsLine<Acquire> line);
bool read_value(const Source& source, AsLine<Acquire> line);
void write_value(Sink& sink, AsLine<Granted> line);
bool read_value(const Source& source, AsLine<Granted> line);

inline bool is_blank(LeaseName name) { return name.value == 0; }
inline bool is_blank(ByteCount count) { return count.value == 0; }
inline bool is_blank(CapWish wish) { return wish == CapWish::by_config; }
inline bool is_blank(const Appetite& appetite) { return appetite == Appetite(); }
inline bool is_blank(ProcessId process) { return process == ProcessId{}; }
inline bool is_blank(const HolderTraits& traits) { return traits == HolderTraits{}; }
inline bool is_blank(const std::optional<BrokerPhases>& phases) { return !phases; }

/// A size is `bytes` or `share_ppm`. A request with neither wants a whole GPU to itself.
void size_field(FieldWriter& field, const Terms& terms);
void size_field(FieldReader& field, Terms& terms);

/// It follows from the id, and is written only so that scripts need not know that.
void elsewhere_field(auto& field, LeaseId id) { field("elsewhere", is_elsewhere(id)); }

void fields(auto& field, ProcessId& process) { field("pid", process.pid)("start", process.start); }
void fields(auto& field, Appetite& appetite) {
  field("load_percent", appetite.load_percent)("cpu_percent", appetite.cpu_percent)("ram_bytes",
                                                                                    ByteCount{appetite.ram});
  field("preparation_ms", appetite.preparation)("work_ms", appetite.work);
  if constexpr (std::is_same_v<decltype(field), FieldReader&>) appetite = appetite.within_limits();
}

void fields(auto& field, Pace& pace) {
  field("paced", pace.is_paced)("cpus", pace.cpus)("usable_cpus", pace.usable_cpus)("kind", pace.kind);
  field("expected", pace.expected);
  if constexpr (std::is_same_v<decltype(field), FieldReader&>) pace.cpus = std::min(pace.cpus, kMaxCpus);
}

void fields(auto& field, Terms& terms) {
  field("exclusive", terms.exclusive);
  size_field(field, terms);
  field("service", terms.service)("untracked", terms.untracked)("time_limit_ms", terms.time_limit);
  field("start_alone", terms.starts_alone);
  if (std::is_same_v<decltype(field), FieldReader&> || terms.pace != Pace()) field("pace", terms.pace);
  if (std::is_same_v<decltype(field), FieldReader&> || terms.preemptible)
    field("preemptible", terms.preemptible)("preempt_grace_ms", terms.preempt_grace);
  if (std::is_same_v<decltype(field), FieldReader&> || terms.is_server) field("is_server", terms.is_server);
}
void fields(auto& field, HolderTraits& extras) {
  field("has_ready_command", extras.has_ready_command)("ready_timeout_ms", extras.ready_timeout);
  field("has_on_demand_command", extras.has_on_demand_command);
  field("mps_pipe_directory", extras.mps_pipe_directory)("reattaches", extras.reattaches)("job", extras.job);
  field("queue", extras.queue)("cap", extras.cap)("max_bytes", ByteCount{extras.max_bytes});
  field("preempt_signal", extras.preempt_signal)("preempt_grace_ms", extras.preempt_grace);
  field("preemptions", extras.preemptions)("requeues", extras.requeues)("fits_itself", extras.fits_itself);
  field("makes_way_for_desktop", extras.makes_way_for_desktop)("has_leftovers", extras.has_leftovers);
  field("due_after_ms", extras.due_after)("needs_guard", extras.needs_guard);
  field("runs_docker", extras.runs_docker)("group", extras.group);
  field("wants_no_company", extras.wants_no_company)("takes_longer_limits", extras.takes_longer_limits);
}

void fields(auto& field, EndOrder& ending) {
  field("cause", ending.cause)("why", ending.why)("ends_ns", ending.grace_ends);
}

/// Format 1 of the lease store, as written before version 0.2.0, has a preemption among the findings.
void read_stored_preemption(const Source& lease, std::optional<EndOrder>& ending);

void fields(auto& field, GateSample& sample) {
  field("quns", sample.quns)("freeMiB", sample.free_mib)("util3d", sample.util3d);
}
void fields(auto& field, GateReport& gate) {
  field("enabled", gate.enabled)("in_use", gate.in_use)("since_ms", gate.since_ms);
  field("last_check_ms", gate.last_check_ms)("probe_healthy", gate.probe_healthy);
  field("closed_by", gate.closed_by)("retry_after_s", gate.retry_after_s)("message", gate.message);
  field("note", gate.note);
}
void fields(auto& field, Event& event) {
  field("event", event.kind)("time_ms", event.time_ms)("device", event.device);
  field("lease", LeaseName{event.lease})("name", event.name)("uid", event.uid)("from", event.from);
  field("to", event.to)("fraction", event.fraction)("used_bytes", event.used_bytes);
  field("budget_bytes", event.budget_bytes)("message", event.message);
}
void fields(auto& field, GrantedDevice& device) {
  field("id", device.id)("index", device.index)("kind", device.kind)("bytes", ByteCount{device.bytes});
  field("total_bytes", ByteCount{device.total_bytes})("index_is_portable", device.index_is_portable);
  field("why_not_portable", device.why_not_portable);
}
void fields(auto& field, UseOverTime& use) {
  field("reserved_byte_seconds", use.reserved_byte_seconds)("used_byte_seconds", use.used_byte_seconds);
  field("covered_ms", use.covered)("step_ms", use.step)("peaks", use.peaks);
}
void fields(auto& field, LeaseFindings& found) {
  field("seen_ns", found.seen)("peak_bytes", found.peak)("ram_peak_bytes", found.ram_peak)("overran",
                                                                                           found.overran);
  field("peak_is_partial", found.peak_is_partial)("credits", found.credits)("grown", found.grown);
  field("full_bytes", ByteCount{found.full_bytes})("unloaded", found.is_unloaded);
  field("size_is_unknown", found.size_is_unknown)("overdue", found.is_overdue);
  field("cap", found.cap)("cap_refusals", found.cap_refusals);
  field("use", found.use)("idle_since_ns", found.idle_since)("told_of_idle_ns", found.told_of_idle);
  field("overrun_cause", found.overrun_cause)("shared", found.has_shared)("seen_ms", found.seen_ms);
}
void fields(auto& field, LeaseRecord& lease) {
  field("id", LeaseName{lease.id})("token", lease.token)("holder", lease.holder)("name", lease.name);
  field("uid", lease.terms.uid);
  fields(field, lease.terms);
  field("devices", lease.devices)("parent", LeaseName{lease.parent})("started_ns", lease.started);
  field("ttl_ms", lease.ttl)("renewed_ns", lease.renewed)("owner", lease.owner)("keeper", lease.keeper);
  field("command", lease.command)("extras", lease.extras)("ram_bytes", ByteCount{lease.ram_bytes});
  field("priority", lease.priority);
  if (std::is_same_v<decltype(field), FieldReader&> || lease.waited >= std::chrono::milliseconds(1))
    field("waited_ms", lease.waited);
  if (std::is_same_v<decltype(field), FieldReader&> || lease.findings != LeaseFindings())
    field("findings", lease.findings);
  if constexpr (std::is_same_v<decltype(field), FieldReader&>)
    read_stored_preemption(field.object, lease.ending);
  if (std::is_same_v<decltype(field), FieldReader&> || lease.ending) field("ending", lease.ending);
}
void fields(auto& field, ForeignHolder& holder) {
  field("pid", holder.pid)("uid", holder.uid)("name", holder.name)("bytes", holder.bytes);
  field("graphics", holder.graphics);
}
void fields(auto& field, DeviceStatus& device) {
  field("id", device.id)("index", device.index)("name", device.name)("kind", device.kind);
  field("state", device.state)("problem", device.problem)("total_bytes", device.total_bytes);
  field("capacity_bytes", device.capacity_bytes)("reserved_bytes", device.reserved_bytes);
  field("charged_bytes", device.charged_bytes)("used_bytes", device.used_bytes);
  field("foreign_bytes", device.foreign_bytes)("available_bytes", device.available_bytes);
  field("pressure", device.pressure)("foreign", device.foreign)("compute_mode", device.compute_mode);
  field("load_percent", device.load_percent)("kept_for", LeaseName{device.kept_for});
  field("drained_by", device.drained_by)("kept_bytes", device.kept_bytes);
  field("kept_reason", device.kept_reason)("kept_by", LeaseName{device.kept_by});
}
void fields(auto& field, LeaseStatus& lease) {
  field("id", LeaseName{lease.id})("name", lease.name)("uid", lease.uid)("pid", lease.pid);
  field("devices", lease.devices)("bytes", lease.bytes)("used_bytes", lease.used_bytes);
  field("peak_bytes", lease.peak_bytes)("overrun", lease.overrun)("state", lease.state);
  field("parent", LeaseName{lease.parent})("exclusive", lease.exclusive)("service", lease.service);
  field("age_ms", lease.age)("remaining_ms", lease.remaining)("pressure", lease.pressure);
  field("starting_alone", lease.starting_alone)("yielded", lease.yielded)("job", lease.job);
  field("ram_bytes", lease.ram_bytes)("ram_used_bytes", lease.ram_used_bytes);
  field("ram_peak_bytes", lease.ram_peak_bytes)("ram_overrun", lease.ram_overrun);
  field("queue", lease.queue)("peak_is_partial", lease.peak_is_partial)("overdue", lease.is_overdue);
  field("cap", lease.cap)("max_bytes", lease.max_bytes)("cap_refusals", lease.cap_refusals);
  field("preemptible", lease.preemptible)("preempted", lease.is_preempted)("eta_ms", lease.ends_in);
  field("load_percent", lease.load_percent)("idle_ms", lease.idle_for)("idle", lease.is_idle);
  field("group", lease.group)("mean_cpus", lease.mean_cpus);
  elsewhere_field(field, lease.id);
}
void fields(auto& field, WaiterStatus& waiter) {
  field("id", LeaseName{waiter.id})("name", waiter.name)("uid", waiter.uid)("pid", waiter.pid);
  field("bytes", waiter.bytes)("gpus", waiter.gpus)("priority", waiter.priority);
  field("parent", LeaseName{waiter.parent})("reason", waiter.reason)("detail", waiter.detail);
  field("waited_ms", waiter.waited)("job", waiter.job)("ram_bytes", waiter.ram_bytes)("queue", waiter.queue);
  field("preemptible", waiter.preemptible)("starts_in_ms", waiter.starts_in)("eta_ms", waiter.ends_in);
  field("place", waiter.place)("place_is_firm", waiter.place_is_firm)("group", waiter.group);
  elsewhere_field(field, waiter.id);
}
template <OneOf<BookingRecord, BookingStatus> Booking>
void fields(auto& field, Booking& booking) {
  field("id", LeaseName{booking.id})("name", booking.name)("uid", booking.uid)("devices", booking.devices);
  if constexpr (std::is_same_v<Booking, BookingStatus>)
    elsewhere_field(field("bytes", booking.bytes), booking.id);
  if constexpr (std::is_same_v<Booking, BookingRecord>) field("token", booking.token);
  field("starts_ms", booking.starts_ms)("ends_ms", booking.ends_ms)("exclusive", booking.exclusive);
  field("maintenance", booking.is_maintenance);
}
void fields(auto& field, ServerCounts& counts) {
  field("requests_under_way", counts.under_way)("held_requests", counts.held)("requests", counts.requests);
  field("starts", counts.starts);
}
void fields(auto& field, ServerStatus& server) {
  field("name", server.name)("uid", server.uid)("state", server.state)("lease", LeaseName{server.lease});
  field("idle_ms", server.idle_for)("is_making_way", server.is_making_way)("has_failed", server.has_failed);
  fields(field, server.counts);
}
void fields(auto& field, ServerFacts& server) {
  field("name", server.name)("state", server.state)("token", server.token)("order", server.order);
  field("idle_since_ns", server.idle_since)("keep_ms", server.keep)("turn_ends_ns", server.turn_ends);
  fields(field("has_failed", server.has_failed), server.counts);
}
void fields(auto& field, ServerReport& report) { field("servers", report.servers); }
void fields(auto& field, OrderServer& order) {
  field("token", order.token)("order", order.order)("for_whom", order.for_whom);
}
void fields(auto& field, BrokerStatus& broker) {
  field("pid", broker.pid)("uid", broker.uid)("version", broker.version)("socket", broker.socket);
  field("config", broker.config)("started_ms", broker.started_ms);
}
void fields(auto& field, Status& status) {
  field("broker", status.broker)("devices", status.devices)("leases", status.leases);
  field("waiting", status.waiting)("reclaimed", status.reclaimed)("gate", status.gate);
  field("notices", status.notices)("waiting_count", status.waiting_count)("backlog", status.backlog);
  field("counters", status.counters)("pressure_warning", status.pressure_warning);
  field("pressure_critical", status.pressure_critical)("ram", status.ram)("driver_ok", status.driver_ok);
  field("config_ok", status.config_ok)("bookings", status.bookings)("submitted", status.submitted);
  if (std::is_same_v<decltype(field), FieldReader&> || !status.ended.empty()) field("ended", status.ended);
  field("servers", status.servers);
}
void fields(auto& field, Acquire& acquire) {
  field("token", acquire.token)("holder", acquire.holder)("name", acquire.name);
  fields(field, acquire.terms);
  field("gpus", acquire.gpus)("priority", acquire.priority)("devices", acquire.devices);
  field("cuda_visible_devices", acquire.cuda_visible_devices);
  field("rocr_visible_devices", acquire.rocr_visible_devices)("require", acquire.require);
  field("parent", LeaseName{acquire.parent})("timeout_ms", acquire.timeout)("ttl_ms", acquire.ttl);
  field("ignore_gate", acquire.ignore_gate)("extras", acquire.extras)("resizes", LeaseName{acquire.resizes});
  field("profile", acquire.profile)("id", LeaseName{acquire.id})("arrived_ns", acquire.arrived);
  field("ram_bytes", ByteCount{acquire.ram_bytes})("check_only", acquire.check_only);
  field("up_to_quota", acquire.up_to_quota)("held_back_ms", acquire.held_back);
  field("takes_all_visible", acquire.takes_all_visible)("avoid", acquire.avoid)("takes_leftovers",
                                                                                acquire.takes_leftovers);
  field("shrinks", acquire.shrinks)("keep_off", acquire.keep_off)("rest_of_sweep", acquire.rest_of_sweep);
}
template <OneOf<Accept, Query, Lingering, Offer, Attached, Released, Ready, Preempt> Message>
void fields(auto& field, Message& message) {
  field("id", LeaseName{message.id});
}
template <OneOf<Ping, Watch, GetGate, GetDay, StartFeed, Stopping, Unknown> Message>
void fields(auto& /*field*/, Message& /*message*/) {}
void fields(auto& field, Done& done) {
  if (std::is_same_v<decltype(field), FieldReader&> || !done.notices.empty()) field("notices", done.notices);
}
void fields(auto& field, Started& started) {
  field("takes_longer_limits", started.takes_longer_limits);
  field("id", LeaseName{started.id})("keeper", started.keeper)("command", started.command);
}
void fields(auto& field, Attach& attach) { field("lease", attach.lease); }
void fields(auto& field, Renew& renew) { field("id", LeaseName{renew.id})("ttl_ms", renew.ttl); }
void fields(auto& field, Cancel& cancel) { field("ids", LeaseNames{cancel.ids})("uid", cancel.uid); }
void fields(auto& field, Stop& stop) { field("force", stop.force); }
void fields(auto& field, Granted& granted) {
  field("lease", granted.lease)("kill_grace_ms", granted.kill_grace);
  field("mount_namespace", granted.mount_namespace)("notices", granted.notices)("phases", granted.phases);
  field("settle_time_ms", granted.settle_time)("max_log_bytes", ByteCount{granted.max_log_size});
  field("preempt_grace_ms", granted.preempt_grace)("quick_failure_ns", granted.quick_failure_at);
}
void fields(auto& field, Waiting& waiting) {
  field("token", waiting.token)("id", LeaseName{waiting.id})("arrived_ns", waiting.arrived);
  field("remaining_ms", waiting.remaining)("reason", waiting.reason)("detail", waiting.detail);
  field("wanted_bytes", waiting.wanted_bytes)("available_bytes", waiting.available_bytes);
  field("reserved_bytes", waiting.reserved_bytes)("place", waiting.place);
  field("queue_length", waiting.queue_length)("advice", waiting.advice)("holders", waiting.holders);
  field("starts_in_ms", waiting.starts_in)("place_is_firm", waiting.place_is_firm);
}
void fields(auto& field, Refused& refused) {
  field("token", refused.token);
  fields(field, refused.error);
  if (std::is_same_v<decltype(field), FieldReader&> || refused.queue_cancelled_at != Time())
    field("queue_cancelled_ns", refused.queue_cancelled_at);
}
void fields(auto& field, Terminate& terminate) {
  field("id", LeaseName{terminate.id})("signal", terminate.signal)("token", terminate.token);
  fields(field, terminate.ending);
  // A keeper outlives an upgrade, and before version 0.2.0 it knew a preemption by this name alone.
  if (is_preemption(terminate.ending.cause)) field("grace_ends_ns", terminate.ending.grace_ends);
}
void fields(auto& field, CancelOutcome& outcome) {
  field("id", LeaseName{outcome.id})("error", outcome.error)("ending", outcome.ending);
  field("parts", LeaseNames{outcome.parts})("orphans", outcome.orphans);
  field("mps_pipe_directory", outcome.mps_pipe_directory)("stopped_keeper", outcome.stopped_keeper);
}
void fields(auto& field, Cancelled& cancelled) {
  field("outcomes", cancelled.outcomes)("kill_grace_ms", cancelled.kill_grace);
}
void fields(auto& field, StatusReply& reply) { field("status", reply.status); }
void fields(auto& field, Pong& pong) { field("broker", pong.broker)("error", pong.error); }
void fields(auto& field, SetDevice& change) { field("device", change.device)("drain", change.drain); }
void fields(auto& field, Feed& feed) { field("sample", feed.sample)("note", feed.note); }
void fields(auto& field, CanFree& offer) { field("id", LeaseName{offer.id})("processes", offer.processes); }
void fields(auto& field, Freed& freed) { field("id", LeaseName{freed.id})("failure", freed.failure); }
void fields(auto& field, Notice& notice) { field("id", LeaseName{notice.id})("text", notice.text); }
void fields(auto& field, Demand& demand) {
  field("id", LeaseName{demand.id})("process", demand.process)("timeout_ms", demand.timeout);
}
void fields(auto& field, EventReport& report) { field("event", report.event); }
void fields(auto& field, GateReply& reply) { field("gate", reply.gate); }
void fields(auto& field, FeedAccepted& accepted) {
  field("interval_ms", accepted.interval)("device", accepted.device);
}
void fields(auto& field, Withdraw& withdraw) { field("token", withdraw.token); }
void fields(auto& field, BrokerPhases::Phase& phase) {
  field("count", phase.count)("time_ns", phase.time_ns);
}
void fields(auto& field, BrokerPhases& phases) {
  field("device_read", phases.device_read)("decide", phases.decide)("store", phases.store);
}
void fields(auto& field, Reclaimed& lease) {
  field("id", LeaseName{lease.id})("name", lease.name)("uid", lease.uid)("bytes", lease.bytes);
  field("reason", lease.reason)("time_ms", lease.time_ms);
}
void fields(auto& field, UserBacklog& backlog) {
  field("uid", backlog.uid)("jobs", backlog.jobs)("held", backlog.held);
}
void fields(auto& field, QueuedWork& work) {
  field("uid", work.uid)("queue", work.queue)("first_job", work.first_job)("last_job", work.last_job);
  field("name", work.name)("bytes", work.bytes)("gpus", work.gpus)("running", work.running);
  field("queued", work.queued)("held", work.held)("succeeded", work.succeeded)("failed", work.failed);
  field("cancelled", work.cancelled)("detail", work.detail)("typical_run_ms", work.typical_run);
  field("group", work.group);
  field("largest_bytes", work.largest_bytes);
  if (std::is_same_v<decltype(field), FieldReader&> || work.ended_ms) field("ended_ms", work.ended_ms);
}
void fields(auto& field, RefusalCount& refusals) { field("code", refusals.code)("count", refusals.count); }
void fields(auto& field, WaitBucket& bucket) { field("le_s", bucket.le_s)("count", bucket.count); }
void fields(auto& field, Counters& counters) {
  field("grants", counters.grants)("overruns", counters.overruns)("refusals", counters.refusals);
  field("wait_histogram", counters.wait_histogram)("wait_sum_s", counters.wait_sum_s);
  field("cap_refusals", counters.cap_refusals)("preemptions", counters.preemptions)("outcomes",
                                                                                    counters.outcomes);
}
void fields(auto& field, EndedLease& lease) {
  field("id", LeaseName{lease.id})("name", lease.name)("uid", lease.uid)("job", lease.job);
  field("devices", lease.devices)("bytes", lease.bytes)("exclusive", lease.exclusive);
  field("priority", lease.priority)("time_limit_ms", lease.time_limit)("arrived_ms", lease.arrived_ms);
  field("started_ms", lease.started_ms)("ended_ms", lease.ended_ms)("peak_bytes", lease.peak_bytes);
  field("overrun", lease.overrun)("is_partial", lease.is_partial)("outcome", lease.outcome);
  field("exit_code", lease.exit_code)("overrun_cause", lease.overrun_cause);
  field("reserved_byte_seconds", lease.reserved_byte_seconds);
  field("used_byte_seconds", lease.used_byte_seconds)("use_over_time", lease.use_over_time);
  field("peak_ram_bytes", lease.peak_ram_bytes)("cause", lease.cause)("group", lease.group);
  field("mean_cpus", lease.mean_cpus)("mean_load_percent", lease.mean_load_percent)("detail", lease.detail);
}
void fields(auto& field, UsageRow& row) {
  field("key", row.key)("uid", row.uid)("jobs", row.jobs)("failed", row.failed);
  field("reserved_byte_seconds", row.reserved_byte_seconds)("used_byte_seconds", row.used_byte_seconds);
  field("unmeasured_byte_seconds", row.unmeasured_byte_seconds)("wait_s", row.wait_s);
}
void fields(auto& field, DayPoint& point) {
  field("device", point.device)("time_ms", point.time_ms)("used_bytes", point.used_bytes);
  field("unused_bytes", point.unused_bytes)("foreign_bytes", point.foreign_bytes);
  field("marks", point.marks)("cause", point.cause);
}
void fields(auto& field, GetUsageSums& request) {
  field("by", request.by)("since_ms", request.since_ms)("day_starts_ms", request.day_starts_ms);
}
void fields(auto& field, UsageSums& sums) { field("rows", sums.rows); }
void fields(auto& field, DeviceFault& fault) {
  field("device", fault.device)("time_ms", fault.time_ms)("cause", fault.cause);
}
void fields(auto& field, DayReply& reply) { field("points", reply.points)("faults", reply.faults); }
void fields(auto& field, Finish& finish) {
  field("id", LeaseName{finish.id})("cause", finish.cause)("exit_code", finish.exit_code);
  if (std::is_same_v<decltype(field), FieldReader&> || !finish.detail.empty()) field("detail", finish.detail);
}
void fields(auto& field, GetStatus& request) {
  field("max_waiting", request.max_waiting)("with_ended", request.with_ended);
}
void fields(auto& field, GetHistory& request) {
  field("limit", request.limit)("since_ms", request.since_ms)("until_ms", request.until_ms);
  field("uid", request.uid)("group", request.group);
}
void fields(auto& field, QueueReport& report) {
  field("queue", report.queue)("queued", report.queued)("held", report.held)("ready", report.ready);
  field("work", report.work)("ended", report.ended);
}
void fields(auto& field, OutcomeCount& ended) {
  field("uid", ended.uid)("outcome", ended.outcome)("count", ended.count);
}
void fields(auto& field, Release& release) { field("id", LeaseName{release.id})("force", release.force); }
template <OneOf<Lengthen, Lengthened> Message>
void fields(auto& field, Message& message) {
  field("id", LeaseName{message.id})("time_limit_ms", message.time_limit);
}
void fields(auto& field, Change& change) { field("id", LeaseName{change.id})("priority", change.priority); }
void fields(auto& field, Usage& usage) {
  field("id", LeaseName{usage.id})("peak_bytes", usage.peak_bytes)("overrun", usage.overrun);
  field("ram_peak_bytes", usage.ram_peak_bytes)("peak_is_partial", usage.peak_is_partial);
  field("taken_by", usage.taken_by)("taken_by_job", usage.taken_by_job)("shared", usage.shared);
  field("mean_cpus", usage.mean_cpus)("mean_load_percent", usage.mean_load_percent)("lesson", usage.lesson);
}
void fields(auto& field, GetUsage& request) {
  field("id", LeaseName{request.id})("has_failed", request.has_failed);
}
void fields(auto& field, CapReport& report) {
  field("id", LeaseName{report.id})("state", report.state)("peak_bytes", ByteCount{report.peak_bytes});
  field("refusals", report.refusals)("refused_bytes", ByteCount{report.refused_bytes});
}
void fields(auto& field, Grow& grow) {
  field("id", LeaseName{grow.id})("token", grow.token)("device", grow.device)("bytes", ByteCount{grow.bytes});
  field("pending_bytes", ByteCount{grow.pending_bytes});
}

void fields(auto& field, GrowAnswer& answer) {
  field("token", answer.token)("bytes", ByteCount{answer.bytes});
  field("lease_bytes", ByteCount{answer.lease_bytes})("timeout_ms", answer.timeout);
}

void fields(auto& field, GrowthReport& report) { field("id", LeaseName{report.id})("bytes", report.bytes); }

void fields(auto& field, CheckCap& check) { field("id", LeaseName{check.id})("processes", check.processes); }
void fields(auto& field, StandIn& stand_in) { field("token", stand_in.token); }
void fields(auto& field, SetGate& change) { field("mode", change.mode)("lasts_ms", change.lasts); }
void fields(auto& field, Book& book) {
  field("request", book.request)("starts_ms", book.starts_ms)("length_ms", book.length)("uid", book.uid);
  field("maintenance", book.is_maintenance);
}
void fields(auto& field, Booked& booked) { field("booking", booked.booking)("notices", booked.notices); }
void fields(auto& field, HistoryReply& reply) { field("leases", reply.leases); }

}  // namespace berth
