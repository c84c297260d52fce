#include "programs/doctor/cap_job.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "os/file.hpp"
#include "programs/doctor/cuda_library.hpp"

namespace berth {
namespace {

constexpr auto kRuntimes = std::to_array({"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0",
                                          "libcudart.so", "/usr/local/cuda/lib64/libcudart.so"});

// `made` receives the block, if there is one.
int allocate_block(const CudaLibrary& cuda, std::string_view way, std::uint64_t& made) {
  // Pinned memory, which cannot be exported, on device 0.
  const std::array<int, 8> properties{1, 0, 1, 0};
  if (way == "runtime") return cuda.code_of("cudaMalloc", &made, size_t{kCapJobBlock});
  if (way == "mapped")
    return cuda.code_of("cuMemCreate", &made, size_t{kCapJobBlock}, properties.data(), std::uint64_t{0});
  if (way == "pooled")
    return cuda.code_of("cuMemAllocAsync", &made, size_t{kCapJobBlock}, static_cast<void*>(nullptr));
  return cuda.code_of("cuMemAlloc_v2", &made, size_t{kCapJobBlock});
}

// What else has to hold once the job has been refused.
Result<> check_after_refusal(const CudaLibrary& cuda, std::string_view way, std::uint64_t block) {
  const bool is_runtime = way == "runtime";
  size_t free = 0;
  size_t total = 0;
  if (auto asked = cuda.call(is_runtime ? "cudaMemGetInfo" : "cuMemGetInfo_v2", &free, &total); !asked)
    return asked;
  if (total > kCapJobLease)
    return fail(ErrorCode::no_device, "it was shown a GPU of {}", format_bytes(total));
  const auto freed = cuda.call(is_runtime        ? "cudaFree"
                               : way == "mapped" ? "cuMemRelease"
                                                 : "cuMemFree_v2",
                               block);
  return freed.and_then(
      [&] { return cuda.explain("an allocation after a free", allocate_block(cuda, way, block)); });
}

int say_and_exit_with(int status, const std::string& line) {
  write_all(STDOUT_FILENO, line + '\n');
  return status;
}

}  // namespace

int run_cap_job(std::string_view way) {
  constexpr int kNotSupported = 801;
  constexpr int kDriverTooOld = 35;
  CudaLibrary cuda;
  if (way == "runtime") {
    if (std::ranges::none_of(kRuntimes, [&](const char* name) { return cuda.open(name).has_value(); }))
      return say_and_exit_with(kCapJobCannotTry, "no libcudart is installed");
  } else if (auto started = cuda.open("libcuda.so.1").and_then([&] { return cuda.start(); }); !started) {
    return say_and_exit_with(1, started.error().message);
  }
  size_t blocks = 0;
  int code = 0;
  std::uint64_t last = 0;
  for (std::uint64_t made = 0; blocks < kCapJobBlocks && (code = allocate_block(cuda, way, made)) == 0;
       ++blocks)
    last = made;
  if (code == CudaLibrary::kOutOfMemory && blocks > 0) {
    if (auto checked = check_after_refusal(cuda, way, last); !checked)
      return say_and_exit_with(1, checked.error().message);
  }
  if (code == 0 || code == CudaLibrary::kOutOfMemory) return say_and_exit_with(0, std::to_string(blocks));
  if (code == kNotSupported || code == kDriverTooOld)
    return say_and_exit_with(kCapJobCannotTry, "this driver does not support it");
  return say_and_exit_with(1, cuda.explain("the allocation", code).error().message);
}

}  // namespace berth
