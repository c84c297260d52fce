#pragma once

#include <windows.h>

namespace berth {

/// Never from the current folder or from PATH. Null if there is none.
[[nodiscard]] inline HMODULE load_library(const wchar_t* name) {
  return LoadLibraryExW(name, nullptr, LOAD_LIBRARY_SEARCH_APPLICATION_DIR | LOAD_LIBRARY_SEARCH_SYSTEM32);
}

/// For functions that return zero on success, as NVML's and the kernel's do. -1 if it is missing.
template <typename... Args>
int call(HMODULE library, const char* name, Args... arguments) {
  auto* function = reinterpret_cast<void*>(library == nullptr ? nullptr : GetProcAddress(library, name));
  return function == nullptr ? -1 : reinterpret_cast<int (*)(Args...)>(function)(arguments...);
}

}  // namespace berth
