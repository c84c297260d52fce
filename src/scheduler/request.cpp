#include "scheduler/request.hpp"

#include "base/text.hpp"

namespace berth {

std::string format_lease_id(LeaseId id) { return 'L' + std::to_string(id); }

Result<LeaseId> parse_lease_id(std::string_view text) {
  if (text.starts_with('L') || text.starts_with('l')) {
    if (const auto id = to_integer<LeaseId>(text.substr(1)); id && *id != 0) return *id;
  }
  return fail(ErrorCode::invalid, "{} is not a lease id: those look like L42; `berth status` lists them",
              quote(text));
}

}  // namespace berth
