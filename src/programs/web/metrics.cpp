#include "programs/web/metrics.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"
#include "ui/console.hpp"
#include "ui/memory.hpp"

namespace berth {
namespace {

// These are there from the start, at zero: increase() cannot see a series being born.
constexpr auto kUsualRefusals = std::to_array<ErrorCode>(
    {ErrorCode::busy, ErrorCode::timed_out, ErrorCode::queue_full, ErrorCode::gpu_in_use,
     ErrorCode::no_healthy_device, ErrorCode::never_fits, ErrorCode::invalid, ErrorCode::cancelled,
     ErrorCode::closed, ErrorCode::denied, ErrorCode::no_device});

std::string label(std::string_view name, std::string_view value) {
  return formatted("{}={}", name, quoted_text(value));
}

class Exposition {
 public:
  /// Starts a metric; the samples that follow are its.
  Exposition& metric(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text_ += formatted("# HELP berth_{0} {1}\n# TYPE berth_{0} {2}\n", name, help, type);
    return *this;
  }
  Exposition& gauge(std::string_view name, std::string_view help) { return metric(name, "gauge", help); }

  template <typename Number>
  void sample(Number value, std::string_view labels = "", std::string_view suffix = "") {
    text_ += labels.empty() ? formatted("berth_{}{} {}\n", name_, suffix, +value)
                            : formatted("berth_{}{}{{{}}} {}\n", name_, suffix, labels, +value);
  }
  /// Unknown is not zero: it has no sample.
  template <typename Number>
  void sample(std::optional<Number> value, std::string_view labels = "") {
    if (value) sample(*value, labels);
  }
  [[nodiscard]] std::string take() { return std::move(text_); }

 private:
  std::string_view name_;
  std::string text_;
};

std::string labels_of(const DeviceStatus& device) {
  return formatted("{},index=\"{}\"", label("device", device.id), device.index);
}

void add_devices(Exposition& out, const std::vector<DeviceStatus>& devices) {
  out.gauge("device_info", "Each device's model and back end; always 1.");
  for (const DeviceStatus& device : devices)
    out.sample(1, formatted("{},{},{}", labels_of(device), label("name", device.name),
                            label("backend", to_string(device.kind))));
  out.gauge("device_memory_bytes",
            "Memory by kind: used by leases, reserved but unused, foreign, and available.");
  for (const DeviceStatus& device : devices) {
    const auto memory = memory_of(device);
    if (!memory) continue;
    out.sample(memory->used, labels_of(device) + R"(,kind="used")");
    out.sample(memory->unused, labels_of(device) + R"(,kind="unused")");
    out.sample(memory->foreign, labels_of(device) + R"(,kind="foreign")");
    // The four kinds add up to the device, so this one includes what a booking or a rule keeps from a new
    // job.
    out.sample(device.available_bytes.value_or(0) + device.kept_bytes,
               labels_of(device) + R"(,kind="available")");
  }
  out.gauge("device_size_bytes", "All the memory that the device has.");
  for (const DeviceStatus& device : devices) out.sample(device.total_bytes, labels_of(device));
  out.gauge("device_capacity_bytes", "The most that berth grants on the device.");
  for (const DeviceStatus& device : devices) out.sample(device.capacity_bytes, labels_of(device));
  out.gauge("device_reserved_bytes", "The sum of the leases' sizes.");
  for (const DeviceStatus& device : devices) out.sample(device.reserved_bytes, labels_of(device));
  out.gauge("device_load_percent", "How busy the device is, where its driver says.");
  for (const DeviceStatus& device : devices) out.sample(device.load_percent, labels_of(device));
  out.gauge("device_pressure", "1 for the device's level of memory pressure, and 0 for the others.");
  for (const DeviceStatus& device : devices) {
    for (const std::string_view level : kNames<Pressure>) {
      if (device.pressure)
        out.sample(to_string(*device.pressure) == level, labels_of(device) + ',' + label("level", level));
    }
  }
  out.gauge("device_state", "1 for the device's state of health, and 0 for the others.");
  for (const DeviceStatus& device : devices) {
    for (const std::string_view state : kNames<DeviceState>)
      out.sample(to_string(device.state) == state, labels_of(device) + ',' + label("state", state));
  }
}

// No label holds a job's name, and only one metric has an id: each is a new series.
void add_leases(Exposition& out, const Status& status) {
  out.gauge("leases", "Leases by state.");
  for (const std::string_view state : kNames<LeaseState>)
    out.sample(std::ranges::count(status.leases, value_named<LeaseState>(state), &LeaseStatus::state),
               label("state", state));
  out.gauge("leases_overrunning", "Leases that use more than they reserved.")
      .sample(std::ranges::count(status.leases, true, &LeaseStatus::overrun));
  out.gauge("leases_idle", "Leases that have held no memory or had no load for idle_after.")
      .sample(std::ranges::count(status.leases, true, &LeaseStatus::is_idle));
  out.gauge("lease_load_percent", "How busy each lease keeps its busiest device, where the driver says.");
  for (const LeaseStatus& lease : status.leases)
    out.sample(lease.load_percent,
               label("lease", format_lease_id(lease.id)) + ',' + label("user", user_name(lease.uid)));
  out.gauge("leases_preemptible", "Leases that make way for others.")
      .sample(std::ranges::count(status.leases, true, &LeaseStatus::preemptible));
  out.gauge("bookings", "Bookings and times of maintenance that have not ended.")
      .sample(status.bookings.size());
  out.gauge("leases_by_cap", "Leases by the state of their cap.");
  for (const std::string_view state : kNames<CapState>)
    out.sample(std::ranges::count(status.leases, value_named<CapState>(state), &LeaseStatus::cap),
               label("cap", state));
  out.gauge("ram_reserved_bytes", "Host memory that leases reserve beside their devices.")
      .sample(status.ram ? status.ram->reserved_bytes : 0);
}

// A server's name is its own for long, so it makes a good label. Servers of one name and user are added up.
void add_servers(Exposition& out, const std::vector<ServerStatus>& servers) {
  if (servers.empty()) return;
  std::map<std::string, std::vector<const ServerStatus*>> named;
  for (const ServerStatus& server : servers)
    named[label("user", user_name(server.uid)) + ',' + label("server", server.name)].push_back(&server);
  out.gauge("server_state", "1 for the state of each server of `berth serve`, and 0 for the others.");
  for (const auto& [labels, alike] : named) {
    for (const std::string_view state : kNames<ServerState>)
      out.sample(std::ranges::count(alike, value_named<ServerState>(state), &ServerStatus::state),
                 labels + ',' + label("state", state));
  }
  const auto add_counts = [&](std::string_view name, std::string_view type, std::string_view help,
                              auto count) {
    out.metric(name, type, help);
    for (const auto& [labels, alike] : named) {
      std::uint64_t sum = 0;
      for (const ServerStatus* server : alike) sum += server->counts.*count;
      out.sample(sum, labels);
    }
  };
  add_counts("server_held_requests", "gauge", "Requests that wait for the server.", &ServerCounts::held);
  add_counts("server_requests_total", "counter", "Requests that were passed to the server.",
             &ServerCounts::requests);
  add_counts("server_starts_total", "counter", "Times that the server was started.", &ServerCounts::starts);
}

struct UserFigures {
  Bytes reserved = 0;
  std::optional<Bytes> used;
  std::uint64_t leases = 0;
  std::uint64_t idle = 0;
  std::uint64_t backlog = 0;
};

void add_users(Exposition& out, const Status& status) {
  std::map<std::string, UserFigures> users;
  const auto labels_for = [](Uid uid) { return label("user", user_name(uid)); };
  for (const LeaseStatus& lease : status.leases) {
    if (lease.parent != 0) continue;
    UserFigures& user = users[labels_for(lease.uid)];
    user.reserved += lease.bytes * lease.devices.size();
    ++user.leases;
    if (lease.is_idle) ++user.idle;
  }
  for (const DeviceStatus& device : status.devices) {
    for (const Slice& slice : slices_of(device, status.leases)) {
      const auto lease = std::ranges::find(status.leases, slice.lease, &LeaseStatus::id);
      if (lease == status.leases.end() || !lease->used_bytes) continue;
      std::optional<Bytes>& used = users[labels_for(lease->uid)].used;
      used = used.value_or(0) + slice.used;
    }
  }
  for (const UserBacklog& backlog : status.backlog) users[labels_for(backlog.uid)].backlog = backlog.jobs;
  const auto for_each_user = [&](std::string_view name, std::string_view help, auto figure) {
    out.gauge(name, help);
    for (const auto& [labels, user] : users) out.sample(user.*figure, labels);
  };
  for_each_user("user_reserved_bytes", "What each user's leases reserve, over all devices.",
                &UserFigures::reserved);
  for_each_user("user_used_bytes", "What each user's leases are measured to use, over all devices.",
                &UserFigures::used);
  for_each_user("user_leases", "Each user's leases.", &UserFigures::leases);
  for_each_user("user_idle_leases", "Those of them that are idle.", &UserFigures::idle);
  for_each_user("user_backlog", "Each user's submitted jobs that wait behind the broker's queue.",
                &UserFigures::backlog);

  // All of a user's outcomes are there once one is, since increase() cannot see a series being born.
  std::map<std::string, std::array<std::uint64_t, kNames<LeaseOutcome>.size()>> ended;
  for (const auto& [labels, user] : users) ended[labels];
  for (const OutcomeCount& counted : status.counters.outcomes)
    ended[labels_for(counted.uid)].at(static_cast<size_t>(counted.outcome)) += counted.count;
  out.metric("user_jobs_total", "counter", "Each user's leases that have ended, by outcome.");
  for (const auto& [labels, counts] : ended) {
    for (size_t index = 0; index < counts.size(); ++index)
      out.sample(counts.at(index), labels + ',' + label("outcome", kNames<LeaseOutcome>.at(index)));
  }
}

void add_queue(Exposition& out, const Status& status) {
  using Seconds = std::chrono::duration<double>;
  out.gauge("queue_depth", "Requests that wait at the broker.").sample(status.waiting_count);
  std::uint64_t backlog = 0;
  for (const UserBacklog& user : status.backlog) backlog += user.jobs;
  out.gauge("queue_backlog", "Submitted jobs that wait behind those.").sample(backlog);
  out.gauge("queue_head_wait_seconds", "How long the request that is next in order has waited.")
      .sample(status.waiting.empty() ? 0 : Seconds(status.waiting[0].waited).count());
}

void add_counters(Exposition& out, const Counters& counters) {
  out.metric("wait_seconds", "histogram", "Time from a request to its grant.");
  for (const WaitBucket& bucket : counters.wait_histogram)
    out.sample(bucket.count, formatted("le=\"{}\"", bucket.le_s), "_bucket");
  out.sample(counters.grants, R"(le="+Inf")", "_bucket");
  out.sample(counters.wait_sum_s, "", "_sum");
  out.sample(counters.grants, "", "_count");
  out.metric("grants_total", "counter", "Leases granted.").sample(counters.grants);
  std::map<ErrorCode, std::uint64_t> refusals;
  for (const ErrorCode code : kUsualRefusals) refusals[code] = 0;
  for (const RefusalCount& counted : counters.refusals) refusals[counted.code] += counted.count;
  out.metric("refusals_total", "counter", "Requests refused, by code.");
  for (const auto& [code, count] : refusals) out.sample(count, label("code", to_string(code)));
  out.metric("overruns_total", "counter", "Times that a lease went over its size.").sample(counters.overruns);
  out.metric("preemptions_total", "counter", "Jobs that were told to make way.").sample(counters.preemptions);
  out.metric("cap_refusals_total", "counter", "Allocations that caps refused.").sample(counters.cap_refusals);
}

}  // namespace

std::string metrics_text(const Result<StatusReply>& reply) {
  Exposition out;
  out.gauge("up", "1 if the broker answered.").sample(reply.has_value());
  if (!reply) return out.take();
  const Status& status = reply->status;
  out.gauge("broker_info", "The broker's version; always 1.")
      .sample(1, label("version", status.broker.version));
  out.gauge("broker_start_time_seconds", "When the broker started, since 1970.")
      .sample(static_cast<double>(status.broker.started_ms) / 1000);
  out.gauge("driver_ok", "0 while the GPU driver fails, or has not answered.").sample(status.driver_ok);
  out.gauge("config_ok", "0 while the config has an error.").sample(status.config_ok);
  add_devices(out, status.devices);
  add_leases(out, status);
  add_servers(out, status.servers);
  add_users(out, status);
  add_queue(out, status);
  add_counters(out, status.counters);
  if (status.gate.enabled) {
    out.gauge("gate_closed", "1 while the tenancy gate holds new work back.").sample(status.gate.in_use);
    out.gauge("gate_probe_healthy", "1 while the gate's probe gives samples.")
        .sample(status.gate.probe_healthy);
  }
  return out.take();
}

}  // namespace berth
