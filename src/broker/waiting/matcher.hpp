#pragma once

#include "broker/leases/lease_table.hpp"
#include "broker/waiting/ticket.hpp"
#include "config/config.hpp"

namespace berth {

/// Turns what a client asked for into a request that the scheduler can take, by matching it to the devices.
class Matcher {
 public:
  Matcher(const Config& config, DeviceTable& devices, LeaseTable& leases)
      : config_(config), devices_(devices), leases_(leases) {}

  /// Settles the parts of a request that depend on which devices there are.
  void fit_to_devices(Ticket& ticket);
  /// Makes a request for a whole GPU into one for the user's quota. True if it asked for that, and had to be
  /// cut.
  bool cut_to_quota(Ticket& ticket);
  [[nodiscard]] Result<Request> request_for(const Ticket& ticket);
  /// The refusal that it would get for being one that can never be granted. Nothing is queued.
  [[nodiscard]] Result<> check(Acquire request);

  /// For a request that takes leftovers: whether fit_to_devices() would now give it another size.
  [[nodiscard]] bool have_leftovers_changed(const Acquire& asked) const;

 private:
  /// Empty if it can have a whole GPU once the jobs have ended, or if the services leave too little.
  [[nodiscard]] std::optional<Bytes> leftovers_for(const Acquire& asked) const;

  const Config& config_;
  DeviceTable& devices_;
  LeaseTable& leases_;
};

}  // namespace berth
