#include "programs/berth/booking.hpp"

#include "client/broker_session.hpp"
#include "os/clock.hpp"
#include "os/local_time.hpp"
#include "programs/berth/request_options.hpp"
#include "programs/berth/wait_line.hpp"
#include "ui/console.hpp"

namespace berth {

Result<std::int64_t> parse_start_time(std::string_view text) {
  return parse_future_time(text, wall_now_ms());
}

BookingOptions::BookingOptions(Options& options) {
  options.option("at", "TIME", "book it from then: +2h, 22:00, 'tomorrow 14:00' (default: now)", starts_ms_,
                 parse_start_time);
  options.option("for", "DURATION", "how long the booking lasts", length_, parse_lifetime);
}

Result<int> BookingOptions::book(Book order, bool is_quiet) const {
  if (length_.value_or(kForever) == kForever)
    return fail(ErrorCode::invalid, "a booking needs an end; add its length, like --for 2h");
  order.starts_ms = starts_ms_.value_or(0);
  order.length = *length_;
  order.request.token = new_token(client_paths().socket);
  const auto booked = ask_broker<Booked>(order);
  if (!booked) return fail(booked.error());
  const BookingRecord& booking = booked->booking;
  const std::string id = format_lease_id(booking.id);
  if (!is_quiet) {
    const std::string devices = device_labels({.devices = booking.devices});
    say(formatted("{} {} from {} to {}; `berth release {}` cancels it", id,
                  booking.is_maintenance
                      ? "drains " + devices
                      : formatted("books {} on {}", format_bytes(booking.devices.at(0).bytes), devices),
                  local_time_with_zone(booking.starts_ms), local_time_with_zone(booking.ends_ms), id));
  }
  for (const std::string& notice : booked->notices) say("warning: " + notice);
  return print(id + '\n').map([] { return 0; });
}

}  // namespace berth
