#pragma once

#include "broker/leases/lease_table.hpp"

namespace berth {

/// Keeps a restarted broker from admitting anything until those who held or waited under the last one are
/// back: every marked process that the store does not explain, or, if the store was damaged, whoever comes
/// within the grace period.
class Recovery {
 public:
  Recovery(LeaseTable& leases, std::string_view socket, bool store_was_damaged, Time now);

  void note_return(Token token) { awaited_.erase(token); }
  /// True from some time on.
  [[nodiscard]] bool is_over(Time now);
  [[nodiscard]] Time next_deadline() const { return next_check_; }

  /// Only a process that is older than this broker can have had a lease or a place from another.
  [[nodiscard]] bool predates_broker(ProcessId process) const {
    return process.pid != 0 && process.start <= own_start_;
  }

 private:
  std::map<Token, ProcessId> awaited_;
  bool waits_in_full_;
  Time ends_;
  /// kNever once it is over.
  Time next_check_;
  std::uint64_t own_start_ = 0;
};

/// A warning if other users' own brokers run on this host, since none of them sees the others' leases.
[[nodiscard]] std::optional<std::string> warn_of_other_brokers(std::string_view own_socket);

}  // namespace berth
