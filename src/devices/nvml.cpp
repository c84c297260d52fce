#include "devices/nvml.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/text.hpp"

namespace berth {
namespace {

using Code = Nvml::Code;
using Refusal = tl::unexpected<Code>;

constexpr Code kInvalidArgument = 2;
constexpr Code kInsufficientSize = 7;
constexpr Code kVersionMismatch = 25;
constexpr Code kUnknown = 999;

struct MemoryV1 {
  std::uint64_t total, free, used;
};
struct MemoryV2 {
  std::uint32_t version;
  std::uint64_t total, reserved, free, used;
};
constexpr std::uint32_t kMemoryV2Version = 2U << 24U | sizeof(MemoryV2);

// The start of every version of a process record.
struct ProcessRecord {
  std::uint32_t pid;
  std::uint64_t bytes;
};

struct PciInfo {
  std::array<char, 16> legacy_id;
  std::uint32_t domain, bus, device;
  std::array<char, 128> rest;
};

struct LoadSample {
  std::uint32_t pid;
  std::uint64_t time_us;
  std::uint32_t shader_percent, memory_percent, encoder_percent, decoder_percent;
};

struct FieldValue {
  std::uint32_t field, scope;
  std::int64_t time_us, latency_us;
  std::uint32_t type;
  Code code;
  // A union of 8 bytes. Small integers of every type start here.
  std::uint32_t value, rest;
};
static_assert(sizeof(LoadSample) == 32 && sizeof(FieldValue) == 40 && sizeof(Nvml::Event) == 32);

template <typename... Args>
Code call(void* function, Args... arguments) {
  if (function == nullptr) return Nvml::kFunctionNotFound;
  return reinterpret_cast<Code (*)(Args...)>(function)(arguments...);
}

// For a function whose last argument takes its result.
template <typename T, typename... Args>
Nvml::Answer<T> result_of(void* function, Args... arguments) {
  T result{};
  if (const Code code = call(function, arguments..., &result)) return Refusal(code);
  return result;
}

// Null if there is no such library. One that is there and cannot be loaded is an error, or jobs that were
// meant for a GPU would run on the host's memory.
Result<void*> load_library() {
  std::string problem;
  // WSL2 keeps it outside the loader's path in some distributions.
  for (const char* path : {"libnvidia-ml.so.1", "/usr/lib/wsl/lib/libnvidia-ml.so.1"}) {
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      const std::string said = dlerror();
      // The loader names the file that it missed, which can also be one that the library needs.
      const bool is_absent =
          said.starts_with(formatted("{}: ", path)) && said.ends_with(std::strerror(ENOENT));
      if (!is_absent && problem.empty()) problem = said;
      continue;
    }
    // Inside a capped job this is the cap's library, which would show each card at the size of the lease.
    call(dlsym(library, "berth_cap_step_aside"));
    return library;
  }
  if (problem.empty()) return nullptr;
  return fail(ErrorCode::no_device,
              "the NVIDIA driver's libnvidia-ml.so.1 cannot be loaded: {}; install the driver again, or "
              "correct LD_LIBRARY_PATH",
              printable(problem, 400));
}

}  // namespace

// The library is never unloaded: it may leave threads behind.
Result<std::shared_ptr<Nvml>> Nvml::open() {
  const Result<void*> library = load_library();
  if (!library) return fail(library.error());
  if (*library == nullptr) return nullptr;
  auto nvml = std::make_shared<Nvml>(*library);
  const Code code = call(nvml->find("nvmlInit_v2"));
  if (code != kSuccess)
    return fail(ErrorCode::no_device, "the NVIDIA driver failed to start: {}", describe(code));
  nvml->initialised_ = true;
  return nvml;
}

Nvml::Nvml(void* library)
    : library_(library),
      memory_v2_(find("nvmlDeviceGetMemoryInfo_v2")),
      memory_v1_(find("nvmlDeviceGetMemoryInfo")) {
  size_t next = 0;
  for (const char* kind : {"Compute", "Graphics", "MPSCompute"}) {
    // _v2 first: some 535 drivers write larger records from _v3, and others lack it.
    for (const auto& [suffix, record_size] : {std::pair{"_v2", 24U}, {"_v3", 24U}, {"", 16U}}) {
      process_lists_[next] = {find(formatted("nvmlDeviceGet{}RunningProcesses{}", kind, suffix).c_str()),
                              record_size};
      if (process_lists_[next].function != nullptr) break;
    }
    ++next;
  }
}

Nvml::~Nvml() {
  if (initialised_) call(find("nvmlShutdown"));
}

void* Nvml::find(const char* symbol) const { return dlsym(library_, symbol); }

Nvml::Answer<std::uint32_t> Nvml::device_count() const {
  return result_of<std::uint32_t>(find("nvmlDeviceGetCount_v2"));
}

Nvml::Answer<Nvml::Handle> Nvml::handle(std::uint32_t index) const {
  return result_of<Handle>(find("nvmlDeviceGetHandleByIndex_v2"), index);
}

template <typename... Handles>
Nvml::Answer<std::string> Nvml::text(const char* symbol, Handles... device) const {
  constexpr std::uint32_t kLength = 96;
  std::array<char, kLength + 1> buffer{};
  if (const Code code = call(find(symbol), device..., buffer.data(), kLength)) return Refusal(code);
  return printable(buffer.data());
}

Nvml::Answer<std::string> Nvml::driver_version() const { return text("nvmlSystemGetDriverVersion"); }

Nvml::Answer<std::string> Nvml::uuid(Handle device) const { return text("nvmlDeviceGetUUID", device); }

Nvml::Answer<std::string> Nvml::name(Handle device) const { return text("nvmlDeviceGetName", device); }

Nvml::Answer<std::array<std::uint32_t, 3>> Nvml::pci_address(Handle device) const {
  PciInfo info{};
  if (const Code code = call(find("nvmlDeviceGetPciInfo_v3"), device, &info)) return Refusal(code);
  return std::array{info.domain, info.bus, info.device};
}

Nvml::Answer<Nvml::Memory> Nvml::memory(Handle device) const {
  MemoryV2 second{kMemoryV2Version, 0, 0, 0, 0};
  const Code code = call(memory_v2_, device, &second);
  if (code == kSuccess) return Memory{second.total, second.reserved, second.free};
  const bool too_old = is_unoffered(code) || code == kInvalidArgument || code == kVersionMismatch;
  if (!too_old || memory_v1_ == nullptr) return Refusal(code);
  MemoryV1 first{};
  if (const Code first_code = call(memory_v1_, device, &first)) return Refusal(first_code);
  return Memory{first.total, 0, first.free};
}

Nvml::Answer<std::vector<Nvml::Process>> Nvml::processes(Handle device, ProcessKind kind) const {
  constexpr size_t kLargestRecord = 32;
  constexpr std::uint32_t kMaxProcesses = 1U << 16U;
  const ProcessList& list = process_lists_.at(static_cast<size_t>(kind));
  for (std::uint32_t room = 32; room <= kMaxProcesses;) {
    std::vector<char> records(room * kLargestRecord);
    std::uint32_t count = room;
    const Code code = call(list.function, device, &count, static_cast<void*>(records.data()));
    if (code == kInsufficientSize) {
      room = 2 * std::clamp(count, room, kMaxProcesses);
      continue;
    }
    if (code != kSuccess) return Refusal(code);
    std::vector<Process> found;
    for (size_t index = 0; index < std::min(count, room); ++index) {
      ProcessRecord record{};
      std::memcpy(&record, &records[index * list.record_size], sizeof record);
      // All ones means that the driver does not know.
      const bool known = record.bytes <= kMaxBytes;
      found.push_back({record.pid, known ? std::optional(record.bytes) : std::nullopt});
    }
    return found;
  }
  return Refusal(kUnknown);
}

Nvml::Answer<std::uint32_t> Nvml::load_percent(Handle device) const {
  // nvmlUtilization_t has the cores' figure first, and then the memory bus's.
  std::array<std::uint32_t, 2> percents{};
  if (const Code code = call(find("nvmlDeviceGetUtilizationRates"), device, percents.data()))
    return Refusal(code);
  if (percents[0] > 100) return Refusal(kUnknown);
  return percents[0];
}

Nvml::Answer<std::vector<ProcessLoad>> Nvml::loads(Handle device, Duration window, Duration lookback) const {
  constexpr std::uint32_t kMaxSamples = 1U << 16U;
  // The driver stamps its samples by the wall clock.
  const auto stamp_before = [now = std::chrono::system_clock::now().time_since_epoch()](Duration age) {
    return static_cast<std::uint64_t>((now - age) / std::chrono::microseconds(1));
  };
  const std::uint64_t since = stamp_before(std::max(window, lookback));
  void* function = find("nvmlDeviceGetProcessUtilization");
  for (std::uint32_t room = 128; room <= kMaxSamples;) {
    std::vector<LoadSample> samples(room);
    std::uint32_t count = room;
    const Code code = call(function, device, samples.data(), &count, since);
    if (code == kInsufficientSize) {
      room = 2 * std::clamp(count, room, kMaxSamples);
      continue;
    }
    if (code != kSuccess && code != kNotFound) return Refusal(code);
    samples.resize(code == kNotFound ? 0 : std::min(count, room));
    std::ranges::stable_sort(samples, {},
                             [](const LoadSample& sample) { return std::pair(sample.pid, sample.time_us); });
    std::vector<ProcessLoad> found;
    for (const LoadSample& sample : samples) {
      if (sample.pid == 0 || sample.time_us < since || sample.shader_percent > 100) continue;
      const auto pid = static_cast<pid_t>(sample.pid);
      ProcessLoad& load =
          found.empty() || found.back().pid != pid ? found.emplace_back(ProcessLoad{pid}) : found.back();
      if (sample.time_us >= stamp_before(window)) load.percent = sample.shader_percent;
      load.was_busy = load.was_busy || std::max({sample.shader_percent, sample.memory_percent,
                                                 sample.encoder_percent, sample.decoder_percent}) > 0;
    }
    return found;
  }
  return Refusal(kUnknown);
}

Nvml::Answer<ComputeCapability> Nvml::compute_capability(Handle device) const {
  ComputeCapability version;
  if (const Code code =
          call(find("nvmlDeviceGetCudaComputeCapability"), device, &version.first, &version.second))
    return Refusal(code);
  return version;
}

Nvml::Answer<std::uint32_t> Nvml::recovery_action(Handle device) const {
  constexpr std::uint32_t kRecoveryActionField = 230;
  FieldValue field{.field = kRecoveryActionField};
  if (const Code code = call(find("nvmlDeviceGetFieldValues"), device, 1, &field)) return Refusal(code);
  if (field.code != kSuccess) return Refusal(field.code);
  return field.value;
}

Nvml::Answer<ComputeMode> Nvml::compute_mode(Handle device) const {
  constexpr int kProhibited = 2;
  constexpr int kExclusiveProcess = 3;
  int mode = 0;
  if (const Code code = call(find("nvmlDeviceGetComputeMode"), device, &mode)) return Refusal(code);
  if (mode == kProhibited) return ComputeMode::prohibited;
  return mode == kExclusiveProcess ? ComputeMode::exclusive_process : ComputeMode::shared;
}

Nvml::Answer<bool> Nvml::is_in_mig_mode(Handle card) const {
  std::uint32_t current = 0;
  std::uint32_t pending = 0;
  const Code code = call(find("nvmlDeviceGetMigMode"), card, &current, &pending);
  if (code != kSuccess && !is_unoffered(code)) return Refusal(code);
  return code == kSuccess && current != 0;
}

Nvml::Answer<std::vector<Nvml::MigInstance>> Nvml::mig_instances(Handle card) const {
  constexpr std::uint32_t kMaxInstances = 64;
  std::uint32_t count = 0;
  if (const Code code = call(find("nvmlDeviceGetMaxMigDeviceCount"), card, &count)) return Refusal(code);
  std::vector<MigInstance> instances;
  for (std::uint32_t index = 0; index < std::min(count, kMaxInstances); ++index) {
    MigInstance instance;
    Code code = call(find("nvmlDeviceGetMigDeviceHandleByIndex"), card, index, &instance.handle);
    // A gap, or an instance that this container was not given.
    if (code == kNotFound || code == kNoPermission) continue;
    if (code == kSuccess)
      code = call(find("nvmlDeviceGetGpuInstanceId"), instance.handle, &instance.gpu_instance);
    if (code != kSuccess) return Refusal(code);
    instances.push_back(instance);
  }
  return instances;
}

Nvml::Answer<Nvml::EventSet> Nvml::create_event_set() const {
  if (find("nvmlEventSetWait_v2") == nullptr) return Refusal(kFunctionNotFound);
  return result_of<EventSet>(find("nvmlEventSetCreate"));
}

void Nvml::free_event_set(EventSet events) const { call(find("nvmlEventSetFree"), events); }

bool Nvml::register_events(Handle card, std::uint64_t types, EventSet events) const {
  types &= result_of<std::uint64_t>(find("nvmlDeviceGetSupportedEventTypes"), card).value_or(0);
  return types != 0 && call(find("nvmlDeviceRegisterEvents"), card, types, events) == kSuccess;
}

Nvml::Answer<Nvml::Event> Nvml::wait_for_event(EventSet events, std::uint32_t timeout_ms) const {
  Event event;
  if (const Code code = call(find("nvmlEventSetWait_v2"), events, &event, timeout_ms)) return Refusal(code);
  return event;
}

std::string Nvml::describe(Code code) {
  const auto cause = [&]() -> std::string_view {
    switch (code) {
      case kNotSupported: return "it does not report its memory";
      case kNoPermission: return "no permission; check access to /dev/nvidia*";
      case 9: return "the driver is not loaded; load the nvidia kernel module, or reboot";
      case kTimeout: return "the driver timed out";
      case kFunctionNotFound: return "the driver is too old; update it";
      case 15: return "the GPU is lost; reset it, or reboot";
      case 16: return "the GPU needs a reset";
      case 18: return "driver/library version mismatch; reboot to finish the driver's update";
      default: return "the driver reports an error; see what nvidia-smi says";
    }
  };
  return formatted("{} (NVML error {})", cause(), code);
}

}  // namespace berth
