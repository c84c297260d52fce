#include "api/c/boundary.hpp"

#include "base/result.hpp"

namespace berth::c_api {
namespace {

static_assert(BERTH_BUSY == static_cast<int>(ErrorCode::busy) &&
              BERTH_WOULD_DEADLOCK == static_cast<int>(ErrorCode::would_deadlock) &&
              BERTH_STAGE_PLACEMENT == static_cast<int>(Stage::placement));

thread_local Error last_error;

}  // namespace

berth_code report(Error error) noexcept {
  last_error = std::move(error);
  return static_cast<berth_code>(last_error.code);
}

berth_code report_exception() noexcept {
  try {
    try {
      throw;
    } catch (const std::exception& exception) {
      return report({ErrorCode::system, formatted("an exception ended the call: {}", exception.what())});
    } catch (...) {
      return report({ErrorCode::system, "a callback threw an exception; catch it inside the callback"});
    }
  } catch (...) {
    // Short enough to need no allocation.
    return report({ErrorCode::system, "out of memory"});
  }
}

berth_code check_present(const char* function, std::initializer_list<Argument> needed) {
  for (const Argument& argument : needed) {
    if (argument.pointer != nullptr) continue;
    return report(
        {ErrorCode::invalid, formatted("{}: `{}` is NULL; give it a value", function, argument.name)});
  }
  return BERTH_OK;
}

}  // namespace berth::c_api

using berth::c_api::last_error;

const char* berth_code_name(berth_code code) {
  // The names are literals, so they end with a zero.
  return code == BERTH_OK ? "ok" : to_string(static_cast<berth::ErrorCode>(code)).data();
}

int berth_code_is_temporary(berth_code code) {
  return code > BERTH_OK && is_temporary(static_cast<berth::ErrorCode>(code)) ? 1 : 0;
}

const char* berth_error_message() { return last_error.message.c_str(); }

int berth_error_stage() { return static_cast<int>(last_error.stage); }

int64_t berth_error_retry_after_ns() { return std::chrono::nanoseconds(last_error.retry_after).count(); }
