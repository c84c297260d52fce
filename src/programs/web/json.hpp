#pragma once

#include "base/result.hpp"

namespace berth {

/// The object that `refused` is in the protocol.
[[nodiscard]] std::string refusal_json(const Error& error);

}  // namespace berth
