#pragma once

#include "broker/guards/gatekeeper.hpp"
#include "broker/guards/pressure_watch.hpp"
#include "broker/waiting/bookings.hpp"

namespace berth {

/// Puts the broker's state into words and figures: for `status`, and for those who wait.
class Reporter {
 public:
  Reporter(const DeviceTable& devices, LeaseTable& leases, const WaitingRoom& room,
           const PressureWatch& pressure, const Gatekeeper& gate, const Bookings& bookings)
      : devices_(devices),
        leases_(leases),
        room_(room),
        pressure_(pressure),
        gate_(gate),
        bookings_(bookings) {}

  [[nodiscard]] Status status(Time now, size_t max_waiting);
  [[nodiscard]] Waiting waiting(const Ticket& ticket, Time now);

  void note_backlog(const Client& runner, const Backlog& backlog) {
    backlogs_[runner.id] = {runner.peer.uid, backlog};
  }
  void on_client_closed(ClientId client) { backlogs_.erase(client); }

 private:
  [[nodiscard]] std::string booked(const Ledger& ledger, const Acquire& asked, LeaseId booking,
                                   Time now) const;
  [[nodiscard]] std::string making_way(LeaseId parent, LeaseId waiter) const;
  [[nodiscard]] std::vector<UserBacklog> backlog_by_user() const;
  /// Counts the jobs that runners have yet to show to the broker.
  void add_backlogs(const Ticket& ticket, Waiting& waiting) const;
  /// Who holds a device, by the lease that is being divided and the slot.
  using HolderTexts = std::map<std::pair<LeaseId, DeviceSlot>, std::string>;

  [[nodiscard]] Waiting explain(const Ticket& ticket, Time now, HolderTexts& texts);

  [[nodiscard]] std::string kept_for(const Ledger& ledger, LeaseId request) const;
  [[nodiscard]] std::string holders_of(LeaseId parent, DeviceSlot slot, HolderTexts& texts);
  [[nodiscard]] std::string unreachable(DeviceSlot slot) const;

  [[nodiscard]] std::vector<LeaseId> order_of_service(size_t limit);
  [[nodiscard]] DeviceStatus device_status(DeviceSlot slot) const;

  const DeviceTable& devices_;
  LeaseTable& leases_;
  const WaitingRoom& room_;
  const PressureWatch& pressure_;
  const Gatekeeper& gate_;
  const Bookings& bookings_;
  std::unordered_map<LeaseId, std::uint32_t> places_;
  std::map<ClientId, std::pair<Uid, Backlog>> backlogs_;
  /// The place of each runner's last request.
  std::map<ClientId, std::uint32_t> last_places_;
  Time places_made_ = kLongAgo;
  /// It is made together with the places.
  std::map<LeaseId, Time> starts_;
};

}  // namespace berth
