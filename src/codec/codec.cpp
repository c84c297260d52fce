#include "codec/codec.hpp"

#include <algorithm>

namespace berth {

using std::chrono::milliseconds;

void write_value(Sink& sink, Duration duration) {
  if (sink.format == Format::message_pack) return sink.integer(duration.count());
  if (duration == kForever) return sink.null();
  write_value(sink, std::chrono::ceil<milliseconds>(std::max(duration, {})));
}

bool read_value(const Source& source, Duration& duration) {
  duration = kForever;
  if (source.is_null()) return true;
  std::int64_t count = 0;
  if (!read_value(source, count) || count < 0) return false;
  if (source.format() == Format::json && count > kMaxDuration / milliseconds(1)) return false;
  duration = source.format() == Format::json ? milliseconds(count) : Duration(count);
  return true;
}

void write_value(Sink& sink, milliseconds duration) { sink.integer(duration.count()); }

bool read_value(const Source& source, milliseconds& duration) {
  std::uint32_t count = 0;
  const bool is_count = read_value(source, count);
  duration = milliseconds(count);
  return is_count;
}

void write_value(Sink& sink, Time time) { sink.integer(time.time_since_epoch().count()); }

bool read_value(const Source& source, Time& time) {
  Duration::rep nanoseconds = 0;
  if (!read_value(source, nanoseconds)) return false;
  time = Time(Duration(nanoseconds));
  return time >= kLongAgo && Duration(nanoseconds) <= 10 * kMaxDuration;
}

}  // namespace berth
