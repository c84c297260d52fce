#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace berth {

/// Follows the frames in one direction of a WebSocket, to tell messages from the pings that keep a silent
/// connection open. It reads only each frame's header (RFC 6455, section 5.2).
class FrameScanner {
 public:
  /// Whether any of these bytes belong to a message.
  [[nodiscard]] bool carries_message(std::string_view bytes);

 private:
  void take_header_byte(char byte);

  std::string header_;
  std::uint64_t payload_left_ = 0;
  bool is_in_message_ = false;
};

}  // namespace berth
