#include "programs/berth/job_views.hpp"

#include <algorithm>
#include <ctime>

#include "base/text.hpp"
#include "os/local_time.hpp"
#include "queue/fields.hpp"
#include "ui/table.hpp"

namespace berth {
namespace {

using std::chrono::milliseconds;

milliseconds time_waited(const Job& job, std::int64_t now_ms) {
  return milliseconds(
      std::max<std::int64_t>(job.started_ms.value_or(job.ended_ms.value_or(now_ms)) - job.queued_ms, 0));
}

std::optional<milliseconds> time_run(const Job& job, std::int64_t now_ms) {
  if (!job.started_ms || job.state == JobState::lost) return std::nullopt;
  return milliseconds(std::max<std::int64_t>(job.ended_ms.value_or(now_ms) - *job.started_ms, 0));
}

std::string in_seconds(std::optional<milliseconds> time) {
  return time ? format_duration(std::chrono::floor<std::chrono::seconds>(*time)) : "-";
}

std::optional<Bytes> bytes_asked(const Job& job) {
  if (job.granted_bytes) return job.granted_bytes;
  return job.size && job.size->unit == Size::Unit::bytes ? std::optional(job.size->amount) : std::nullopt;
}

std::string size_in_words(const Job& job) {
  const auto bytes = bytes_asked(job);
  std::string size = "auto";
  if (job.size) size = *job.size == Size() ? "whole" : format_size(*job.size);
  if (bytes) size = format_bytes(*bytes);
  return job.gpus > 1 ? formatted("{} x {}", job.gpus, size) : size;
}

std::string size_word(const Job& job) {
  return job.auto_size && job.size_from == SizeOrigin() ? "auto" : std::string(to_string(job.size_from.kind));
}

std::string peak_and_share(const Job& job) {
  if (!job.peak_bytes || !job.granted_bytes || *job.granted_bytes == 0) return "-";
  return formatted("{}{} ({}%)", job.peak_is_partial ? ">=" : "", format_bytes(*job.peak_bytes),
                   *job.peak_bytes * 100 / *job.granted_bytes);
}

std::int64_t index_of(const Job& job, JobId id) {
  return job.index.value_or(0) + static_cast<std::int64_t>(id - job.ids.first) * job.index_step;
}

std::string name_with_indices(const Job& job, size_t columns) {
  std::string indices = job.index ? std::to_string(*job.index) : "";
  if (job.ids.count() > 1) indices += formatted("-{}", index_of(job, job.ids.last));
  if (job.ids.count() > 1 && job.index_step != 1) indices += formatted(":{}", job.index_step);
  return cut_to_width(printable(job.name), columns) + (job.index ? "[" + indices + "]" : "");
}

Color color_of(JobState state) {
  if (state == JobState::running) return Color::cyan;
  if (state == JobState::succeeded) return Color::green;
  if (state == JobState::failed || state == JobState::lost) return Color::red;
  return state == JobState::held || state == JobState::cancelled ? Color::yellow : Color::plain;
}

// Only to be read: what is not printable is lost.
std::string for_a_reader(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  for (const std::string& argument : arguments) {
    std::string word;
    for (const char letter : printable(argument))
      word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    const bool is_plain = !word.empty() && word.find_first_of(" \"'\\$`&|;<>()*?[]#~!") == std::string::npos;
    words.push_back(is_plain ? word : "'" + word + "'");
  }
  return join(words, " ");
}

std::optional<std::string> unless_empty(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional(std::string(text));
}

}  // namespace

std::string jobs_table(const std::vector<Job>& jobs, std::int64_t now_ms, const Display& display) {
  const bool has_auto = std::ranges::any_of(jobs, &Job::auto_size);
  std::vector<std::string_view> headings{">JOB", "NAME",  "STATE", ">WAIT",
                                         ">RUN", ">SIZE", ">PEAK", "REASON"};
  if (has_auto) headings.insert(headings.end() - 2, "SIZED");
  Table table(headings);
  for (const Job& job : jobs) {
    const bool overran = job.granted_bytes && job.peak_bytes > job.granted_bytes;
    std::vector<Table::Cell> cells{
        {format_jobs(job.ids)},
        {name_with_indices(job, display.is_terminal ? 24 : kMaxNameCharacters * 2)},
        {std::string(to_string(job.state)), color_of(job.state)},
        {in_seconds(time_waited(job, now_ms))},
        {in_seconds(time_run(job, now_ms))},
        {size_in_words(job)},
        {peak_and_share(job), overran ? Color::red : Color::plain},
        {printable(job.whole_detail())}};
    if (has_auto) cells.insert(cells.end() - 2, Table::Cell{size_word(job)});
    table.add_row(std::move(cells));
  }
  return table.render(display);
}

std::string job_in_full(const Job& job, const JobDetails& details, std::int64_t now_ms) {
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    if (!value.empty() && value != "-") text += formatted("{:<10} {}\n", label, printable(value));
  };
  line("job", formatted("{} ({})", job.ids.first, display_name(job.name, job.index)));
  line("state", std::string(to_string(job.state)));
  line("reason", job.whole_detail());
  line("exit code", job.exit_code ? std::to_string(*job.exit_code) : "");
  line("command", for_a_reader(details.arguments));
  line("folder", details.folder);
  line("size", size_in_words(job) + (job.size_from == SizeOrigin() ? "" : ", " + to_string(job.size_from)));
  line("peak", peak_and_share(job));
  line("ram", job.ram_bytes == 0 ? "" : format_bytes(job.ram_bytes));
  line("priority", job.priority == 0 ? "" : std::to_string(job.priority));
  line("on", job.started_ms ? job.devices : "");
  line("slurm job", job.slurm_job);
  line("attempts", job.attempts > 1 ? std::to_string(job.attempts) : "");
  for (const EndedAttempt& attempt : job.earlier_attempts) {
    line(formatted("attempt {}", attempt.number),
         attempt.reason == ErrorCode::preempted
             ? "preempted on " + attempt.devices
             : formatted("{} on {}: {}", to_string(attempt.state), attempt.devices, attempt.detail));
  }
  line("queued", formatted("{}, for {}", local_time(job.queued_ms), in_seconds(time_waited(job, now_ms))));
  if (job.started_ms) line("started", local_time(*job.started_ms));
  line("run time", in_seconds(time_run(job, now_ms)));
  line("log", job.attempts > 0 ? details.log : "");
  return text;
}

Result<> write_json_objects(const Job& job, std::int64_t now_ms,
                            const std::function<Result<>(std::string_view)>& write) {
  // A sweep can have a million jobs, so what they share is encoded once.
  const std::string shared =
      json_object([&](FieldWriter& field) {
        field("name", job.name)("state", job.state)("exit_code", job.exit_code)("peak_bytes", job.peak_bytes);
        field("bytes", bytes_asked(job))("gpus", job.gpus)("ram_bytes", job.ram_bytes)("size_from",
                                                                                       size_word(job));
        field("priority", job.priority)("reason", unless_empty(to_string(job.reason)));
        field("detail", unless_empty(job.whole_detail()))("attempts", job.attempts);
        field("devices", unless_empty(job.started_ms ? job.devices : ""))("queued_ms", job.queued_ms);
        field("waited_ms", time_waited(job, now_ms))("run_ms", time_run(job, now_ms));
        field("slurm_job", unless_empty(job.slurm_job))("earlier_attempts", job.earlier_attempts);
        field("peak_is_partial", job.peak_is_partial)("preemptions", job.preemptions);
      }).substr(1);
  std::string object;
  for (JobId id = job.ids.first; id <= job.ids.last; ++id) {
    object.assign(R"({"id":)").append(std::to_string(id)).append(R"(,"index":)");
    object.append(job.index ? std::to_string(index_of(job, id)) : "null").append(",").append(shared);
    if (auto written = write(object); !written) return written;
  }
  return {};
}

}  // namespace berth
