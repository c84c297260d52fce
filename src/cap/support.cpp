#include "cap/support.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <ctime>

namespace berth::cap {

bool Mutex::try_lock() { return pthread_mutex_trylock(&mutex_) == 0; }

Path path_in(const char* folder, const char* name) {
  Path path{};
  const int length = std::snprintf(path.data(), path.size(), "%s/%s", folder, name);
  return length < static_cast<int>(path.size()) ? path : Path{};
}

Path own_folder() {
  Path folder{};
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&own_folder), &self) == 0) return folder;
  const char* slash = std::strrchr(self.dli_fname, '/');
  if (slash != nullptr)
    std::snprintf(folder.data(), folder.size(), "%.*s", static_cast<int>(slash - self.dli_fname),
                  self.dli_fname);
  return folder;
}

void* open_library(const char* name) {
  const Path path = path_in(own_folder().data(), name);
  // An empty name would open the program itself.
  void* library = path[0] == 0 ? nullptr : dlopen(path.data(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) dlerror();
  return library;
}

void* find_symbol(void* library, const char* name) {
  void* symbol = library == nullptr ? nullptr : dlsym(library, name);
  if (symbol == nullptr) dlerror();
  return symbol;
}

std::int64_t coarse_now_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace berth::cap
