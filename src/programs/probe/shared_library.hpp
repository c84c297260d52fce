#pragma once

#include <dlfcn.h>

#include "base/result.hpp"

namespace berth {

/// A C library that this machine may lack, and whose headers the build does not need. Never unloaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {}

  explicit operator bool() const { return handle_ != nullptr; }

  /// Only for functions that every version has. The arguments' types must be those that it declares.
  template <typename Return = void, typename... Args>
  Return call(const char* name, Args... arguments) const {
    void* function = dlsym(handle_, name);
    if (function == nullptr) broken_invariant(name);
    return reinterpret_cast<Return (*)(Args...)>(function)(arguments...);
  }

 private:
  void* handle_;
};

}  // namespace berth
