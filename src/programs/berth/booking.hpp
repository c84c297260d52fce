#pragma once

#include "protocol/messages.hpp"
#include "ui/options.hpp"

namespace berth {

/// Since 1970.
[[nodiscard]] Result<std::int64_t> parse_start_time(std::string_view text);

/// The options --at and --for, which `berth reserve` and `berth device drain` share.
class BookingOptions {
 public:
  explicit BookingOptions(Options& options);

  [[nodiscard]] bool are_given() const { return starts_ms_ || length_; }
  /// Makes the booking, prints its id, and says what it is and what may delay it.
  [[nodiscard]] Result<int> book(Book order, bool is_quiet) const;

 private:
  std::optional<std::int64_t> starts_ms_;
  std::optional<Duration> length_;
};

}  // namespace berth
