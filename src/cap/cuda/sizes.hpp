#pragma once

// What the driver is expected to take for an allocation. Errors in these show in NVML's figure for the
// process, and are charged with its contexts.

#include "cap/cuda/types.hpp"
#include "cap/ledger_layout.hpp"

namespace berth::cap {

/// A larger request is counted as this, so that no sum can overflow.
constexpr Bytes kLargestRequest = Bytes{1} << 50U;

constexpr Bytes round_up(Bytes bytes, Bytes step) {
  return (std::min(bytes, kLargestRequest) + step - 1) / step * step;
}

/// Blocks of up to 1M share the driver's 2M pages, and larger ones have pages of their own.
constexpr Bytes block_bytes(Bytes wanted) {
  return round_up(wanted, wanted > (Bytes{1} << 20U) ? Bytes{2} << 20U : 512);
}

[[nodiscard]] Bytes pitched_bytes(size_t row_bytes, size_t rows);
/// Zero for an array whose memory is mapped into it later.
[[nodiscard]] Bytes array_bytes(const ArrayShape3D& shape, unsigned levels);

}  // namespace berth::cap
