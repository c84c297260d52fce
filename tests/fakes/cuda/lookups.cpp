// cuGetProcAddress. For a function that the fake does not have, it gives one that does nothing.
#include <dlfcn.h>

#include "model.hpp"

namespace fake::cuda {
namespace {

// The version of CUDA in which each new form of a function came, from cudaTypedefs.h. The last is made up: it
// stands for a form that is newer than the cap.
const std::map<std::string, int>& later_forms() {
  static const std::map<std::string, int> forms{{"cuGetProcAddress_v2", 12000},
                                                {"cuCtxCreate_v3", 11040},
                                                {"cuCtxCreate_v4", 12050},
                                                {"cuCtxDestroy_v2", 4000},
                                                {"cuCtxPushCurrent_v2", 4000},
                                                {"cuCtxPopCurrent_v2", 4000},
                                                {"cuCtxSynchronize_v2", 13000},
                                                {"cuDevicePrimaryCtxRelease_v2", 11000},
                                                {"cuDevicePrimaryCtxReset_v2", 11000},
                                                {"cuDeviceGetUuid_v2", 11040},
                                                {"cuGraphAddNode_v2", 12030},
                                                {"cuStreamBeginCapture_v2", 10010},
                                                {"cuMemAlloc_v3", 99000}};
  return forms;
}

int does_nothing() { return 0; }

void* own_symbol(const std::string& name) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&does_nothing), &self);
  void* symbol = dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name.c_str());
  dlerror();
  return symbol;
}

int look_up(const char* name, void** function, int version, std::uint64_t flags) {
  constexpr int kNotFound = 500;
  constexpr int kSecondForms = 3020;
  if (std::ifstream(path_of("lookups")))
    std::ofstream(path_of("lookups"), std::ios::app) << name << ' ' << version << ' ' << flags << '\n';
  for (const std::string form : {"_v4", "_v3", "_v2", ""}) {
    const std::string symbol = name + form;
    const auto later = later_forms().find(symbol);
    if (!form.empty() && version < (later == later_forms().end() ? kSecondForms : later->second)) continue;
    *function = flags == 2 && own_symbol(symbol + "_ptsz") != nullptr ? own_symbol(symbol + "_ptsz")
                                                                      : own_symbol(symbol);
    if (*function != nullptr) return 0;
  }
  if (std::string_view(name).starts_with("cu")) *function = reinterpret_cast<void*>(&does_nothing);
  return *function == nullptr ? kNotFound : 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names

FAKE_CUDA cuGetProcAddress(const char* name, void** function, int version, std::uint64_t flags) {
  return look_up(name, function, version, flags);
}

#ifndef FAKE_NVML_OLD
FAKE_CUDA cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t flags,
                              int* status) {
  const int error = look_up(name, function, version, flags);
  if (status != nullptr) *status = error == 0 ? 0 : 1;
  return error;
}
#endif

FAKE_CUDA cuMemAlloc_v3() { return 0; }

// The runtime needs private tables from the driver, so it gets no further than its look-ups.
FAKE_CUDA cuGetExportTable(const void** table, const void* /*id*/) {
  *table = nullptr;
  return 801;
}

// NOLINTEND(readability-identifier-naming)

}  // namespace fake::cuda
