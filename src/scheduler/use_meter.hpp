#pragma once

#include "scheduler/pace.hpp"

namespace berth {

/// One look at a job's processes.
struct HostUse {
  /// Since the last look: how long they have run, and how long they have stood in line for a core.
  Duration ran{};
  Duration waited{};
  Bytes ram = 0;
};

/// Works out what one running job wants from what it is seen to get. `settle` is the config's settle_time.
class UseMeter {
 public:
  UseMeter(Time started, Duration settle) : started_(started), settle_(settle) {}

  /// `percent` is empty if the card cannot tell. On a crowded card, a job may get less than it wants.
  void note_load(std::optional<std::uint32_t> percent, bool is_crowded, Time now);
  void note_host_use(const HostUse& use, Time now);

  /// It has never worked on its card, and just now does nothing on the host either.
  [[nodiscard]] bool is_idle() const;
  /// Its figures can be relied on. Until then it may be loading its data.
  [[nodiscard]] bool has_settled(Time now) const;
  /// It ran for long enough, and got far enough, to say something about the jobs after it.
  [[nodiscard]] bool is_example(Time now) const;
  [[nodiscard]] bool is_brief(Time now) const { return now - started_ < settle_ / 5; }

  /// The load that it has proved to want, given what its kind is thought to want. It is empty if the job has
  /// shown nothing that would correct that.
  [[nodiscard]] std::optional<std::uint32_t> proven_load(std::optional<std::uint32_t> of_kind) const;
  /// The load that it has had since it began to work, which is the least that it wants.
  [[nodiscard]] std::uint32_t load_got() const { return load_.rounded(); }
  [[nodiscard]] std::uint32_t cpu_percent() const { return is_idle() ? last_cpu_percent_ : cpu_.rounded(); }
  [[nodiscard]] Bytes ram() const { return ram_; }
  [[nodiscard]] std::optional<Bytes> peak_ram() const { return peak_ram_; }
  [[nodiscard]] Duration preparation() const { return preparation_; }
  [[nodiscard]] Duration work() const { return work_; }

  /// These two are what it really got, over all the time for which it was watched.
  [[nodiscard]] std::optional<std::uint32_t> mean_load_percent() const;
  [[nodiscard]] std::optional<double> mean_cpus() const;

  /// A mean over time, which forgets what is older than `horizon`.
  struct Mean {
    double value = 0;
    Duration covers{};

    void add(double sample, Duration lasted, Duration horizon);
    [[nodiscard]] std::uint32_t rounded() const;
  };

 private:
  [[nodiscard]] Duration step_since(std::optional<Time>& last_look, Time now) const;

  Time started_;
  Duration settle_;

  std::optional<Time> load_seen_;
  bool card_tells_ = false;
  /// Both begin with its first load. The second leaves out the times when the card was crowded.
  Mean load_;
  Mean uncrowded_load_;
  Duration preparation_{};
  Duration work_{};

  std::optional<Time> host_seen_;
  Duration host_watched_{};
  Duration ran_{};
  Mean cpu_;
  std::uint32_t last_cpu_percent_ = 0;
  Duration quiet_for_{};
  Bytes ram_ = 0;
  std::optional<Bytes> peak_ram_;
  /// Its peak when that last rose by much, and how long ago that was.
  Bytes steady_ram_ = 0;
  Duration ram_steady_for_{};
};

}  // namespace berth
