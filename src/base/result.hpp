#pragma once

#include <optional>

#include "base/format.hpp"
#include "berth/error.hpp"

namespace berth {

using Failure = tl::unexpected<Error>;

template <typename... Args>
[[nodiscard]] Failure fail(ErrorCode code, fmt::format_string<const Args&...> pattern,
                           const Args&... arguments) {
  return Failure(Error{code, format_arguments(pattern, fmt::make_format_args(arguments...))});
}

[[nodiscard]] inline Failure fail(Error error) { return Failure(std::move(error)); }

[[nodiscard]] std::optional<ErrorCode> parse_error_code(std::string_view name);

[[noreturn]] void broken_invariant(const char* what);

/// For berth's own bugs, never for input. Checked in release builds too: a crash is recovered from, whereas
/// a wrong ledger is not.
inline void ensure(bool holds, const char* what) {
  if (!holds) broken_invariant(what);
}

}  // namespace berth
