#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/names.hpp"
#include "base/units.hpp"

namespace berth {

// The rules of `--vram auto`.

/// How often a job that ran out of memory is run again, larger. The last time it takes a whole device.
constexpr std::uint32_t kMaxEnlargements = 3;
/// How often it is run again at the same size, when another took its memory.
constexpr std::uint32_t kMaxRerunsAtSameSize = 3;

/// What to ask for, for a command with this peak: sampling can have missed a higher one.
[[nodiscard]] Bytes with_margin(Bytes peak);

/// The same for a lease that can grow, whose cap has counted the peak exactly.
[[nodiscard]] Bytes with_small_margin(Bytes peak);
/// For a person: a tenth over the peak, in round figures.
[[nodiscard]] std::string size_to_ask_for(Bytes peak);

/// A program that allocates in small pieces is refused just past its cap, however much more it needs.
[[nodiscard]] inline bool only_filled_cap(Bytes refused_bytes, Bytes cap) {
  return refused_bytes < cap + 64 * kMiB;
}

/// How a job's size was chosen.
struct SizeOrigin {
  enum class Kind : std::uint8_t { given, measuring, learned, enlarged, whole };
  Kind kind = Kind::given;
  /// For a person.
  std::string explanation;

  /// Reads what to_string() wrote.
  [[nodiscard]] static SizeOrigin parse(std::string_view text);
  bool operator==(const SizeOrigin&) const = default;
};
constexpr auto names_of(SizeOrigin::Kind /*kind*/) {
  return names("given", "measuring", "learned", "enlarged", "whole");
}
/// The form in which it is stored and shown: "kind: explanation", or nothing for a size that was given.
[[nodiscard]] std::string to_string(const SizeOrigin& origin);

struct ChosenSize {
  Size size;
  SizeOrigin origin;
};

/// The two keys under which a job's size is learned: its very command, and its program with any options.
struct SizeKeys {
  std::uint64_t command = 0;
  std::uint64_t program = 0;
};

/// All about a job with `--vram auto` that its size depends on.
struct SizeQuestion {
  SizeKeys keys;
  /// A size that this one job was set to, as after it ran out of memory.
  std::optional<ChosenSize> own;
  /// Its --vram-max, or zero.
  Bytes max_bytes = 0;
  /// Its cap counts its peak exactly, and lets its lease grow.
  bool is_capped = false;
  /// It is run again if its size was too small. `berth run` never runs a command twice.
  bool can_run_again = true;
};

/// What the job asks for now. `highest` is its command's peak, and `recent` has those of the latest capped
/// jobs like it, with the newest last.
[[nodiscard]] ChosenSize choose_size(const SizeQuestion& job, std::optional<Bytes> highest,
                                     const std::vector<Bytes>& recent);

/// How one run of a command went.
struct Measurement {
  /// On each device.
  Bytes granted = 0;
  bool had_whole_device = false;
  std::optional<Bytes> peak;
  bool succeeded = false;
  bool ran_out_of_memory = false;
  /// What it would have held, if it failed because its cap refused it.
  std::optional<Bytes> refused_bytes;
  /// Its lease could have grown, had the memory been free.
  bool can_grow = false;
  /// What its keeper expects it to need, or zero.
  Bytes likely_need = 0;
};

/// The command's new peak, if this run shows one. A run that failed may have ended before it had allocated,
/// so it can only raise what is `known`.
[[nodiscard]] std::optional<Bytes> peak_to_learn(const Measurement& run, std::optional<Bytes> known);

/// For the next try of a job that ran out of memory, after `enlargements` earlier ones. Empty if there is to
/// be none.
[[nodiscard]] std::optional<Size> larger_size(const Measurement& run, std::uint32_t enlargements);

}  // namespace berth
