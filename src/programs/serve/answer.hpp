#pragma once

#include <string>
#include <vector>

#include "base/units.hpp"

namespace berth {

/// When a client should try again, if nothing better is known.
constexpr Duration kUsualRetryAfter = std::chrono::seconds(2);

/// A response that berth gives itself, in a server's place.
struct Answer {
  unsigned status = 200;
  std::string json;
  /// Further lines of its head, each with its line break.
  std::string headers;
  bool ends_connection = false;

  /// An error in the form that OpenAI's clients show.
  [[nodiscard]] static Answer error(unsigned status, std::string_view code, std::string_view message);
  /// The same with 503 and Retry-After.
  [[nodiscard]] static Answer unavailable(std::string_view code, std::string_view message,
                                          Duration retry_after = kUsualRetryAfter);
  [[nodiscard]] static Answer healthy();
  [[nodiscard]] static Answer about_model(const std::string& name);
  [[nodiscard]] static Answer list_of_models(const std::vector<std::string>& names);

  /// As it is sent.
  [[nodiscard]] std::string text(bool answers_head, bool keeps_alive) const;
};

}  // namespace berth
