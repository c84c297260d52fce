#pragma once

#include <map>
#include <unordered_map>

#include "scheduler/request.hpp"
#include "scheduler/use_meter.hpp"

namespace berth {

/// One look at a card's load.
struct LoadReading {
  struct LeaseLoad {
    LeaseId lease = 0;
    std::optional<std::uint32_t> percent;
  };

  std::optional<std::uint32_t> percent;
  std::vector<LeaseLoad> leases;
};

/// One look at the host, and at the processes of its jobs.
struct HostReading {
  std::uint32_t cpus = 0;
  /// The host memory that jobs could still take.
  Bytes spare_ram = 0;
  std::vector<std::pair<LeaseId, HostUse>> leases;
};

/// What each running job, and each kind of job, wants of the cards' time, the cores and the host's memory.
/// It measures and learns. PackingRules decides.
class Appetites {
 public:
  using Leases = std::unordered_map<LeaseId, PlacedLease>;

  /// What a lease counts for just now.
  struct Portion {
    /// It is empty while neither the job nor its kind has shown any.
    std::optional<std::uint32_t> load_percent;
    std::uint32_t cpu_percent = 0;
    /// The host memory that it is expected to take beyond what it has.
    Bytes ram_to_come = 0;
    /// How much of its card's time it still needs, or kForever if that is unknown.
    Duration work_left = kForever;
    bool has_settled = true;
  };
  struct Kind {
    Appetite appetite;
    /// How many of its jobs have ended, as examples or too soon for that.
    std::uint64_t examples = 0;
    std::uint64_t others_ended = 0;
    /// The highest peak that has been seen here, as opposed to the one that its requests brought.
    Bytes seen_ram = 0;
    /// One of its jobs has settled or ended, so a load that is still unknown is no reason for caution.
    bool has_been_tried = false;
    std::optional<Time> unused_since;
  };

  /// With a `settle` of zero nothing is measured, and each job counts for what its request says.
  void set_settle_time(Duration settle) { settle_ = settle; }
  void note_request(const Terms& terms);
  void note_loads(DeviceSlot device, const LoadReading& reading, const Leases& leases, Time now);
  void note_host(const HostReading& reading, const Leases& leases, Time now);
  /// For a lease that another broker measures. Its `ram` is what it has yet to take.
  void set_given(LeaseId lease, const Appetite& appetite) {
    is_in_use_ = true;
    given_[lease] = appetite;
  }
  void note_end(const PlacedLease& lease, Time now);
  void forget(LeaseId lease);
  /// Forgets a kind once no lease, and none of `waiting`, has had it for a while.
  void forget_unused_kinds(const Leases& leases, const std::vector<const Terms*>& waiting, Time now);

  /// False as long as no job has said or shown anything, so that the rules have nothing to go by.
  [[nodiscard]] bool is_in_use() const { return is_in_use_; }
  [[nodiscard]] Portion portion_of(const PlacedLease& lease, Time now) const;
  /// What a job that has yet to start is expected to want.
  [[nodiscard]] Appetite expected_of(Uid uid, const Pace& pace) const;
  /// What this lease has to teach later jobs of its kind. It is empty if it was too short for that.
  [[nodiscard]] std::optional<Appetite> lesson_of(const PlacedLease& lease, Time now) const;
  /// Null if the kind is not learned.
  [[nodiscard]] const Kind* kind_of(Uid uid, const Pace& pace) const;
  [[nodiscard]] const UseMeter* meter_of(LeaseId lease) const;
  /// The load on the card that belongs to no lease.
  [[nodiscard]] std::uint32_t foreign_load(DeviceSlot device, Time now) const;
  /// How busy the card has lately been, or is now if that is more. It is empty if that is not known.
  [[nodiscard]] std::optional<std::uint32_t> recent_load(DeviceSlot device, Time now) const;
  /// Zero if the host has not been read.
  [[nodiscard]] std::uint32_t host_cpus() const { return host_cpus_; }
  /// It is empty if there is no recent reading.
  [[nodiscard]] std::optional<Bytes> spare_ram(Time now) const;

 private:
  struct CardLoad {
    UseMeter::Mean foreign;
    UseMeter::Mean whole;
    std::uint32_t latest = 0;
    Time seen = kLongAgo;
  };

  UseMeter& meter_for(const PlacedLease& lease);
  Kind* kind_for(const PlacedLease& lease);

  Duration settle_{};
  bool is_in_use_ = false;
  std::unordered_map<LeaseId, UseMeter> meters_;
  std::unordered_map<LeaseId, Appetite> given_;
  /// One user's jobs say nothing about another's.
  std::map<std::pair<Uid, JobKind>, Kind> kinds_;
  std::map<DeviceSlot, CardLoad> card_loads_;
  std::uint32_t host_cpus_ = 0;
  Bytes spare_ram_ = 0;
  Time host_seen_ = kLongAgo;
};

}  // namespace berth
