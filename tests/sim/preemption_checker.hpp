#pragma once

#include "checker.hpp"

namespace berth::sim {

/// Judges preemptions and bookings from the world alone.
class PreemptionChecker {
 public:
  /// `steady`: nothing but reserved memory is in anyone's way, so the need for a preemption can be judged
  /// too.
  PreemptionChecker(const World& world, bool steady) : world_(world), steady_(steady) {}

  /// Before the world has the job.
  void check_grant(const PlacedLease& lease) const;
  /// After each round of decisions, and before the world knows of these preemptions.
  void check_preemptions(const std::vector<MakingWay>& preemptions,
                         const std::map<LeaseId, PlacedLease>& claims, bool has_protections);
  void check_bookings_are_clear() const;

 private:
  [[nodiscard]] Bytes capacity(DeviceSlot device) const;
  /// Whether it would fit there beside the claims, and the jobs that are neither leaving nor among `gone`.
  [[nodiscard]] bool has_room(const Request& request, DeviceSlot device, const std::set<LeaseId>& gone,
                              const std::map<LeaseId, PlacedLease>& claims) const;
  void check_need(const Request& waiter, const std::set<LeaseId>& victims,
                  const std::map<LeaseId, PlacedLease>& claims, bool has_protections) const;

  const World& world_;
  bool steady_;
  /// When jobs were preempted for each ordinary request that still waits.
  std::map<LeaseId, Time> promised_;
};

}  // namespace berth::sim
