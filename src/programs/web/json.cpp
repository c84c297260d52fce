#include "programs/web/json.hpp"

#include "base/text.hpp"
#include "protocol/fields.hpp"

namespace berth {

std::string refusal_json(const Error& error) {
  return formatted(R"({{"code":"{}","message":{},"stage":"{}","retry_after_ms":{}}})", to_string(error.code),
                   quoted_text(error.message), wire::kStageNames.at(static_cast<size_t>(error.stage)),
                   error.retry_after.count());
}

}  // namespace berth
