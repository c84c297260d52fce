#include "scheduler/request.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace berth {

GroupKey key_of_group(std::string_view name) {
  const std::uint64_t hash = StableHash().add(name).value();
  return name.empty() ? 0 : std::max(static_cast<GroupKey>(hash ^ (hash >> 32U)), GroupKey{1});
}

std::string format_lease_id(LeaseId id) {
  return is_elsewhere(id) ? 'E' + std::to_string(id - kElsewhere) : 'L' + std::to_string(id);
}

Result<LeaseId> parse_lease_id(std::string_view text) {
  const std::string letter = lowercase(text.substr(0, 1));
  const auto number = letter == "l" || letter == "e" ? to_integer<LeaseId>(text.substr(1)) : std::nullopt;
  if (number && *number != 0 && *number < kElsewhere) return *number + (letter == "e" ? kElsewhere : 0);
  return fail(ErrorCode::invalid, "{} is not a lease id: those look like L42; `berth status` lists them",
              quote(text));
}

}  // namespace berth
