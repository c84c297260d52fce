// A stand-in for libcuda.so.1: as much of the driver API as a job needs to hold memory on one card. What it
// allocates shows in the fake NVML. These words of a `gpu` line are its own:
//   cuda_error   what making a context returns
//   cuda_uuid    the UUID that CUDA gives the card, as if it numbered the cards differently
//   cuda_unseen  its allocations do not show in the readings
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "driver_state.hpp"

namespace {

using namespace fake;

constexpr std::uint64_t kContextBytes = 300U << 20U;
constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kNoDevice = 100;

struct Allocation {
  std::uint64_t bytes = 0;
  /// Every byte of it has this value.
  unsigned char content = 0;
};

struct Process {
  std::optional<size_t> gpu;
  std::uint64_t held = 0;
  /// By address.
  std::map<std::uint64_t, Allocation> allocations;
  std::uint64_t next_address = std::uint64_t{1} << 40U;
};

Process& process() {
  static Process own;
  return own;
}

std::optional<size_t> first_visible_gpu() {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string list = variable == nullptr ? "0" : variable;
  const std::string first = list.substr(0, list.find(','));
  const auto state = current_state();
  for (size_t gpu = 0; gpu < state->gpus.size(); ++gpu) {
    if (first == std::to_string(gpu) || first == state->gpus[gpu].at("uuid")) return gpu;
  }
  return std::nullopt;
}

int hold(std::uint64_t bytes) {
  const auto state = current_state();
  const size_t gpu = process().gpu.value_or(0);
  if (bytes > process().held &&
      used_on(*state, gpu) + bytes - process().held > number(state->gpus[gpu], "total"))
    return kOutOfMemory;
  process().held = bytes;
  if (number(state->gpus[gpu], "cuda_unseen") == 0)
    std::ofstream(path_of("holders"), std::ios::app) << getpid() << ' ' << gpu << ' ' << bytes << " C\n";
  return 0;
}

Allocation* allocation_at(std::uint64_t address, size_t bytes) {
  for (auto& [start, allocation] : process().allocations) {
    if (address >= start && address + bytes <= start + allocation.bytes) return &allocation;
  }
  return nullptr;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned /*flags*/) {
  process().gpu = first_visible_gpu();
  return process().gpu ? 0 : kNoDevice;
}

int cuGetErrorName(int code, const char** name) {
  *name = code == kOutOfMemory ? "CUDA_ERROR_OUT_OF_MEMORY"
          : code == kNoDevice  ? "CUDA_ERROR_NO_DEVICE"
                               : "CUDA_ERROR_UNKNOWN";
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal == 0 ? 0 : kInvalidValue;
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int /*device*/) {
  const Words gpu = current_state()->gpus.at(process().gpu.value_or(0));
  std::string digits = gpu.at(gpu.contains("cuda_uuid") ? "cuda_uuid" : "uuid").substr(4);
  std::erase(digits, '-');
  for (size_t byte = 0; byte < 16; ++byte)
    uuid[byte] = static_cast<unsigned char>(std::stoi(digits.substr(2 * byte, 2), nullptr, 16));
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &process();
  const int error = code(current_state()->gpus.at(process().gpu.value_or(0)), "cuda_error");
  return error != 0 ? error : hold(std::max(process().held, kContextBytes));
}

int cuCtxSetCurrent(void* context) { return context == &process() ? 0 : kInvalidValue; }

int cuMemAlloc_v2(std::uint64_t* address, size_t bytes) {
  if (const int error = hold(process().held + bytes)) return error;
  *address = std::exchange(process().next_address, process().next_address + bytes);
  process().allocations[*address] = {bytes};
  return 0;
}

int cuMemsetD8_v2(std::uint64_t address, unsigned char value, size_t bytes) {
  Allocation* allocation = allocation_at(address, bytes);
  if (allocation == nullptr) return kInvalidValue;
  allocation->content = value;
  return 0;
}

int cuMemcpyDtoH_v2(unsigned char* to, std::uint64_t address, size_t bytes) {
  const Allocation* allocation = allocation_at(address, bytes);
  if (allocation == nullptr) return kInvalidValue;
  std::fill_n(to, bytes, allocation->content);
  return 0;
}

int cuMemFree_v2(std::uint64_t address) {
  const auto freed = process().allocations.extract(address);
  return freed ? hold(process().held - freed.mapped().bytes) : kInvalidValue;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
