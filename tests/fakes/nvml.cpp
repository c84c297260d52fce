// A stand-in for libnvidia-ml.so.1, so that the real reader runs without a GPU.
//
// It serves the folder named by FAKE_NVML_DIR:
//   state    a `driver` line, then a `gpu` line for each card, of key=value words. One with
//            `parent=N` is a MIG instance of the card on line N
//   holders  lines of `pid gpu bytes kinds`, where kinds has C, G or M; the last for a pid and gpu counts,
//            for as long as that process lives
//   loads    lines of `pid gpu percent`, likewise
//   turnsN   the kernels that have lately run on the card of line N, which add to those loads
//   load_calls  a file that gets a byte each time that it is asked for any load
//   events   a FIFO of lines `gpu type data gpu_instance`; type 0 fails the wait, with data as the code
//   counters two 64-bit numbers that it keeps: calls made, and users of the library
// With FAKE_NVML_OLD it has only the symbols of an old driver.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "card_time.hpp"
#include "driver_state.hpp"

namespace {

using namespace fake;

std::atomic<std::int64_t>* counters() {
  static void* const mapped = [] {
    const int file = open(path_of("counters").c_str(), O_RDWR | O_CLOEXEC);
    void* memory = mmap(nullptr, 16, PROT_READ | PROT_WRITE,
                        file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
    close(file);
    return memory;
  }();
  return static_cast<std::atomic<std::int64_t>*>(mapped);
}

constexpr size_t kNoGpu = ~size_t{0};

// Every call starts here: it is counted and delayed, and hangs for as long as its driver or card is set to.
std::shared_ptr<const State> enter(size_t gpu = kNoGpu) {
  ++counters()[0];
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    auto state = current_state();
    if (number(state->driver, "hang") != 0 ||
        (gpu < state->gpus.size() && number(state->gpus[gpu], "hang") != 0))
      continue;
    const std::uint64_t delay = number(state->driver, "delay_ms");
    if (delay == 0) return state;
    std::this_thread::sleep_for(std::chrono::milliseconds(delay));
    return current_state();
  }
}

// A handle is the card's index plus one.
using Handle = std::uintptr_t;

template <typename Answer>
int on_card(Handle handle, const Answer& answer) {
  const auto state = enter(handle - 1);
  if (counters()[1] <= 0) return 1;
  if (handle - 1 >= state->gpus.size()) return 15;
  const Words& gpu = state->gpus[handle - 1];
  return code(gpu, "error") != 0 ? code(gpu, "error") : answer(*state, gpu);
}

// By pid.
[[maybe_unused]] std::map<std::uint32_t, std::uint32_t> loads_on(Handle handle) {
  std::ofstream(path_of("load_calls"), std::ios::app).put('.');
  std::map<std::uint32_t, std::uint32_t> loads =
      CardTime(handle - 1, false).percents(std::chrono::milliseconds(50));
  std::ifstream lines(path_of("loads"));
  for (std::uint32_t pid = 0, card = 0, percent = 0; lines >> pid >> card >> percent;) {
    if (card == handle - 1 && is_alive(pid)) loads[pid] = percent;
  }
  return loads;
}

int text(Handle handle, const char* key, char* buffer, unsigned length) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    std::string value = gpu.at(key);
    for (char& letter : value) letter = letter == '_' ? ' ' : letter;
    std::snprintf(buffer, length, "%s", value.c_str());
    return 0;
  });
}

// Fills total, reserved, free and used, where used leaves the reserve out.
int memory(Handle handle, std::uint64_t* figures) {
  return on_card(handle, [&](const State& state, const Words& gpu) {
    const std::uint64_t used = used_on(state, handle - 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(number(gpu, "reading_ms")));
    figures[0] = number(gpu, "total");
    figures[1] = number(gpu, "reserved");
    figures[3] = std::min(used, figures[0] - figures[1]);
    figures[2] = figures[0] - figures[1] - figures[3];
    return code(gpu, "memory_error");
  });
}

int processes(Handle handle, char kind, size_t record_size, unsigned* count, char* records) {
  return on_card(handle, [&](const State& state, const Words& gpu) {
    if (code(gpu, "list_error") != 0) return code(gpu, "list_error");
    const unsigned room = std::exchange(*count, 0);
    for (const auto& [key, holder] : state.holders) {
      if (key.second != handle - 1 || holder.kinds.find(kind) == std::string::npos || !is_alive(key.first))
        continue;
      if (++*count > room) continue;
      const auto pid = static_cast<std::uint32_t>(
          number(gpu, "same_pid") != 0 ? number(gpu, "same_pid") : key.first + number(gpu, "pid_offset"));
      const std::uint64_t bytes = number(gpu, "hide_sizes") != 0 ? ~std::uint64_t{0} : holder.bytes;
      char* record = records + (*count - 1) * record_size;
      std::memset(record, 0xFF, record_size);
      std::memcpy(record, &pid, sizeof pid);
      std::memcpy(record + 8, &bytes, sizeof bytes);
    }
    return *count > room ? 7 : 0;
  });
}

// The handles of a card's MIG instances, or with kNoGpu those of the cards.
std::vector<Handle> children(const State& state, size_t parent) {
  std::vector<Handle> handles;
  for (size_t line = 0; line < state.gpus.size(); ++line) {
    const Words& gpu = state.gpus[line];
    if ((gpu.contains("parent") ? number(gpu, "parent") : kNoGpu) == parent) handles.push_back(line + 1);
  }
  return handles;
}

#ifndef FAKE_NVML_OLD

struct EventSet {
  int fifo = open(path_of("events").c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  std::mutex mutex;
  std::map<Handle, std::uint64_t> types;
};

struct Event {
  Handle handle;
  std::uint64_t type, data;
  std::uint32_t gpu_instance, compute_instance;
};

struct LoadSample {
  std::uint32_t pid;
  std::uint64_t time_us;
  std::array<std::uint32_t, 4> percents;
};

std::uint64_t supported_events(const Words& gpu) {
  return gpu.contains("event_types") ? number(gpu, "event_types") : 0xFF;
}

// False for an event that nobody registered for. One from a card that does not exist is let through.
bool take_event(EventSet& set, Event& event) {
  std::string line;
  for (char letter = 0; read(set.fifo, &letter, 1) == 1 && letter != '\n';) line += letter;
  std::istringstream words(line);
  if (!(words >> event.handle >> event.type >> event.data)) return false;
  if (!(words >> event.gpu_instance)) event.gpu_instance = ~0U;
  ++event.handle;
  const std::lock_guard lock(set.mutex);
  return event.type == 0 || event.handle > current_state()->gpus.size() ||
         (set.types[event.handle] & event.type) != 0;
}

#endif

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVML's names
#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() {
  const int result = code(enter()->driver, "init_error");
  if (result == 0) ++counters()[1];
  return result;
}

int nvmlShutdown() {
  enter();
  --counters()[1];
  return 0;
}

int nvmlSystemGetDriverVersion(char* buffer, unsigned length) {
  const auto state = enter();
  if (!state->driver.contains("version")) return 3;
  std::snprintf(buffer, length, "%s", state->driver.at("version").c_str());
  return 0;
}

int nvmlDeviceGetComputeMode(Handle handle, int* mode) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    *mode = code(gpu, "compute_mode");
    return 0;
  });
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(children(*enter(), kNoGpu).size());
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* handle) {
  const auto cards = children(*current_state(), kNoGpu);
  *handle = index < cards.size() ? cards[index] : 0;
  return on_card(*handle, [](const State&, const Words&) { return 0; });
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Handle* handle) {
  const auto state = enter();
  *handle = 1;
  for (const Words& gpu : state->gpus) {
    if (gpu.at("uuid") == uuid) return 0;
    ++*handle;
  }
  return 6;
}

int nvmlDeviceGetUUID(Handle handle, char* buffer, unsigned length) {
  return text(handle, "uuid", buffer, length);
}

int nvmlDeviceGetName(Handle handle, char* buffer, unsigned length) {
  return text(handle, "name", buffer, length);
}

int nvmlDeviceGetMemoryInfo(Handle handle, std::uint64_t* info) {
  std::array<std::uint64_t, 4> figures{};
  const int result = memory(handle, figures.data());
  info[0] = figures[0];
  info[1] = figures[2];
  info[2] = figures[1] + figures[3];
  return result;
}

int nvmlDeviceGetComputeRunningProcesses(Handle handle, unsigned* count, char* records) {
  return processes(handle, 'C', 16, count, records);
}

#ifndef FAKE_NVML_OLD

int nvmlDeviceGetMemoryInfo_v2(Handle handle, std::uint64_t* info) {
  return static_cast<std::uint32_t>(info[0]) == 0x02000028 ? memory(handle, info + 1) : 25;
}

int nvmlDeviceGetPciInfo_v3(Handle handle, std::uint32_t* info) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    info[4] = info[6] = 0;
    info[5] = static_cast<std::uint32_t>(number(gpu, "bus"));
    return 0;
  });
}

int nvmlDeviceGetComputeRunningProcesses_v2(Handle handle, unsigned* count, char* records) {
  return processes(handle, 'C', 24, count, records);
}

// As in the 535 drivers that wrote larger records than their header said.
int nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned* count, char* records) {
  return processes(handle, 'C', 32, count, records);
}

int nvmlDeviceGetGraphicsRunningProcesses_v2(Handle handle, unsigned* count, char* records) {
  return processes(handle, 'G', 24, count, records);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v2(Handle handle, unsigned* count, char* records) {
  return processes(handle, 'M', 24, count, records);
}

int nvmlDeviceGetCudaComputeCapability(Handle handle, int* major, int* minor) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    *major = code(gpu, "cc") / 10;
    *minor = code(gpu, "cc") % 10;
    return gpu.contains("cc") ? 0 : 3;
  });
}

// Words 0, 7 and 8 of a field are its id, its own result and its value.
int nvmlDeviceGetFieldValues(Handle handle, int count, std::uint32_t* fields) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    for (std::uint32_t* field = fields; field != fields + 10 * count; field += 10) {
      field[7] = field[0] == 230 ? 0 : 3;
      field[8] = static_cast<std::uint32_t>(number(gpu, "recovery_action"));
    }
    return 0;
  });
}

// The card's load is that of its processes, unless the state gives it one of its own.
int nvmlDeviceGetUtilizationRates(Handle handle, std::array<unsigned, 2>* percents) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    if (gpu.contains("parent") || gpu.contains("no_load") || code(gpu, "mig") != 0) return 3;
    std::uint32_t sum = 0;
    for (const auto& [pid, percent] : loads_on(handle)) sum += percent;
    *percents = {gpu.contains("load") ? static_cast<unsigned>(code(gpu, "load")) : std::min(sum, 100U), 0};
    return 0;
  });
}

int nvmlDeviceGetProcessUtilization(Handle handle, LoadSample* samples, unsigned* count,
                                    std::uint64_t since) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    if (gpu.contains("parent") || gpu.contains("no_load")) return 3;
    const auto loads = loads_on(handle);
    const auto now = static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch() /
                                                std::chrono::microseconds(1));
    if (loads.empty() || since >= now) return 6;
    if (std::exchange(*count, static_cast<unsigned>(loads.size())) < loads.size()) return 7;
    for (const auto& [pid, percent] : loads) *samples++ = {pid, now, {percent}};
    return 0;
  });
}

int nvmlDeviceGetMigMode(Handle handle, int* current, int* pending) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    *current = *pending = code(gpu, "mig");
    return gpu.contains("mig") ? 0 : 3;
  });
}

int nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned* count) {
  *count = 8;
  return on_card(handle, [](const State&, const Words&) { return 0; });
}

// Index 0 is always a gap.
int nvmlDeviceGetMigDeviceHandleByIndex(Handle handle, unsigned index, Handle* instance) {
  return on_card(handle, [&](const State& state, const Words&) {
    const auto instances = children(state, handle - 1);
    if (index == 0 || index > instances.size()) return 6;
    *instance = instances[index - 1];
    return 0;
  });
}

int nvmlDeviceGetGpuInstanceId(Handle handle, int* id) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    *id = code(gpu, "gpu_instance");
    return gpu.contains("parent") ? 0 : 3;
  });
}

int nvmlEventSetCreate(EventSet** set) {
  enter();
  *set = new EventSet;
  return 0;
}

int nvmlEventSetFree(EventSet* set) {
  enter();
  close(set->fifo);
  delete set;
  return 0;
}

int nvmlDeviceGetSupportedEventTypes(Handle handle, std::uint64_t* types) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    *types = supported_events(gpu);
    return 0;
  });
}

int nvmlDeviceRegisterEvents(Handle handle, std::uint64_t types, EventSet* set) {
  return on_card(handle, [&](const State&, const Words& gpu) {
    if ((types & ~supported_events(gpu)) != 0) return 3;
    const std::lock_guard lock(set->mutex);
    set->types[handle] |= types;
    return 0;
  });
}

// Counted, but never delayed. With no FIFO the descriptor is negative, and poll only waits.
int nvmlEventSetWait_v2(EventSet* set, Event* event, unsigned timeout_ms) {
  using std::chrono::milliseconds;
  ++counters()[0];
  const auto deadline = std::chrono::steady_clock::now() + milliseconds(timeout_ms);
  for (pollfd fifo{set->fifo, POLLIN, 0};;) {
    const auto left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
    if (poll(&fifo, 1, std::max(static_cast<int>(left.count()), 0)) == 0) return 10;
    if (take_event(*set, *event)) return event->type == 0 ? static_cast<int>(event->data) : 0;
  }
}

#endif
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
