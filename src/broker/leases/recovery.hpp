#pragma once

#include "broker/leases/lease_table.hpp"

namespace berth {

/// Keeps a restarted broker from granting memory that a job of the last one may be using. It admits nothing
/// until every marked process that the store does not explain has come back, or the grace period is over.
class Recovery {
 public:
  Recovery(LeaseTable& leases, std::string socket, const LeaseStore::Contents& stored, Time now);

  void note_return(Token token) { awaited_.erase(token); }
  /// True from some time on.
  [[nodiscard]] bool is_over(Time now);
  [[nodiscard]] Time next_deadline() const { return next_check_; }

  /// Only a process that is older than this broker can have had a lease or a place from another.
  [[nodiscard]] bool predates_broker(ProcessId process) const {
    return process.pid != 0 && process.start <= own_start_;
  }

  /// A holder is believed about its own lease only if the store that had it was lost. It must come back at
  /// once, unless
  /// it carries that lease's mark, or was kept from coming by the last broker, which still lived.
  [[nodiscard]] bool believes(pid_t holder, Token token, Time now) const;

  [[nodiscard]] bool may_have_unknown_jobs() const { return store_was_lost_ && !awaited_.empty(); }
  /// For each living job that has not come back, it makes a lease that keeps other jobs off every device.
  /// That lease ends when the job has been measured, has ended or is released. Call it once recovery is over.
  void hold_devices_for_unknown_jobs(const DeviceTable& devices, Time now);

 private:
  void make_leases_for_awaited(const DeviceTable& devices, Time now);

  LeaseTable& leases_;
  std::string socket_;
  bool store_was_lost_;
  bool has_predecessor_;
  bool is_noted_in_store_ = false;
  std::multimap<Token, ProcessId> awaited_;
  bool waits_in_full_;
  Time ends_;
  /// kNever once it is over.
  Time next_check_;
  std::uint64_t own_start_ = 0;
};

/// A warning if other users' own brokers run on this host, since none of them sees the others' leases.
[[nodiscard]] std::optional<std::string> warn_of_other_brokers(std::string_view own_socket);

}  // namespace berth
