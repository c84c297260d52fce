#pragma once

#include "base/hash.hpp"
#include "job/job_spec.hpp"

namespace berth {

/// Names the code that a job would run if it started now, in a few characters that change with that code.
///
/// In a git repository this is the commit, followed by `+` and a hash if code has uncommitted changes, or by
/// `+unknown` if git took too long to list them. Elsewhere it is `script:` and the script's checksum. It is
/// empty if the job has no script either.
[[nodiscard]] std::string read_code_version(const JobSpec& spec);

/// Adds a file's name and content, or that it is missing.
void add_file_to(StableHash& hash, const std::string& folder, const std::string& name);
[[nodiscard]] std::string in_eight_digits(const StableHash& hash);

}  // namespace berth
