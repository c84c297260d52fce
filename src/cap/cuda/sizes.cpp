#include "cap/cuda/sizes.hpp"

namespace berth::cap {
namespace {

constexpr unsigned kLayeredOrCubemap = 0x01U | 0x04U;
constexpr unsigned kSparseOrDeferred = 0x40U | 0x80U;
constexpr Bytes kRowAlignment = 512;

Bytes times(Bytes one, Bytes other) {
  Bytes product = 0;
  return __builtin_mul_overflow(one, other, &product) ? kLargestRequest : std::min(product, kLargestRequest);
}

// The numbers are those of CUarray_format.
Bytes element_bytes(unsigned format, unsigned channels) {
  if (format == 0x01 || format == 0x08) return channels;
  if (format == 0x02 || format == 0x09 || format == 0x10) return 2 * channels;
  if (format == 0x03 || format == 0x0a || format == 0x20) return 4 * channels;
  // Block compression takes a byte for each element, or half of one.
  if (format >= 0x91 && format <= 0x9e) return 1;
  // Normalised integers: 1, 2 and 4 channels of 8 bits and then of 16, unsigned and then signed.
  if (format >= 0xc0 && format <= 0xcb) return Bytes{1} << ((format - 0xc0) % 3 + (format - 0xc0) / 3 % 2);
  // The rest are video formats, of which nearly all take 4 bytes or less.
  return 4;
}

}  // namespace

Bytes pitched_bytes(size_t row_bytes, size_t rows) {
  return block_bytes(times(round_up(row_bytes, kRowAlignment), rows));
}

Bytes array_bytes(const ArrayShape3D& shape, unsigned levels) {
  if ((shape.flags & kSparseOrDeferred) != 0) return 0;
  Bytes bytes = 0;
  for (unsigned level = 0; level < std::clamp(levels, 1U, 64U); ++level) {
    const auto halved = [&](size_t extent) { return std::max<Bytes>(extent >> level, 1); };
    const Bytes depth =
        (shape.flags & kLayeredOrCubemap) != 0 ? std::max<Bytes>(shape.depth, 1) : halved(shape.depth);
    const Bytes row = times(halved(shape.width), element_bytes(shape.format, shape.channels));
    bytes += times(round_up(row, kRowAlignment), times(halved(shape.height), depth));
    if (halved(std::max({shape.width, shape.height, shape.depth})) == 1) break;
  }
  return block_bytes(bytes);
}

}  // namespace berth::cap
