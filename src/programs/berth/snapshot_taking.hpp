#pragma once

#include "queue/job.hpp"

namespace berth {

/// The folder whose code a snapshot for this job has: its git repository, or else its own or its script's.
[[nodiscard]] std::string project_of(const JobSpec& spec);

/// Fails if the command would visibly run its Python without the snapshot.
[[nodiscard]] Result<> check_snapshot_reaches(const std::vector<std::string>& arguments);

/// Copies the code of the job's project, and returns the snapshot's folder once all of it is on the disk.
[[nodiscard]] Result<std::string> take_snapshot(const JobSpec& spec);
/// The folder of an earlier job's snapshot, for --snapshot-of.
[[nodiscard]] Result<std::string> snapshot_of(JobId job);
/// For a snapshot, or an empty name, whose jobs were not queued because of `error`.
void discard_snapshot(const std::string& folder, const Error& error);

}  // namespace berth
