#pragma once

#include <array>

#include "protocol/messages.hpp"

// The JSON name of every field, once for both directions. `field` reads or writes one.
namespace berth::wire {

/// A lease id, as "L42"; null for none.
struct Id {
  LeaseId& value;
};
struct Ids {
  std::vector<LeaseId>& values;
};
/// A count of bytes, at most kMaxBytes.
struct Amount {
  Bytes& value;
};

template <typename F>
void fields(F& field, ProcessId& process) {
  field("pid", process.pid);
  field("start", process.start);
}

template <typename F>
void fields(F& field, Error& error) {
  field("code", error.code);
  field("message", error.message);
  field("stage", error.stage);
  field("retry_after_ms", error.retry_after);
}

template <typename F>
void fields(F& field, Terms& terms) {
  field("exclusive", terms.exclusive);
  field.size(terms);
  field("service", terms.service);
  field("untracked", terms.untracked);
  field("time_limit_ms", terms.time_limit);
  field("start_alone", terms.starts_alone);
}

template <typename F>
void fields(F& field, HolderTraits& extras) {
  field("has_ready_command", extras.has_ready_command);
  field("ready_timeout_ms", extras.ready_timeout);
  field("has_on_demand_command", extras.has_on_demand_command);
  field("mps_pipe_directory", extras.mps_pipe_directory);
  field("reattaches", extras.reattaches);
  field("job", extras.job);
}

template <typename F>
void fields(F& field, GateSample& sample) {
  field("quns", sample.quns);
  field("freeMiB", sample.free_mib);
  field("util3d", sample.util3d);
}

template <typename F>
void fields(F& field, GateReport& gate) {
  field("enabled", gate.enabled);
  field("in_use", gate.in_use);
  field("since_ms", gate.since_ms);
  field("last_check_ms", gate.last_check_ms);
  field("probe_healthy", gate.probe_healthy);
  field("closed_by", gate.closed_by);
  field("retry_after_s", gate.retry_after_s);
  field("message", gate.message);
  field("note", gate.note);
}

template <typename F>
void fields(F& field, Event& event) {
  field("event", event.kind);
  field("time_ms", event.time_ms);
  field("device", event.device);
  field("lease", Id{event.lease});
  field("name", event.name);
  field("uid", event.uid);
  field("from", event.from);
  field("to", event.to);
  field("fraction", event.fraction);
  field("used_bytes", event.used_bytes);
  field("budget_bytes", event.budget_bytes);
  field("message", event.message);
}

template <typename F>
void fields(F& field, GrantedDevice& device) {
  field("id", device.id);
  field("index", device.index);
  field("kind", device.kind);
  field("bytes", Amount{device.bytes});
  field("total_bytes", Amount{device.total_bytes});
  field("index_is_portable", device.index_is_portable);
  field("why_not_portable", device.why_not_portable);
}

template <typename F>
void fields(F& field, LeaseRecord& lease) {
  field("id", Id{lease.id});
  field("token", lease.token);
  field("holder", lease.holder);
  field("name", lease.name);
  field("uid", lease.terms.uid);
  fields(field, lease.terms);
  field("devices", lease.devices);
  field("parent", Id{lease.parent});
  field("started_ns", lease.started);
  field("ttl_ms", lease.ttl);
  field("renewed_ns", lease.renewed);
  field("owner", lease.owner);
  field("keeper", lease.keeper);
  field("command", lease.command);
  field("extras", lease.extras);
  field("ram_bytes", Amount{lease.ram_bytes});
  field("priority", lease.priority);
  field.unless_zero("waited_ms", lease.waited);
}

template <typename F>
void fields(F& field, ForeignHolder& holder) {
  field("pid", holder.pid);
  field("uid", holder.uid);
  field("name", holder.name);
  field("bytes", holder.bytes);
  field("graphics", holder.graphics);
}

template <typename F>
void fields(F& field, DeviceStatus& device) {
  field("id", device.id);
  field("index", device.index);
  field("name", device.name);
  field("kind", device.kind);
  field("state", device.state);
  field("problem", device.problem);
  field("total_bytes", device.total_bytes);
  field("capacity_bytes", device.capacity_bytes);
  field("reserved_bytes", device.reserved_bytes);
  field("charged_bytes", device.charged_bytes);
  field("used_bytes", device.used_bytes);
  field("foreign_bytes", device.foreign_bytes);
  field("available_bytes", device.available_bytes);
  field("pressure", device.pressure);
  field("foreign", device.foreign);
  field("compute_mode", device.compute_mode);
}

template <typename F>
void fields(F& field, LeaseStatus& lease) {
  field("id", Id{lease.id});
  field("name", lease.name);
  field("uid", lease.uid);
  field("pid", lease.pid);
  field("devices", lease.devices);
  field("bytes", lease.bytes);
  field("used_bytes", lease.used_bytes);
  field("peak_bytes", lease.peak_bytes);
  field("overrun", lease.overrun);
  field("state", lease.state);
  field("parent", Id{lease.parent});
  field("exclusive", lease.exclusive);
  field("service", lease.service);
  field("age_ms", lease.age);
  field("remaining_ms", lease.remaining);
  field("pressure", lease.pressure);
  field("starting_alone", lease.starting_alone);
  field("yielded", lease.yielded);
  field("job", lease.job);
  field("ram_bytes", lease.ram_bytes);
  field("ram_used_bytes", lease.ram_used_bytes);
  field("ram_peak_bytes", lease.ram_peak_bytes);
  field("ram_overrun", lease.ram_overrun);
}

template <typename F>
void fields(F& field, WaiterStatus& waiter) {
  field("id", Id{waiter.id});
  field("name", waiter.name);
  field("uid", waiter.uid);
  field("pid", waiter.pid);
  field("bytes", waiter.bytes);
  field("gpus", waiter.gpus);
  field("priority", waiter.priority);
  field("parent", Id{waiter.parent});
  field("reason", waiter.reason);
  field("detail", waiter.detail);
  field("waited_ms", waiter.waited);
  field("job", waiter.job);
  field("ram_bytes", waiter.ram_bytes);
}

template <typename F>
void fields(F& field, BrokerStatus& broker) {
  field("pid", broker.pid);
  field("uid", broker.uid);
  field("version", broker.version);
  field("socket", broker.socket);
  field("config", broker.config);
  field("started_ms", broker.started_ms);
}

template <typename F>
void fields(F& field, Status& status) {
  field("broker", status.broker);
  field("devices", status.devices);
  field("leases", status.leases);
  field("waiting", status.waiting);
  field("reclaimed", status.reclaimed);
  field("gate", status.gate);
  field("notices", status.notices);
  field("waiting_count", status.waiting_count);
  field("backlog", status.backlog);
  field("counters", status.counters);
  field("pressure_warning", status.pressure_warning);
  field("pressure_critical", status.pressure_critical);
  field("ram", status.ram);
  field("driver_ok", status.driver_ok);
  field("config_ok", status.config_ok);
}

template <typename F>
void fields(F& field, Acquire& acquire) {
  field("token", acquire.token);
  field("holder", acquire.holder);
  field("name", acquire.name);
  fields(field, acquire.terms);
  field("gpus", acquire.gpus);
  field("priority", acquire.priority);
  field("devices", acquire.devices);
  field("cuda_visible_devices", acquire.cuda_visible_devices);
  field("rocr_visible_devices", acquire.rocr_visible_devices);
  field("require", acquire.require);
  field("parent", Id{acquire.parent});
  field("timeout_ms", acquire.timeout);
  field("ttl_ms", acquire.ttl);
  field("ignore_gate", acquire.ignore_gate);
  field("extras", acquire.extras);
  field("resizes", Id{acquire.resizes});
  field("profile", acquire.profile);
  field("id", Id{acquire.id});
  field("arrived_ns", acquire.arrived);
  field("ram_bytes", Amount{acquire.ram_bytes});
  field("check_only", acquire.check_only);
  field("up_to_quota", acquire.up_to_quota);
  field("held_back_ms", acquire.held_back);
  field("takes_all_visible", acquire.takes_all_visible);
  field("avoid", acquire.avoid);
}

template <typename T, typename... Types>
concept OneOf = (std::is_same_v<T, Types> || ...);

template <
    typename F,
    OneOf<Accept, Query, Lingering, Finish, Release, Offer, Attached, Released, Ready, GetUsage> Message>
void fields(F& field, Message& message) {
  field("id", Id{message.id});
}

template <typename F, OneOf<Ping, Watch, GetGate, StartFeed, Done, Stopping, Unknown> Message>
void fields(F& /*field*/, Message& /*message*/) {}

template <typename F>
void fields(F& field, Started& started) {
  field("id", Id{started.id});
  field("keeper", started.keeper);
  field("command", started.command);
}

template <typename F>
void fields(F& field, Attach& attach) {
  field("lease", attach.lease);
}

template <typename F>
void fields(F& field, Renew& renew) {
  field("id", Id{renew.id});
  field("ttl_ms", renew.ttl);
}

template <typename F>
void fields(F& field, Cancel& cancel) {
  field("ids", Ids{cancel.ids});
}

template <typename F>
void fields(F& field, Stop& stop) {
  field("force", stop.force);
}

template <typename F>
void fields(F& field, Granted& granted) {
  field("lease", granted.lease);
  field("kill_grace_ms", granted.kill_grace);
  field("mount_namespace", granted.mount_namespace);
  field("notices", granted.notices);
  field("phases", granted.phases);
}

template <typename F>
void fields(F& field, Waiting& waiting) {
  field("token", waiting.token);
  field("id", Id{waiting.id});
  field("arrived_ns", waiting.arrived);
  field("remaining_ms", waiting.remaining);
  field("reason", waiting.reason);
  field("detail", waiting.detail);
  field("wanted_bytes", waiting.wanted_bytes);
  field("available_bytes", waiting.available_bytes);
  field("reserved_bytes", waiting.reserved_bytes);
  field("place", waiting.place);
  field("queue_length", waiting.queue_length);
  field("advice", waiting.advice);
}

template <typename F>
void fields(F& field, Refused& refused) {
  field("token", refused.token);
  fields(field, refused.error);
}

template <typename F>
void fields(F& field, Terminate& terminate) {
  field("id", Id{terminate.id});
  field("why", terminate.why);
  field("overrun", terminate.overrun);
  field("ram_overrun", terminate.ram_overrun);
}

template <typename F>
void fields(F& field, CancelOutcome& outcome) {
  field("id", Id{outcome.id});
  field("error", outcome.error);
  field("ending", outcome.ending);
  field("parts", Ids{outcome.parts});
  field("orphans", outcome.orphans);
  field("mps_pipe_directory", outcome.mps_pipe_directory);
}

template <typename F>
void fields(F& field, Cancelled& cancelled) {
  field("outcomes", cancelled.outcomes);
  field("kill_grace_ms", cancelled.kill_grace);
}

template <typename F>
void fields(F& field, StatusReply& reply) {
  field("status", reply.status);
}

template <typename F>
void fields(F& field, Pong& pong) {
  field("broker", pong.broker);
  field("error", pong.error);
}

template <typename F>
void fields(F& field, SetDevice& change) {
  field("device", change.device);
  field("drain", change.drain);
}

template <typename F>
void fields(F& field, Feed& feed) {
  field("sample", feed.sample);
  field("note", feed.note);
}

template <typename F>
void fields(F& field, CanFree& offer) {
  field("id", Id{offer.id});
  field("processes", offer.processes);
}

template <typename F>
void fields(F& field, Freed& freed) {
  field("id", Id{freed.id});
  field("failure", freed.failure);
}

template <typename F>
void fields(F& field, Notice& notice) {
  field("id", Id{notice.id});
  field("text", notice.text);
}

template <typename F>
void fields(F& field, Demand& demand) {
  field("id", Id{demand.id});
  field("process", demand.process);
  field("timeout_ms", demand.timeout);
}

template <typename F>
void fields(F& field, EventReport& report) {
  field("event", report.event);
}

template <typename F>
void fields(F& field, GateReply& reply) {
  field("gate", reply.gate);
}

template <typename F>
void fields(F& field, FeedAccepted& accepted) {
  field("interval_ms", accepted.interval);
  field("device", accepted.device);
}

template <typename F>
void fields(F& field, Withdraw& withdraw) {
  field("token", withdraw.token);
}

template <typename F>
void fields(F& field, BrokerPhases::Phase& phase) {
  field("count", phase.count);
  field("time_ns", phase.time_ns);
}

template <typename F>
void fields(F& field, BrokerPhases& phases) {
  field("device_read", phases.device_read);
  field("decide", phases.decide);
  field("store", phases.store);
}

template <typename F>
void fields(F& field, Reclaimed& lease) {
  field("id", Id{lease.id});
  field("name", lease.name);
  field("uid", lease.uid);
  field("bytes", lease.bytes);
  field("reason", lease.reason);
  field("time_ms", lease.time_ms);
}

template <typename F>
void fields(F& field, UserBacklog& backlog) {
  field("uid", backlog.uid);
  field("jobs", backlog.jobs);
}

template <typename F>
void fields(F& field, RefusalCount& refusals) {
  field("code", refusals.code);
  field("count", refusals.count);
}

template <typename F>
void fields(F& field, WaitBucket& bucket) {
  field("le_s", bucket.le_s);
  field("count", bucket.count);
}

template <typename F>
void fields(F& field, Counters& counters) {
  field("grants", counters.grants);
  field("overruns", counters.overruns);
  field("refusals", counters.refusals);
  field("wait_histogram", counters.wait_histogram);
  field("wait_sum_s", counters.wait_sum_s);
}

template <typename F>
void fields(F& field, EndedLease& lease) {
  field("id", Id{lease.id});
  field("name", lease.name);
  field("uid", lease.uid);
  field("job", lease.job);
  field("devices", lease.devices);
  field("bytes", lease.bytes);
  field("exclusive", lease.exclusive);
  field("priority", lease.priority);
  field("time_limit_ms", lease.time_limit);
  field("arrived_ms", lease.arrived_ms);
  field("started_ms", lease.started_ms);
  field("ended_ms", lease.ended_ms);
  field("peak_bytes", lease.peak_bytes);
  field("overrun", lease.overrun);
}

template <typename F>
void fields(F& field, GetStatus& request) {
  field("max_waiting", request.max_waiting);
}

template <typename F>
void fields(F& field, GetHistory& request) {
  field("limit", request.limit);
}

template <typename F>
void fields(F& field, Backlog& backlog) {
  field("jobs", backlog.jobs);
}

template <typename F>
void fields(F& field, Change& change) {
  field("id", Id{change.id});
  field("priority", change.priority);
}

template <typename F>
void fields(F& field, Usage& usage) {
  field("id", Id{usage.id});
  field("peak_bytes", usage.peak_bytes);
  field("overrun", usage.overrun);
  field("ram_peak_bytes", usage.ram_peak_bytes);
}

template <typename F>
void fields(F& field, HistoryReply& reply) {
  field("leases", reply.leases);
}

constexpr auto kStageNames = std::to_array<std::string_view>({"none", "admission", "placement"});
constexpr auto kHolderNames = std::to_array<std::string_view>({"process", "job", "manual"});

}  // namespace berth::wire
