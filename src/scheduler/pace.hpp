#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/units.hpp"

namespace berth {

/// No request names more cores, and no job counts for more.
constexpr std::uint32_t kMaxCpus = 8192;

/// What a job wants besides GPU memory, when nothing holds it back.
struct Appetite {
  /// The share of a card's time that it takes once it has begun to work there. It is empty if unknown.
  std::optional<std::uint32_t> load_percent;
  /// One core is 100.
  std::uint32_t cpu_percent = 0;
  /// Its peak of host memory.
  Bytes ram = 0;
  /// How long it runs before it first works on the card, and how much of the card's time it takes in all.
  Duration preparation{};
  Duration work{};

  /// The figures come from files and from other users, so each is cut to what the rules can add up.
  [[nodiscard]] Appetite within_limits() const;
  bool operator==(const Appetite&) const = default;
};

/// Similar jobs have the same kind. Zero is a job that is like no other, and whose appetite is not learned.
using JobKind = std::uint64_t;

/// What a request says about its use of the card's time, the cores and the host's memory.
struct Pace {
  /// Nobody sits and waits for its start, so it starts only when those three have room for it.
  bool is_paced = false;
  /// The cores that it reserves.
  std::uint32_t cpus = 0;
  /// How many cores its affinity and its cgroup allow, or zero for all of the host's.
  std::uint32_t usable_cpus = 0;
  JobKind kind = 0;
  /// What earlier jobs of its kind have shown. Without a kind, it is what this job is known to want.
  Appetite expected;

  bool operator==(const Pace&) const = default;
};

}  // namespace berth
