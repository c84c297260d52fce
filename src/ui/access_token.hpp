#pragma once

#include "base/result.hpp"

namespace berth {

// What the dashboard and `berth serve` share in deciding who may use them.

/// A command that makes a token in the file `token`.
constexpr std::string_view kMakeTokenCommand = "(umask 077; openssl rand -hex 16 > token)";

[[nodiscard]] Result<std::string> read_access_token(std::string_view path);
/// A token must be hard to guess, and must pass unchanged through a URL, a cookie and a header.
[[nodiscard]] Result<> check_access_token(std::string_view token);
/// Compares in a time that does not tell how much of `offered` was right.
[[nodiscard]] bool is_secret(std::string_view offered, std::string_view secret);
/// What follows `scheme`, which is in lower case, in an Authorization header. Empty for another scheme.
[[nodiscard]] std::optional<std::string_view> credentials_in(std::string_view header,
                                                             std::string_view scheme);
/// A further name to answer to, in lower case.
[[nodiscard]] Result<std::string> parse_host_name(std::string_view name);

}  // namespace berth
