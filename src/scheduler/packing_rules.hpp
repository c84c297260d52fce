#pragma once

#include <optional>

#include "scheduler/state.hpp"
#include "scheduler/wait_reason.hpp"

namespace berth {

/// What a paced request waits for, although its GPU memory is free.
struct Crowding {
  /// One of `measuring`, `load`, `cpus` and `ram`.
  WaitReason reason = WaitReason::measuring;
  /// In percent of a card or of a core, or in bytes. For `measuring`, `taken` counts the unsettled jobs.
  std::uint64_t wanted = 0;
  std::uint64_t taken = 0;
  std::uint64_t limit = 0;
};

/// Whether one more job of a lane would pay. docs/internals/packing.md has the rules and their reasons.
class PackingRules {
 public:
  /// The lane must be paced, and have a request in it.
  PackingRules(const SchedulerState& state, const Lane& lane, Time now);

  /// Empty if the device's time, the cores and the host's memory all have room.
  [[nodiscard]] std::optional<Crowding> crowding_on(DeviceSlot device) const;

  /// How busy the device is, in steps that are coarse enough to ignore noise. It is for placing any
  /// request. `more_jobs` are counted as jobs of unknown load.
  [[nodiscard]] static std::uint32_t busyness(const SchedulerState& state, DeviceSlot device,
                                              size_t more_jobs, Time now);

 private:
  struct Card {
    size_t jobs = 0;
    std::uint64_t load_percent = 0;
    /// The jobs of the lane's kind that have yet to settle.
    std::uint64_t unsettled = 0;
    Duration work_left{};
    /// A job of another kind runs there, or a waiter that goes first wants it.
    bool is_wanted_by_others = false;
  };

  void count_lease(const PlacedLease& lease);
  void count_waiter(LeaseId waiter, const DeviceSet& devices);
  [[nodiscard]] std::uint32_t load_or_guess(std::optional<std::uint32_t> load, Uid uid,
                                            const Pace& pace) const;
  [[nodiscard]] std::optional<Crowding> lack_of_ram() const;
  [[nodiscard]] std::optional<Crowding> lack_of_cpus(const Card& card) const;
  [[nodiscard]] std::optional<Crowding> lack_of_figures(const Card& card) const;
  [[nodiscard]] bool finishes_sweep_sooner(const Card& card, std::uint32_t wanted) const;

  const SchedulerState& state_;
  const Lane::Key& key_;
  Time now_;
  Appetite wanted_;
  std::uint64_t rest_of_sweep_;
  std::vector<Card> cards_;
  /// Its group has a paced job running: any, one that uses cores, and one that loads a device which the lane
  /// could use. A job that only waits, perhaps for this very lane, must not hold the lane back.
  bool has_job_ = false;
  bool has_job_on_cores_ = false;
  bool has_job_within_reach_ = false;
  /// The running jobs of the lane's kind.
  std::uint64_t settled_ = 0;
  std::uint64_t unsettled_ = 0;
  /// In percent of a core: what all jobs want, and what those want that are confined as the lane's are.
  std::uint64_t cpu_percent_ = 0;
  std::uint64_t confined_cpu_percent_ = 0;
  Bytes ram_to_come_ = 0;
  /// Some of that is learned, and so is not in the ledger of host memory.
  bool has_learned_ram_ = false;
};

}  // namespace berth
