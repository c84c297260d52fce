#pragma once

#include <map>
#include <memory>

#include "berth/pressure.hpp"
#include "broker/host.hpp"
#include "protocol/messages.hpp"
#include "scheduler/scheduler.hpp"

namespace berth {

[[nodiscard]] inline std::optional<std::uint64_t> job_number(const HolderTraits& extras) {
  return extras.job == 0 ? std::nullopt : std::optional(extras.job);
}

[[nodiscard]] inline std::optional<std::uint32_t> queue_id(const HolderTraits& extras) {
  return extras.queue == 0 ? std::nullopt : std::optional(extras.queue);
}

/// How long a server counts as busy after it was last seen to work or to load.
constexpr Duration kQuietBeforeUnloading = std::chrono::seconds(2);

/// A lease, and all that the broker knows of whoever holds it.
struct Holding {
  struct Use {
    DeviceSlot device = 0;
    Bytes reserved = 0;
    Bytes observed = 0;
    bool known = true;
    /// As of the last look at the device's load. It is empty if that did not tell.
    std::optional<std::uint32_t> load_percent;
    /// What its job has been allowed to hold, if that is more than is reserved.
    Bytes grown = 0;
    /// Its guard has let it have memory that was not free for it, because no answer came.
    bool grew_unasked = false;
  };

  /// What is known of its processes.
  struct Processes {
    /// Those that were seen in readings, or found when its connection was lost.
    std::vector<ProcessId> members;
    /// While it has no connection: one living member. When that ends, the others are looked for.
    ProcessId sentinel;
    /// When its holder last had no connection.
    Time detached = kLongAgo;
    /// It comes from the store, and no process of its has been seen since.
    bool is_unconfirmed = false;
    /// Those that have newly been seen on a GPU. Its keeper is to check that they are capped.
    std::vector<ProcessId> to_check_for_cap;
  };
  /// These change with every reading, so the record's findings take them over only now and then.
  struct Measured {
    std::optional<Bytes> peak;
    /// When `peak` was last brought up to date.
    Time at = kLongAgo;
    std::optional<Bytes> ram_peak;
    std::optional<double> mean_cpus;
    std::optional<std::uint32_t> mean_load_percent;
    bool has_overrun = false;
    UseOverTime use_over_time;
    /// When its processes were last seen to keep a device busy.
    Time last_busy = kLongAgo;
    /// For a server: it is not asked to unload before this, since it may be working or loading.
    Time busy_until = kLongAgo;
  };
  /// What its holder has been told, so that it is not told again and again.
  struct Told {
    bool of_overrun = false;
    bool of_ram_overrun = false;
    bool of_regrowth = false;
    Time of_refusal = kLongAgo;
    std::vector<pid_t> of_outsiders;
  };
  /// Who last used memory that it had reserved, and when that was seen.
  struct Theft {
    std::string by;
    bool is_by_job = false;
    Time seen = kLongAgo;
    /// What each foreign process held of each device when the lease was granted.
    std::map<std::pair<DeviceSlot, pid_t>, Bytes> foreign_at_start;
  };
  /// While it starts alone: its use when that last moved, and when that was.
  struct Settling {
    std::optional<Bytes> use;
    std::optional<Time> since;
  };

  /// Change it through LeaseTable::change(), so that the change is stored.
  LeaseRecord record;
  /// The holder's connection. While there is one, the lease is alive.
  ClientId client = 0;
  /// The connection of whoever stands in for its killed keeper.
  ClientId stand_in = 0;
  bool has_called_runner = false;
  /// Its holder has not begun to use it, as far as the broker was told. For a job, no command has started.
  bool is_unused = false;
  bool lingering = false;
  /// Its holder is done, but parts of it are still held.
  bool finished = false;
  /// How it ended, as its keeper told or the broker found.
  Finish finish;

  /// The request that would resize it, and what to go back to if that is withdrawn too late.
  LeaseId growth = 0;
  std::optional<std::pair<Token, Size>> before_growth;
  /// Divides it among the requests that are made inside it.
  std::unique_ptr<Scheduler> division;
  size_t parts = 0;
  Time last_part_ended = kLongAgo;

  /// Its own devices, and any other that it was seen to use.
  std::vector<Use> uses;
  Use ram;
  /// From its first use on.
  std::optional<PressureMonitor> pressure;
  Processes processes;
  Measured measured;
  Told told;
  Theft theft;
  Settling settling;

  /// "train.py (L7)"
  [[nodiscard]] std::string label() const {
    return formatted("{} ({})", record.name, format_lease_id(record.id));
  }
  /// A zero from its first second is no measurement: the job had no time to allocate.
  [[nodiscard]] std::optional<Bytes> measured_peak() const {
    return measured.peak == 0 && measured.at - record.started < std::chrono::seconds(1) ? std::nullopt
                                                                                        : measured.peak;
  }
  /// On the device where it uses most; empty if unknown.
  [[nodiscard]] std::optional<Bytes> used() const {
    Bytes most = 0;
    for (const Use& use : uses) {
      if (!use.known) return std::nullopt;
      most = std::max(most, use.observed);
    }
    return most;
  }
  [[nodiscard]] UseOverTime::Sample sample() const {
    UseOverTime::Sample sample;
    for (const Use& use : uses) {
      sample = {sample.reserved + use.reserved, sample.used + use.observed,
                std::max(sample.most_on_one_device, use.observed)};
    }
    return sample;
  }
  /// On the device that it keeps busiest; empty if that of any is unknown.
  [[nodiscard]] std::optional<std::uint32_t> load_percent() const {
    std::uint32_t most = 0;
    for (const Use& use : uses) {
      if (!use.load_percent) return std::nullopt;
      most = std::max(most, *use.load_percent);
    }
    return most;
  }
  /// A cap cannot refuse what the driver takes for itself, such as kernels, and a job that fills its cap is
  /// not to blame for that. It is still charged all that it uses.
  [[nodiscard]] Bytes most_allowed(const Use& use) const {
    constexpr Bytes kForTheDriver = 512 * kMiB;
    return record.findings.cap == CapState::on
               ? std::max(size_asked_for(use), record.extras.max_bytes) + kForTheDriver
               : size_asked_for(use);
  }
  /// A server that has unloaded is not over its size until it is over the size that it had.
  [[nodiscard]] Bytes size_asked_for(const Use& use) const {
    return use.reserved == 0 ? 0 : std::max(use.reserved, record.findings.full_bytes);
  }
  /// Null if there is none. A whole GPU cannot be overrun: the headroom is nobody else's.
  [[nodiscard]] const Use* overrun() const {
    const bool is_whole = record.is_whole_gpu();
    const auto over = std::ranges::find_if(uses, [&](const Use& use) {
      return use.reserved == 0 ? use.observed > 0 : !is_whole && use.observed > most_allowed(use);
    });
    return used() && !record.findings.size_is_unknown && over != uses.end() ? &*over : nullptr;
  }
  [[nodiscard]] bool overruns_ram() const { return ram.known && ram.observed > ram.reserved; }
  [[nodiscard]] Time expires() const { return after(record.renewed, record.ttl); }
};

}  // namespace berth
