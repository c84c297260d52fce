#include "config/config.hpp"

#include <algorithm>
#include <cerrno>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "config/section.hpp"
#include "guards/names.hpp"
#include "os/file.hpp"
#include "os/users.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxConfigBytes = 1U << 20U;
constexpr size_t kMaxPools = 64;

// It must not read as an index, and must survive a comma-separated list.
bool is_pool_name(std::string_view name) {
  const auto is_letter = [](char letter) { return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'; };
  const auto is_allowed = [&](char letter) {
    return is_letter(letter) || std::string_view("0123456789-_.").find(letter) != std::string_view::npos;
  };
  return !name.empty() && name.size() <= 32 && is_letter(name[0]) && std::ranges::all_of(name, is_allowed);
}

void read_pool(Section& section, std::vector<PoolSettings>& pools) {
  PoolSettings pool;
  section.text("name", pool.name);
  section.bytes("size", pool.size);
  if (!section.has("name")) section.reject("name", "it is missing; add one, like name = \"a\"");
  if (!is_pool_name(pool.name)) {
    section.reject("name",
                   quote(pool.name) +
                       " is not a pool name; use up to 32 letters, digits, - _ or ., starting with a letter");
  }
  if (std::ranges::count(pools, pool.name, &PoolSettings::name) > 0) {
    section.reject("name", quote(pool.name) + " is used twice; give each pool a name of its own");
  }
  if (pool.size == 0) section.reject("size", "it is missing or zero; add one, like size = \"4G\"");
  if (pools.size() == kMaxPools)
    section.reject("name", formatted("there are over {} pools; remove some", kMaxPools));
  pools.push_back(std::move(pool));
}

void read_labels(Section& section, DeviceLabels& entry) {
  section.text("id", entry.device);
  section.list("labels", entry.labels);
  if (entry.device.empty())
    section.reject("id", "it is missing; add an index, a UUID or a pool's name, like id = \"0\"");
  for (const std::string& label : entry.labels) {
    if (label.empty() || label.find_first_of(",=<> ") != std::string::npos) {
      section.reject("labels",
                     quote(label) + " could not be asked for; use a word without spaces or any of , = < >");
    }
  }
}

void read_admin_group(Section& top, Config& config) {
  std::string name;
  top.text("admin_group", name);
  if (name.empty()) return;
  config.admin_group = find_group(name);
  if (!config.admin_group) {
    top.reject("admin_group",
               quote(name) + " is not a group on this host; make it with groupadd, or remove the key");
  }
}

void read_quota(Section& section, Quota& quota) {
  for (const auto& [key, bytes] : {std::pair("vram", &quota.vram), {"ram", &quota.ram}}) {
    if (section.is_none(key)) {
      *bytes = kUnlimited;
    } else {
      section.bytes(key, *bytes);
    }
  }
  for (const auto& [key, number] : {std::pair("gpus", &quota.gpus), {"jobs", &quota.jobs}}) {
    std::uint32_t count = 0;
    if (section.is_none(key)) {
      *number = kUnlimited;
    } else {
      section.count(key, count, 0, 1'000'000);
      if (section.has(key)) *number = count;
    }
  }
}

void read_user_quota(Section& section, Quotas& quotas) {
  std::string name;
  section.name_or_number("user", name);
  Quota quota = quotas.everyone;
  read_quota(section, quota);
  name = std::string(trim(name));
  if (name.empty())
    return section.reject("user", "it is missing; add a login name or a uid, like user = 1001");
  std::optional<Uid> uid = to_integer<Uid>(name);
  if (!uid) uid = find_uid(name);
  if (!uid)
    return section.reject("user", quote(name) + " is not a user on this host; give a login name or a uid");
  if (std::ranges::count(quotas.by_user, *uid, &UserQuota::uid) > 0)
    section.reject("user", quote(name) + " has a quota already; give each user one");
  quotas.by_user.push_back({*uid, quota});
}

void read_sharing(Section& top, Config& config) {
  read_admin_group(top, config);
  Bytes ram_capacity = 0;
  top.bytes("ram_capacity", ram_capacity);
  if (top.has("ram_capacity")) config.ram_capacity = ram_capacity;
  if (config.ram_capacity == 0)
    top.reject("ram_capacity", "zero would refuse every --ram; give a size, or remove the key");
  top.table("quota", [&](Section& section) { read_quota(section, config.quotas.everyone); });
  top.tables("user_quota", [&](Section& section) { read_user_quota(section, config.quotas); });
}

void read_pressure(Section& section, PressureThresholds& thresholds) {
  double warning = thresholds.warning();
  double critical = thresholds.critical();
  double hysteresis = thresholds.hysteresis();
  section.number("warning", warning, 0, 1);
  section.number("critical", critical, 0, 1);
  section.number("hysteresis", hysteresis, 0, 1);
  const auto made = PressureThresholds::make(warning, critical, hysteresis);
  if (made) thresholds = *made;
  if (!made)
    section.reject(section.has("warning") ? "warning" : (section.has("critical") ? "critical" : "hysteresis"),
                   made.error().message);
}

void read_gate(Section& section, GateConfig& gate) {
  section.flag("enabled", gate.enabled);
  section.command("probe", gate.probe);
  section.text("device", gate.device);
  gate.preempts = section.choice("on_close", {"wait", "preempt"}) == 1;
  section.duration("sample_interval", gate.settings.sample_interval, 1ms, 1h);
  section.duration("clear_hold", gate.settings.clear_hold, 0s);
  Bytes min_free = 10 * kGiB;
  section.bytes("min_free", min_free);
  gate.sets_min_free = section.has("min_free");
  gate.settings.min_free_mib = static_cast<double>(min_free) / kMiB;
  section.number("busy_3d_percent", gate.settings.busy_3d_percent, 0, 100);
}

void read_required_command(Section& section, std::vector<std::string>& command) {
  section.command("command", command);
  if (command.empty())
    section.reject("command", R"(it is missing; add one, like command = ["program", "argument"])");
}

void read_event_command(Section& section, EventCommand& entry) {
  std::vector<std::string> known(kNames<EventKind>.begin(), kNames<EventKind>.end());
  std::erase(known, to_string(EventKind::unknown));
  std::vector<std::string> wanted = known;
  read_required_command(section, entry.command);
  section.list("events", wanted);
  for (const std::string& kind : wanted) {
    entry.kinds.push_back(value_named<EventKind>(kind).value_or(EventKind::unknown));
    if (entry.kinds.back() == EventKind::unknown)
      section.reject("events",
                     formatted("{} is not an event; use any of: {}", quote(kind), join(known, ", ")));
  }
}

void read_foreign_server(Section& section, ForeignServer& server) {
  section.text("process", server.process);
  read_required_command(section, server.command);
  if (server.process.empty())
    section.reject("process",
                   R"(it is missing; add the name that `berth status` shows, like process = "ollama")");
}

void read_xids(Section& top, Config& config) {
  constexpr std::uint32_t kHighestXid = 999;
  top.counts("fence_xids", config.fence_xids, 1, kHighestXid);
  top.counts("ignore_xids", config.ignore_xids, 1, kHighestXid);
  const auto both = std::ranges::find_first_of(config.ignore_xids, config.fence_xids);
  if (both != config.ignore_xids.end())
    top.reject("ignore_xids", formatted("{} is in fence_xids too; remove it from one of the two", *both));
}

void read_guards(Section& top, Config& config) {
  read_xids(top, config);
  config.on_overrun =
      static_cast<OnOverrun>(top.choice("on_overrun", {"protect", "warn", "kill"}).value_or(0));
  top.limit("idle_after", config.idle_after);
  if (config.idle_after == 0s)
    top.reject("idle_after", "zero would make every lease idle as it starts; to mark none write \"none\"");
  config.ends_idle_leases = top.choice("on_idle", {"warn", "end"}) == 1;
  bool caps_jobs = false;
  top.flag("cap", caps_jobs);
  if (top.has("cap")) config.caps_jobs = caps_jobs;
  top.duration("settle_time", config.scheduler.settle_time, 1ms, 24h);
  top.bytes("max_log_size", config.max_log_size);
  if (config.max_log_size != 0 && config.max_log_size < kMiB)
    top.reject("max_log_size", "that is too little to keep a log's start and end; give at least \"1M\"");
  top.duration("on_demand_timeout", config.on_demand_timeout, 1ms, 1h);
  top.table("pressure", [&](Section& section) { read_pressure(section, config.pressure); });
  top.table("gate", [&](Section& section) { read_gate(section, config.gate); });
  top.tables("on_event",
             [&](Section& section) { read_event_command(section, config.event_commands.emplace_back()); });
  top.tables("on_demand",
             [&](Section& section) { read_foreign_server(section, config.foreign_servers.emplace_back()); });
}

void read_top(Section& top, Config& config) {
  top.bytes("headroom", config.gpu.headroom);
  top.number("capacity_fraction", config.gpu.capacity_fraction, 0.01, 1);
  config.sets_capacity_fraction = top.has("capacity_fraction");
  top.bytes("desktop_allowance", config.gpu.desktop_allowance);
  top.bytes("idle_foreign", config.gpu.idle_foreign);
  top.count("max_jobs_per_device", config.gpu.max_jobs, 0, 1'000'000);
  top.count("max_load", config.scheduler.max_load, 1, 1'000'000);
  top.count("max_overtakes", config.scheduler.max_overtakes, 0, 1'000'000);
  top.limit("protect_horizon", config.scheduler.protect_horizon);
  if (top.choice("placement", {"spread", "pack"}) == 1) config.scheduler.placement = Placement::pack;
  top.limit("wait_timeout", config.wait_timeout);
  top.limit("max_time_limit", config.max_time_limit);
  if (config.max_time_limit == 0s)
    top.reject("max_time_limit", "zero would end every job at once; for no limit write \"none\"");
  top.limit("max_start_alone", config.max_start_alone);
  top.duration("kill_grace", config.kill_grace, 0s, 1h);
  top.count("max_preemptions", config.max_preemptions, 1, 1'000'000);
  config.scheduler.default_time_limit = config.max_time_limit;
  top.duration("max_preempt_grace", config.scheduler.max_preempt_grace, 0s, 1h);
  top.limit("max_booking", config.max_booking);
  top.limit("max_booking_ahead", config.max_booking_ahead);
  top.duration("sample_interval", config.sample_interval, 1ms, 1h);
  Duration driver_linger{};
  top.limit("driver_linger", driver_linger);
  if (top.has("driver_linger")) config.driver_linger = driver_linger;
  top.count("max_waiting", config.max_waiting, 1, 1'000'000);
  top.count("max_waiting_per_user", config.max_waiting_per_user, 1, 1'000'000);
  top.flag("use_gpus", config.devices.use_gpus);
  top.text("sysfs_root", config.devices.roots.sysfs);
  top.text("procfs_root", config.devices.roots.procfs);
  read_guards(top, config);
  read_sharing(top, config);
  top.tables("device", [&](Section& device) { read_labels(device, config.labels.emplace_back()); });
  top.tables("pool", [&](Section& pool) { read_pool(pool, config.devices.pools); });
}

}  // namespace

Result<Config> parse_config(std::string_view bytes, const std::string& path) {
  Config config;
  const auto read = Section::read(plain_text(bytes), path, [&](Section& top) { read_top(top, config); });
  if (!read) return fail(read.error());
  return config;
}

Result<Config> load_config(const std::string& path) {
  const auto bytes = read_file(path, kMaxConfigBytes + 1);
  if (!bytes && errno == ENOENT) return Config{};
  if (!bytes) {
    const std::string cause = errno_text(errno);
    return fail(ErrorCode::invalid, "cannot read the config {}: {}; make it a readable file, or remove it",
                quote(path), cause);
  }
  if (bytes->size() > kMaxConfigBytes) {
    return fail(ErrorCode::invalid, "the config {} is over 1 MiB; check that it is the right file",
                quote(path));
  }
  return parse_config(*bytes, path);
}

}  // namespace berth
