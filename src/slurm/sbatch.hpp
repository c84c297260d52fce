#pragma once

#include "slurm/folder.hpp"
#include "slurm/tools.hpp"

namespace berth::slurm {

/// Refuses an option for `sbatch` that would contradict berth's own.
[[nodiscard]] Result<std::string> parse_sbatch_option(std::string_view text);

/// Takes out what describes this host, or a Slurm job that the submitter is in.
void drop_what_describes_this_host(JobSpec& spec);

/// The tools as the submitter's environment finds them.
[[nodiscard]] Tools tools_for(const Submission& submission);

struct Prepared {
  Folder folder;
  std::vector<std::string> warnings;
};

/// Chooses its GRES from what the site offers, checks it with `sbatch --test-only`, and makes its folder.
/// Nothing is submitted. `indices` is sorted; `card_bytes` overrides what the site says.
[[nodiscard]] Result<Prepared> prepare(Submission& submission, const std::vector<std::uint32_t>& indices,
                                       std::optional<Bytes> card_bytes);

/// Submits a batch that is recorded in the folder, and returns the job's id. `dependency` is as Slurm writes
/// it. After an `unavailable` or `system` error, Slurm may have the job or not.
[[nodiscard]] Result<std::string> send(const Folder& folder, const Submission& submission, const Batch& batch,
                                       const std::string& dependency);

/// Sorted numbers as Slurm writes them: `1-3,7`.
[[nodiscard]] std::string format_indices(const std::vector<std::uint32_t>& indices);

}  // namespace berth::slurm
