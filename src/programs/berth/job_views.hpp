#pragma once

#include <functional>

#include "queue/messages.hpp"
#include "ui/console.hpp"

namespace berth {

// Three ways to show jobs. `now_ms` is since 1970.

[[nodiscard]] std::string jobs_table(const std::vector<Job>& jobs, std::int64_t now_ms,
                                     const Display& display);
[[nodiscard]] std::string job_in_full(const Job& job, const JobDetails& details, std::int64_t now_ms);
/// Calls `write` with one object for each of the row's jobs, until that fails.
[[nodiscard]] Result<> write_json_objects(const Job& job, std::int64_t now_ms,
                                          const std::function<Result<>(std::string_view)>& write);

}  // namespace berth
