#pragma once

#include <dlfcn.h>

#include "base/result.hpp"

namespace berth {

/// A C library that this machine may lack. It is never unloaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {}

  explicit operator bool() const { return handle_ != nullptr; }

  /// Only for functions that every version has.
  template <typename Function>
  [[nodiscard]] Function* function(const char* name) const {
    void* found = dlsym(handle_, name);
    if (found == nullptr) broken_invariant(name);
    return reinterpret_cast<Function*>(found);
  }

  /// For a library whose headers the build does without. The arguments' types must be those that it declares.
  template <typename Return = void, typename... Args>
  Return call(const char* name, Args... arguments) const {
    return function<Return(Args...)>(name)(arguments...);
  }

 private:
  void* handle_;
};

}  // namespace berth
