#pragma once

#include <string>
#include <vector>

#include "job/sizing.hpp"
#include "scheduler/pace.hpp"

namespace berth {

/// Names a command: the same folder and the same arguments.
using CommandKey = std::uint64_t;
[[nodiscard]] CommandKey command_key(std::string_view folder, const std::vector<std::string>& arguments);
/// The same folder and the same program or script.
[[nodiscard]] CommandKey program_key(std::string_view folder, const std::vector<std::string>& arguments);

/// What the latest capped jobs of one command, or of one program, have shown. In each list the newest is
/// last.
struct RecentRuns {
  std::vector<Bytes> peaks;
  /// Each job's final peak, divided by its peak when its use first settled.
  std::vector<double> surges;
  /// What the latest job of the program, capped or not, has shown of its load, cores and host memory.
  Appetite appetite;
};

/// The highest peak of each command that this user ran with `--vram auto`, a small file each. They are kept
/// with the home folder, not by host, so that the nodes of a cluster share them. They are only hints: one
/// that cannot be read or written costs a run on a whole device.
class LearnedPeaks {
 public:
  LearnedPeaks();

  [[nodiscard]] std::optional<Bytes> find(CommandKey command) const;
  /// The one answer to `--vram auto`, for `berth run`, the queue and Slurm.
  [[nodiscard]] ChosenSize size_for(const SizeQuestion& job) const;
  /// True if that raised the command's peak.
  bool learn(CommandKey command, const Measurement& run);
  /// Returns how many there were.
  size_t forget_all();
  /// False if nothing was known.
  bool forget(SizeKeys keys);

  /// The command's, or if it has none, its program's.
  [[nodiscard]] RecentRuns recent(SizeKeys keys) const;
  void note_recent(SizeKeys keys, std::optional<Bytes> peak, std::optional<double> surge);
  [[nodiscard]] Appetite appetite_of(JobKind kind) const { return recent_of(kind).appetite; }
  void note_appetite(JobKind kind, const Appetite& appetite);
  /// It differs after anything has been learned, but only as finely as the file system keeps times.
  [[nodiscard]] std::int64_t changed_ms() const;

 private:
  [[nodiscard]] std::string path_of(CommandKey command) const;
  void forget_oldest();
  [[nodiscard]] RecentRuns recent_of(CommandKey key) const;
  bool save(CommandKey key, const std::string& path, std::string_view content);

  std::string folder_;
};

}  // namespace berth
