#include "card.hpp"

#include <dxgi.h>
#include <tlhelp32.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/text.hpp"
#include "windows_library.hpp"

namespace berth {
namespace {

constexpr UINT kNvidiaVendor = 0x10DE;
// Windows charges all that berth's jobs do to the processes of the WSL machine.
constexpr std::array<std::string_view, 4> kIgnoredPrograms{"vmmem", "vmmemwsl", "vmwp.exe", "dwm.exe"};

struct Adapter {
  /// As it is in a counter's instances.
  std::string luid;
  UINT vendor = 0;
  Bytes memory = 0;
};

// The one with the most memory first. Empty if DXGI fails.
std::vector<Adapter> list_adapters() {
  // A factory never learns of a change, so each list needs a new one.
  IDXGIFactory1* factory = nullptr;
  if (FAILED(CreateDXGIFactory1(IID_IDXGIFactory1, reinterpret_cast<void**>(&factory)))) return {};
  std::vector<Adapter> adapters;
  IDXGIAdapter1* adapter = nullptr;
  for (UINT index = 0; SUCCEEDED(factory->EnumAdapters1(index, &adapter)); ++index) {
    DXGI_ADAPTER_DESC1 about{};
    if (SUCCEEDED(adapter->GetDesc1(&about)) && (about.Flags & DXGI_ADAPTER_FLAG_SOFTWARE) == 0) {
      adapters.push_back({formatted("luid_0x{:08x}_0x{:08x}", static_cast<DWORD>(about.AdapterLuid.HighPart),
                                    about.AdapterLuid.LowPart),
                          about.VendorId, about.DedicatedVideoMemory});
    }
    adapter->Release();
  }
  factory->Release();
  std::stable_sort(adapters.begin(), adapters.end(),
                   [](const Adapter& left, const Adapter& right) { return left.memory > right.memory; });
  return adapters;
}

// Empty if there is no NVIDIA driver to ask.
std::optional<Result<Bytes>> nvidia_free_memory(const std::string& id) {
  static const auto nvml = load_library(L"nvml.dll");
  if (call(nvml, "nvmlInit_v2") != 0) return std::nullopt;
  struct {
    std::uint64_t total, free, used;
  } memory{};
  void* device = nullptr;
  int code = id.starts_with("GPU-") ? call(nvml, "nvmlDeviceGetHandleByUUID", id.c_str(), &device)
                                    : call(nvml, "nvmlDeviceGetHandleByIndex_v2", 0U, &device);
  if (code == 0) code = call(nvml, "nvmlDeviceGetMemoryInfo", device, &memory);
  call(nvml, "nvmlShutdown");
  if (code == 0 && memory.total > 0 && memory.free <= memory.total) return memory.free;
  return fail(ErrorCode::no_device, "cannot read the memory of {} (NVML error {}); see what nvidia-smi says",
              id.empty() ? "the first GPU" : quote(id), code);
}

Result<Bytes> counted_free_memory(Counter& counter, const Adapter& adapter) {
  const auto instances = counter.read();
  if (!instances) return fail(instances.error());
  std::optional<double> used;
  for (const auto& [name, value] : *instances) {
    if (name.starts_with(adapter.luid)) used = used.value_or(0) + value;
  }
  if (!used) return fail(ErrorCode::no_device, "Windows does not count this GPU's memory; update its driver");
  return adapter.memory - static_cast<Bytes>(std::min(*used, static_cast<double>(adapter.memory)));
}

// As `pid_4`. A listing gives the names of processes that this user may not open.
Result<std::set<std::string>> ignored_processes() {
  HANDLE listing = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
  if (listing == INVALID_HANDLE_VALUE)
    return fail(ErrorCode::system, "cannot list processes (Windows error {})", GetLastError());
  std::set<std::string> ignored;
  PROCESSENTRY32 process{.dwSize = sizeof(PROCESSENTRY32)};
  for (BOOL more = Process32First(listing, &process); more != FALSE;
       more = Process32Next(listing, &process)) {
    if (std::count(kIgnoredPrograms.begin(), kIgnoredPrograms.end(), lowercase(process.szExeFile)) > 0)
      ignored.insert(formatted("pid_{}", process.th32ProcessID));
  }
  CloseHandle(listing);
  return ignored;
}

// With no adapters named, on any.
Result<double> load_percent(Counter& counter, const std::vector<Adapter>& adapters) {
  const auto instances = counter.read();
  if (!instances) return fail(instances.error());
  const auto ignored = ignored_processes();
  if (!ignored) return fail(ignored.error());
  std::map<std::string, double> engines;
  for (const auto& [name, value] : *instances) {
    const size_t at = name.find("_luid_");
    if (at == std::string::npos || !name.ends_with("engtype_3d")) continue;
    const std::string engine = name.substr(at + 1);
    const auto has_engine = [&](const Adapter& adapter) { return engine.starts_with(adapter.luid); };
    if (!adapters.empty() && std::none_of(adapters.begin(), adapters.end(), has_engine)) continue;
    engines[engine] += ignored->contains(name.substr(0, at)) ? 0 : value;
  }
  double busiest = 0;
  for (const auto& [engine, percent] : engines) busiest = std::max(busiest, percent);
  return busiest;
}

}  // namespace

Result<WindowsCard::Use> WindowsCard::read() {
  std::vector<Adapter> adapters = list_adapters();
  auto free = nvidia_free_memory(id_);
  if (free) {
    // Nothing that NVML tells names an adapter, so every NVIDIA card's load counts.
    std::erase_if(adapters, [](const Adapter& adapter) { return adapter.vendor != kNvidiaVendor; });
  } else if (adapters.empty()) {
    return fail(ErrorCode::no_device, "neither NVML nor DXGI finds a GPU; install its driver in Windows");
  } else {
    adapters.resize(1);
    free = counted_free_memory(memory_, adapters[0]);
  }
  if (!*free) return fail(free->error());
  const auto load = load_percent(engines_, adapters);
  if (!load) return fail(load.error());
  return Use{**free, *load};
}

}  // namespace berth
