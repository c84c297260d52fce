#include "broker/leases/recovery.hpp"

#include <unistd.h>

#include "base/text.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// Keepers try to reconnect at least once a second.
constexpr Duration kGracePeriod = 3s;
constexpr Duration kCheckInterval = 20ms;

}  // namespace

Recovery::Recovery(LeaseTable& leases, std::string_view socket, bool store_was_damaged, Time now)
    : waits_in_full_(store_was_damaged), ends_(now + kGracePeriod), next_check_(now) {
  if (const auto self = read_process(getpid())) own_start_ = self->id.start;
  const Census census;
  for (const auto& [token, process] : census.marked()) {
    const auto uid = is_token_for(token, socket) ? owner_of(process.pid) : std::nullopt;
    if (uid && leases.find_by_token(*uid, token) == nullptr) awaited_.emplace(token, process);
  }
}

bool Recovery::is_over(Time now) {
  if (next_check_ == kNever) return true;
  if (now >= next_check_) {
    next_check_ = now + kCheckInterval;
    std::erase_if(awaited_, [](const auto& entry) { return !living(entry.second); });
  }
  if (now >= ends_ || (awaited_.empty() && !waits_in_full_)) next_check_ = kNever;
  return next_check_ == kNever;
}

std::optional<std::string> warn_of_other_brokers(std::string_view own_socket) {
  constexpr std::string_view kPrefix = " /tmp/berth-";
  constexpr std::string_view kSuffix = "/broker.sock";
  const std::string sockets = read_file("/proc/net/unix", 16U << 20U).value_or("");
  std::set<std::string> uids;
  for (const std::string_view line : split(sockets, '\n')) {
    const size_t at = line.find(kPrefix);
    if (at == std::string_view::npos || !line.ends_with(kSuffix) || line.substr(at + 1) == own_socket)
      continue;
    const std::string_view uid =
        line.substr(at + kPrefix.size(), line.size() - at - kPrefix.size() - kSuffix.size());
    if (to_integer<Uid>(uid)) uids.emplace(uid);
  }
  if (uids.empty()) return std::nullopt;
  return formatted(
      "another broker (uid {}) serves these GPUs, and neither sees the other's leases until their memory is "
      "in use; "
      "ask an administrator to run one for the host (berthd --system)",
      join({uids.begin(), uids.end()}, ", "));
}

}  // namespace berth
