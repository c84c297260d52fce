// Opens the drivers and reads each device, without the broker.
#include <algorithm>
#include <future>

#include "base/text.hpp"
#include "client/lease_variables.hpp"
#include "devices/finder.hpp"
#include "os/clock.hpp"
#include "os/environment.hpp"
#include "os/process.hpp"
#include "os/worker.hpp"
#include "programs/doctor/checks.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSlowOpening = 1s;
// Drivers keep some memory that is no process's.
constexpr Bytes kUnlistedAllowance = kGiB;

// From the kernel, which still tells when the library does not work.
std::string nvidia_driver_name(const KernelRoots& roots) {
  const auto version = read_file(roots.sysfs + "/module/nvidia/version");
  return version ? formatted("NVIDIA driver {}", trim(*version)) : "NVIDIA driver";
}

void report_drivers(const Site& site, const Discovery& found, const std::string& nvidia_version,
                    Duration opening, const Chart& chart) {
  const DeviceSettings& settings = site.config.devices;
  const auto has = [&](std::string_view vendor) {
    return std::ranges::any_of(found.devices,
                               [&](const FoundDevice& one) { return vendor_of(one.info.kind) == vendor; });
  };
  if (found.gpu_problem) {
    chart.add(finding_from(Topic::driver, Level::problem, found.gpu_problem->message, "see nvidia-smi"));
    if (exists(settings.roots.sysfs + "/module/nvidia/version"))
      chart.ok(Topic::driver, "the kernel has loaded " + nvidia_driver_name(settings.roots));
  }
  if (has("nvidia"))
    chart.ok(Topic::driver,
             nvidia_version.empty() ? nvidia_driver_name(settings.roots) : "NVIDIA driver " + nvidia_version);
  if (has("amd")) chart.ok(Topic::driver, "amdgpu");
  if (!found.gpu_problem && !has("nvidia") && !has("amd")) {
    chart.ok(Topic::driver, settings.use_gpus ? "no GPU found, so host memory is shared instead"
                                              : "none is used, since use_gpus is false");
  }
  if (has("nvidia") && !found.has_calls_pending && opening > kSlowOpening && !site.config.driver_linger) {
    chart.warning(
        Topic::driver,
        formatted("the driver took {} to open, and the first job after a quiet spell waits for that",
                  format_duration(std::chrono::floor<std::chrono::milliseconds>(opening))),
        "turn on persistence mode (nvidia-smi -pm 1), or set a longer driver_linger in the config");
  }
}

void report_processes(const DeviceInfo& info, const Snapshot& snapshot, const Chart& chart) {
  const auto untracked = [&](std::string_view cause, std::string_view remedy) {
    chart.warning(
        Topic::processes,
        formatted("{}: {}, so a job's use shows as ? and overruns go unnoticed", label_of(info), cause),
        formatted("{}; sharing still works, from the device's total", remedy));
  };
  const auto& processes = snapshot.processes;
  if (!snapshot.lists_processes)
    return untracked("the driver does not list processes", "ask for sizes with room to spare");
  if (!std::ranges::all_of(processes, [](const ProcessUse& use) { return use.bytes.has_value(); }))
    return untracked("the driver gives no figure for each process", "ask for sizes with room to spare");
  const auto is_here = [](const ProcessUse& use) { return use.pid > 0 && read_process(use.pid).has_value(); };
  if (!processes.empty() && std::ranges::none_of(processes, is_here)) {
    return untracked("none of the driver's pids can be seen from here",
                     "run berth on the host, or the container with --pid=host");
  }
  Bytes listed = 0;
  for (const ProcessUse& use : processes) listed += use.most_bytes;
  const Bytes unlisted = less(snapshot.used, listed);
  if (is_nvidia(info.kind) && !info.uses_host_memory && unlisted > kUnlistedAllowance + listed / 8) {
    return chart.warning(
        Topic::processes,
        formatted("{}: {} is in use by no process that is listed here, and counts as foreign", label_of(info),
                  format_bytes(unlisted)),
        "look for it with nvidia-smi on the host: a container sees only its own processes");
  }
  chart.ok(Topic::processes,
           processes.empty()
               ? formatted("{}: the driver lists processes, but has none to prove it on", label_of(info))
               : formatted("{}: use by process can be seen ({} now)", label_of(info), processes.size()));
}

void report_device(const DeviceInfo& info, const Result<Snapshot>& snapshot, const Chart& chart) {
  if (!snapshot) return chart.add(unreadable_device(label_of(info), snapshot.error().message));
  const std::string size =
      formatted("{} of {} in use", format_bytes(snapshot->used), format_bytes(snapshot->total));
  chart.ok(Topic::devices,
           formatted("{}: {}, {}", label_of(info), info.is_pool() ? "host memory" : info.name, size));
  if (snapshot->fault) {
    chart.problem(Topic::devices, formatted("{}: {}", label_of(info), snapshot->fault->detail),
                  "end its jobs, then reset it (nvidia-smi --gpu-reset) or reboot");
  }
  if (!info.is_pool()) report_processes(info, *snapshot, chart);
}

std::future<Result<Snapshot>> start_reading(const FoundDevice& device) {
  return run_detached([device] {
    return device.reader ? device.reader->read({}) : fail(ErrorCode::no_device, "{}", device.problem);
  });
}

// The first reading of a device also asks for its health, so a later one is timed.
void report_call_times(const Discovery& found, Duration opening, const Chart& chart) {
  std::vector<std::string> readings;
  for (const FoundDevice& device : found.devices) {
    if (!device.reader || device.info.is_pool()) continue;
    const Time began = monotonic_now();
    if (device.reader->read({.has_leases = true}))
      readings.push_back(
          formatted("{} for {}", in_milliseconds(monotonic_now() - began), label_of(device.info)));
  }
  if (readings.empty()) return;
  chart.ok(Topic::driver, formatted("it opened in {}, and a reading takes {}", in_milliseconds(opening),
                                    join(readings, ", ")));
}

// The first entry that names no card ends the list, so only that one decides whether any is left.
void check_visible_devices(const std::vector<FoundDevice>& devices, const Chart& chart) {
  Environment environment = Environment::inherited();
  restore_users_device_lists(environment);
  const auto list = environment.get("CUDA_VISIBLE_DEVICES");
  const auto is_for_cuda = [](const FoundDevice& device) { return is_nvidia(device.info.kind); };
  if (!list || std::ranges::none_of(devices, is_for_cuda)) return;
  const std::string first = lowercase(trim(std::string_view(*list).substr(0, list->find(','))));
  const auto names = [&](const std::string& id, std::uint32_t index) {
    return first == std::to_string(index) || (first.size() > 4 && lowercase(id).starts_with(first));
  };
  const bool leaves_one = std::ranges::any_of(devices, [&](const FoundDevice& device) {
    const DeviceInfo& info = device.info;
    return is_for_cuda(device) &&
           (names(info.id, info.index) || (info.is_mig() && names(info.card.id, info.card.index)));
  });
  if (leaves_one) {
    chart.ok(Topic::devices, formatted("CUDA_VISIBLE_DEVICES limits jobs started here to {}", quote(*list)));
  } else {
    chart.problem(Topic::devices,
                  formatted("CUDA_VISIBLE_DEVICES is {}, which hides every GPU", quote(*list)),
                  "unset it; berth sets it for each job");
  }
}

}  // namespace

std::string in_milliseconds(Duration duration) {
  return formatted("{:.1f} ms", std::chrono::duration<double, std::milli>(duration).count());
}

Finding unreadable_device(std::string_view title, std::string_view cause) {
  return finding_from(Topic::devices, Level::problem, formatted("{} cannot be read: {}", title, cause),
                      "see what nvidia-smi and dmesg say; it may need a reset. Other devices carry on");
}

void check_devices(const Site& site, const Chart& chart) {
  chart.rely_on(
      Topic::driver, "the " + nvidia_driver_name(site.config.devices.roots),
      "see whether nvidia-smi fails too, and look for Xid lines in dmesg; reload the driver, or reboot");
  // Never destroyed: closing a driver can hang too, and the process ends with the check.
  static auto* const finder = new DeviceFinder;
  const Time began = monotonic_now();
  const Discovery found = finder->find(site.config.devices);
  const Duration opening = monotonic_now() - began;
  report_drivers(site, found, finder->nvidia_version(), opening, chart);

  std::vector<std::future<Result<Snapshot>>> readings;
  readings.reserve(found.devices.size());
  for (const FoundDevice& device : found.devices) readings.push_back(start_reading(device));
  const Time deadline = monotonic_now() + kDriverTimeout;
  bool all_answered = true;
  for (size_t index = 0; index < readings.size(); ++index) {
    const bool answered = readings[index].wait_until(deadline) == std::future_status::ready;
    all_answered = all_answered && answered;
    report_device(found.devices[index].info,
                  answered ? readings[index].get() : fail(ErrorCode::no_device, "the driver does not answer"),
                  chart);
  }
  if (std::ranges::any_of(found.devices, &DeviceInfo::is_pool, &FoundDevice::info))
    chart.ok(Topic::processes, "pools: use by process is read from /proc");
  check_visible_devices(found.devices, chart);
  if (site.tests_gpus && all_answered) report_call_times(found, opening, chart);
}

}  // namespace berth
