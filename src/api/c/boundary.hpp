#pragma once

#include <exception>
#include <initializer_list>

#include "berth/berth.h"
#include "berth/error.hpp"

namespace berth::c_api {

/// Makes it this thread's last failure.
berth_code report(Error error) noexcept;
/// The same, for the exception that is being handled.
berth_code report_exception() noexcept;

struct Argument {
  const char* name;
  const void* pointer;
};
[[nodiscard]] berth_code check_present(const char* function, std::initializer_list<Argument> needed);

/// Runs the body of a C function, if none of the pointers that it needs is null. The body returns a Result<>,
/// or nothing.
template <typename Body>
berth_code guarded(const char* function, std::initializer_list<Argument> needed, const Body& body) {
  try {
    if (const berth_code code = check_present(function, needed)) return code;
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
    } else if (Result<> result = body(); !result) {
      return report(std::move(result.error()));
    }
    return BERTH_OK;
  } catch (...) {
    // Not an exception but pthread_exit() or pthread_cancel(); glibc aborts if that is stopped.
    if (!std::current_exception()) throw;
    return report_exception();
  }
}

/// So that a failure leaves the caller nothing to free.
template <typename T>
void clear(T** output) noexcept {
  if (output != nullptr) *output = nullptr;
}

}  // namespace berth::c_api
