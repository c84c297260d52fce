#include "programs/doctor/cuda_job.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <array>

#include "os/clock.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

// The driver API needs no toolkit: its library comes with the driver. Every call returns zero for success.
class CudaJob {
 public:
  Result<std::string> start() {
    library_ = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library_ == nullptr) return fail(ErrorCode::no_device, "{}", dlerror());
    int device = 0;
    void* context = nullptr;
    std::array<unsigned char, 16> uuid{};
    // Only the newer call tells a MIG instance from its card.
    const char* get_uuid =
        dlsym(library_, "cuDeviceGetUuid_v2") != nullptr ? "cuDeviceGetUuid_v2" : "cuDeviceGetUuid";
    return call("cuInit", 0U)
        .and_then([&] { return call("cuDeviceGet", &device, 0); })
        .and_then([&] { return call(get_uuid, uuid.data(), device); })
        .and_then([&] { return call("cuDevicePrimaryCtxRetain", &context, device); })
        .and_then([&] { return call("cuCtxSetCurrent", context); })
        .map([&] {
          std::string digits;
          for (const unsigned char byte : uuid) digits += formatted("{:02x}", byte);
          return digits + ' ';
        });
  }

  // Writing the memory and reading its end back shows that the card does work, not only that it takes orders.
  Result<std::string> allocate() {
    constexpr unsigned char kPattern = 0xB7;
    unsigned char last = 0;
    return call("cuMemAlloc_v2", &memory_, size_t{kCudaJobBytes})
        .and_then([&] { return call("cuMemsetD8_v2", memory_, kPattern, size_t{kCudaJobBytes}); })
        .and_then([&] {
          return call("cuMemcpyDtoH_v2", static_cast<void*>(&last), memory_ + kCudaJobBytes - 1, size_t{1});
        })
        .and_then([&]() -> Result<std::string> {
          if (last == kPattern) return "";
          return fail(ErrorCode::no_device, "the card's memory did not keep what was written to it");
        });
  }

  Result<std::string> free() {
    return call("cuMemFree_v2", memory_).map([] { return std::string(); });
  }

 private:
  template <typename... Arguments>
  Result<> call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    if (function == nullptr) return fail(ErrorCode::no_device, "libcuda.so.1 has no {}", name);
    const int code = function(arguments...);
    if (code == 0) return {};
    const char* code_name = nullptr;
    if (const auto get_name = reinterpret_cast<int (*)(int, const char**)>(dlsym(library_, "cuGetErrorName")))
      get_name(code, &code_name);
    return fail(ErrorCode::no_device, "{} returned {} ({})", name,
                code_name == nullptr ? "an unknown error" : code_name, code);
  }

  void* library_ = nullptr;
  std::uint64_t memory_ = 0;
};

// Returns whether the doctor wants the next step.
bool take_step(std::string_view word, CudaJob& job, Result<std::string> (CudaJob::*step)()) {
  const Time began = monotonic_now();
  const auto text = (job.*step)();
  write_all(STDOUT_FILENO, text ? formatted("{} {}{}\n", word, *text, (monotonic_now() - began).count())
                                : formatted("{} {}\n", kCudaFailed, text.error().message));
  char answer = 0;
  return text && read(STDIN_FILENO, &answer, 1) == 1;
}

}  // namespace

int run_cuda_job() {
  CudaJob job;
  const bool has_finished = take_step(kCudaStarted, job, &CudaJob::start) &&
                            take_step(kCudaAllocated, job, &CudaJob::allocate) &&
                            take_step(kCudaFreed, job, &CudaJob::free);
  return has_finished ? 0 : 1;
}

}  // namespace berth
