#pragma once

#include "programs/serve/answer.hpp"
#include "programs/serve/http_parser.hpp"
#include "programs/serve/settings.hpp"

namespace berth {

/// Only work wakes a server and keeps it awake. The other two are *passive*: they are passed on while the
/// server runs, and otherwise answered by berth.
enum class Purpose : std::uint8_t {
  work,
  health_check,
  /// What the server's own page sends by itself, and what `passive_paths` names.
  background,
};

[[nodiscard]] bool is_health_check(const HttpHead& request);
/// For a request to the server's own address.
[[nodiscard]] Purpose purpose_of(const HttpHead& request, const ServerSettings& server);

/// The answer, if the request may go no further. Otherwise berth's token is taken out of the request.
[[nodiscard]] std::optional<Answer> check_access(HttpHead& request, const ServeSettings& settings);

}  // namespace berth
