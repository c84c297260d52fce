#pragma once

#include "base/result.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// One line of JSON, with its newline.
[[nodiscard]] std::string encode(const ClientMessage& message);
[[nodiscard]] std::string encode(const BrokerMessage& message);

/// Unknown fields are ignored, and absent ones keep their defaults. A field of the wrong type or range is an
/// error.
[[nodiscard]] Result<ClientMessage> decode_client_message(std::string_view line);
[[nodiscard]] Result<BrokerMessage> decode_broker_message(std::string_view line);

}  // namespace berth
