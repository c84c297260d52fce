#include "programs/serve/frame_scanner.hpp"

#include <algorithm>

namespace berth {

void FrameScanner::take_header_byte(char byte) {
  constexpr unsigned kControlBit = 0x08;
  constexpr unsigned kMaskBit = 0x80;
  header_ += byte;
  const auto at = [&](size_t index) -> unsigned { return static_cast<unsigned char>(header_[index]); };
  is_in_message_ = (at(0) & kControlBit) == 0;
  if (header_.size() < 2) return;
  const unsigned short_length = at(1) & ~kMaskBit;
  const size_t length_bytes = short_length == 127 ? 8 : short_length == 126 ? 2 : 0;
  const size_t mask_bytes = (at(1) & kMaskBit) != 0 ? 4 : 0;
  if (header_.size() < 2 + length_bytes + mask_bytes) return;
  payload_left_ = length_bytes == 0 ? short_length : 0;
  for (size_t index = 0; index < length_bytes; ++index) payload_left_ = payload_left_ << 8U | at(2 + index);
  header_.clear();
}

bool FrameScanner::carries_message(std::string_view bytes) {
  bool has_message = false;
  while (!bytes.empty()) {
    const size_t skipped = std::min<std::uint64_t>(payload_left_, bytes.size());
    payload_left_ -= skipped;
    if (skipped == 0) take_header_byte(bytes[0]);
    bytes.remove_prefix(std::max<size_t>(skipped, 1));
    has_message = has_message || is_in_message_;
  }
  return has_message;
}

}  // namespace berth
