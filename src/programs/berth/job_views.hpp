#pragma once

#include "queue/messages.hpp"
#include "ui/console.hpp"
#include "ui/job_words.hpp"

namespace berth {

// The ways to show jobs. `now_ms` is since 1970.

[[nodiscard]] std::string jobs_table(const std::vector<ListedJob>& jobs, std::int64_t now_ms,
                                     const Display& display);
[[nodiscard]] std::string job_in_full(const ListedJob& job, const JobDetails& details, std::int64_t now_ms);
/// Writes the jobs of one row as JSON objects. A row can have a million jobs, so what they share is encoded
/// once.
class RowAsJson {
 public:
  RowAsJson(const ListedJob& row, std::int64_t now_ms);
  /// The result is valid until the next call.
  [[nodiscard]] std::string_view of_member(const ListedJob& job);

 private:
  std::string shared_fields_;
  /// The fields that often differ, and the command for which they were last encoded.
  std::string own_fields_;
  std::vector<std::string> command_;
  std::string object_;
};
/// `columns` has the names of the parameters.
[[nodiscard]] std::string csv_header_of_jobs(const Params& columns);
[[nodiscard]] std::string job_as_csv(const ListedJob& job, const Params& columns, std::int64_t now_ms);

/// Its name, with its index unless the name is its own.
[[nodiscard]] std::string full_name(const ListedJob& job);
/// A command, quoted as for a shell. It is only to be read, since what is not printable is lost.
[[nodiscard]] std::string for_a_reader(const std::vector<std::string>& arguments);

}  // namespace berth
