#include "ui/job_words.hpp"

#include "base/text.hpp"

namespace berth {

std::optional<Bytes> bytes_asked(const ListedJob& job) {
  if (job.latest.granted_bytes || job.gpus == 0) return job.latest.granted_bytes;
  return job.size && job.size->unit == Size::Unit::bytes ? std::optional(job.size->amount) : std::nullopt;
}

std::string size_in_words(const ListedJob& job) {
  const auto bytes = bytes_asked(job);
  if (job.gpus == 0) return "none";
  std::string size = "auto";
  if (job.size) size = *job.size == Size() ? "whole" : format_size(*job.size);
  if (bytes) size = format_bytes(*bytes);
  return job.gpus > 1 ? formatted("{} x {}", job.gpus, size) : size;
}

std::string peak_and_share(const ListedJob& job) {
  if (!job.latest.peak_bytes || !job.latest.granted_bytes || *job.latest.granted_bytes == 0) return "-";
  return formatted("{}{} ({}%)", job.latest.peak_is_partial ? ">=" : "", format_bytes(*job.latest.peak_bytes),
                   *job.latest.peak_bytes * 100 / *job.latest.granted_bytes);
}

// The error that the job itself gave says more than its exit status.
std::string reason_in_words(const ListedJob& job) {
  std::string text = job.whole_detail();
  if (job.state == JobState::failed && !job.latest.last_error.empty() &&
      job.latest.reason != Cause::out_of_memory)
    text += ": " + job.latest.last_error;
  return printable(text);
}

std::string own_part(const ListedJob& job, size_t columns) {
  if (job.ids().count() > 1) return "";
  return cut_to_width(
      printable(job.is_line_of_file && !job.command.empty() ? job.command.back() : describe(job.params)),
      columns);
}

std::string error_groups_in_words(const std::vector<JobGroup>& groups) {
  std::string text;
  for (const JobGroup& group : groups)
    text += formatted("{} failed ({}): {}\n", group.count, group.numbers(), printable(group.trait));
  return text;
}

}  // namespace berth
