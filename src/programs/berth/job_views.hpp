#pragma once

#include "queue/messages.hpp"
#include "ui/console.hpp"

namespace berth {

// The ways to show jobs. `now_ms` is since 1970.

[[nodiscard]] std::string jobs_table(const std::vector<Job>& jobs, std::int64_t now_ms,
                                     const Display& display);
[[nodiscard]] std::string job_in_full(const Job& job, const JobDetails& details, std::int64_t now_ms);
[[nodiscard]] std::string error_groups_in_words(const std::vector<ErrorGroup>& groups);
/// A sweep can have a million jobs, so what those of one row share is encoded once.
[[nodiscard]] std::string shared_json_fields(const Job& row, std::int64_t now_ms);
[[nodiscard]] std::string job_as_json(const Job& job, std::string_view shared_fields);
/// `columns` has the names of the parameters.
[[nodiscard]] std::string csv_header_of_jobs(const Params& columns);
[[nodiscard]] std::string job_as_csv(const Job& job, const Params& columns, std::int64_t now_ms);

/// Its name, with its index unless the name is its own.
[[nodiscard]] std::string full_name(const Job& job);
/// A command, quoted as for a shell. It is only to be read, since what is not printable is lost.
[[nodiscard]] std::string for_a_reader(const std::vector<std::string>& arguments);

}  // namespace berth
