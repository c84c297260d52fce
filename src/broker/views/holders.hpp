#pragma once

#include "broker/leases/lease_table.hpp"

namespace berth {

struct Core;

enum class HoldersBy : std::uint8_t { charge, use };

/// "train.py (L3, 20G), foreign ollama (pid 41, 2G)". `device` is null inside a lease, where nothing is
/// foreign.
[[nodiscard]] std::string largest_holders(const Core& core, const Ledger& ledger, const Device* device,
                                          HoldersBy measure);

}  // namespace berth
