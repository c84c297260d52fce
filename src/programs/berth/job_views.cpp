#include "programs/berth/job_views.hpp"

#include <algorithm>

#include "base/csv.hpp"
#include "base/text.hpp"
#include "os/local_time.hpp"
#include "queue/fields.hpp"
#include "ui/status_view.hpp"
#include "ui/table.hpp"

namespace berth {
namespace {

using std::chrono::milliseconds;

milliseconds time_waited(const ListedJob& job, std::int64_t now_ms) {
  return milliseconds(std::max<std::int64_t>(
      job.latest.started_ms.value_or(job.latest.ended_ms.value_or(now_ms)) - job.queued_ms, 0));
}

std::optional<milliseconds> time_run(const ListedJob& job, std::int64_t now_ms) {
  if (!job.latest.started_ms || job.state == JobState::lost) return std::nullopt;
  return milliseconds(
      std::max<std::int64_t>(job.latest.ended_ms.value_or(now_ms) - *job.latest.started_ms, 0));
}

std::string in_seconds(std::optional<milliseconds> time) {
  return time ? format_duration(std::chrono::floor<std::chrono::seconds>(*time)) : "-";
}

std::string size_word(const ListedJob& job) {
  return job.auto_size && job.size_from == SizeOrigin() ? "auto" : std::string(to_string(job.size_from.kind));
}

std::int64_t index_of(const ListedJob& job, JobId id) {
  return job.index.value_or(0) + static_cast<std::int64_t>(id - job.id) * job.index_step;
}

std::string name_with_indices(const ListedJob& job, size_t columns) {
  std::string indices = job.index ? std::to_string(*job.index) : "";
  if (job.ids().count() > 1) indices += formatted("-{}", index_of(job, job.last_id));
  if (job.ids().count() > 1 && job.index_step != 1) indices += formatted(":{}", job.index_step);
  return cut_to_width(printable(job.name), columns) +
         (job.index && (!job.has_own_name || job.ids().count() > 1) ? "[" + indices + "]" : "");
}

Color color_of(JobState state) {
  if (state == JobState::running) return Color::cyan;
  if (state == JobState::succeeded) return Color::green;
  if (state == JobState::failed || state == JobState::lost) return Color::red;
  return state == JobState::held || state == JobState::cancelled ? Color::yellow : Color::plain;
}

std::optional<std::string> unless_empty(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional(std::string(text));
}

std::optional<std::int64_t> start_eta_ms(const ListedJob& job) {
  return job.estimate && is_in(job.state, kUnstarted) ? std::optional(job.estimate->first_start_ms)
                                                      : std::nullopt;
}

std::optional<std::int64_t> end_eta_ms(const ListedJob& job) {
  if (!job.estimate || !job.estimate->length_ms) return std::nullopt;
  return std::max<std::int64_t>(job.estimate->last_start_ms + *job.estimate->length_ms, 0);
}

std::string eta_in_words(std::optional<std::int64_t> time_ms) {
  return time_ms ? roughly(milliseconds(*time_ms)) : "-";
}

std::string attempt_in_words(const EndedAttempt& attempt, const std::string& latest_code) {
  const bool was_preempted = attempt.reason == Cause::preempted;
  std::string text(was_preempted ? "preempted" : to_string(attempt.state));
  if (!attempt.devices.empty()) text += " on " + attempt.devices;
  if (!was_preempted && !attempt.detail.empty()) text += ": " + attempt.detail;
  return attempt.code.empty() || attempt.code == latest_code ? text
                                                             : formatted("{} (code {})", text, attempt.code);
}

constexpr std::array<std::string_view, 4> kFirstCsvColumns{"id", "name", "state", "exit_code"};
constexpr std::array<std::string_view, 9> kLastCsvColumns{
    "bytes", "peak_bytes", "waited_ms", "run_ms", "attempts", "sweep", "reason", "last_error", "code"};

struct ParamsObject {
  const Params& params;
};
void fields(FieldWriter& field, ParamsObject& object) {
  for (const auto& [name, value] : object.params) field(name, value);
}

}  // namespace

std::string full_name(const ListedJob& job) {
  return display_name(job.name, job.has_own_name || job.ids().count() > 1 ? std::nullopt : job.index);
}

std::string for_a_reader(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  for (const std::string& argument : arguments) {
    std::string word = printable(argument);
    replace_all(word, "'", "'\\''");
    const bool is_plain = !word.empty() && word.find_first_of(" \"'\\$`&|;<>()*?[]#~!") == std::string::npos;
    words.push_back(is_plain ? word : "'" + word + "'");
  }
  return join(words, " ");
}

std::string jobs_table(const std::vector<ListedJob>& jobs, std::int64_t now_ms, const Display& display) {
  const bool has_auto = std::ranges::any_of(jobs, &ListedJob::auto_size);
  const bool has_params = std::ranges::any_of(jobs, [](const ListedJob& job) { return !job.params.empty(); });
  const bool has_estimates =
      std::ranges::any_of(jobs, [](const ListedJob& job) { return job.estimate.has_value(); });
  Table table({">JOB", "NAME", has_params ? "PARAMS" : "?COMMAND", "?GROUP", "STATE", ">WAIT", ">RUN",
               ">SIZE", "?SIZED", ">PEAK", "?>RAM", "?>LOAD", "?>CPUS", "?>STARTS IN", "?>ENDS IN",
               "REASON"});
  for (const ListedJob& job : jobs) {
    const Attempt& latest = job.latest;
    const bool overran = latest.granted_bytes && latest.peak_bytes > latest.granted_bytes;
    table.add_row({{format_jobs(job.ids())},
                   {name_with_indices(job, display.is_terminal ? 24 : kMaxNameCharacters * 2)},
                   {own_part(job, display.is_terminal ? display.columns / 3 : 200)},
                   {printable(job.group)},
                   {std::string(to_string(job.state)), color_of(job.state)},
                   {in_seconds(time_waited(job, now_ms))},
                   {in_seconds(time_run(job, now_ms))},
                   {size_in_words(job)},
                   {has_auto ? size_word(job) : ""},
                   {peak_and_share(job), overran ? Color::red : Color::plain},
                   {latest.peak_ram_bytes ? format_bytes(*latest.peak_ram_bytes) : ""},
                   {latest.mean_load_percent ? percent_or_unknown(latest.mean_load_percent) : ""},
                   {cpus_if_known(latest.mean_cpus)},
                   {has_estimates ? eta_in_words(start_eta_ms(job)) : ""},
                   {has_estimates ? eta_in_words(end_eta_ms(job)) : ""},
                   {reason_in_words(job)}});
  }
  return table.render(display);
}

std::string job_in_full(const ListedJob& job, const JobDetails& details, std::int64_t now_ms) {
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    if (!value.empty() && value != "-") text += formatted("{:<10} {}\n", label, printable(value));
  };
  line("job", formatted("{} ({})", job.id, full_name(job)));
  line("group", job.group);
  line("params", describe(job.params));
  line("state", std::string(to_string(job.state)));
  line("reason", job.whole_detail());
  line("error", job.latest.last_error);
  line("exit code", job.latest.exit_code ? std::to_string(*job.latest.exit_code) : "");
  line("command", for_a_reader(job.command));
  line("folder", details.folder);
  line("code", job.latest.code);
  line("snapshot", details.snapshot);
  line("script", job.latest.script_changed && details.snapshot.empty()
                     ? "has changed since the job was submitted"
                     : "");
  line("size", size_in_words(job) + (job.size_from == SizeOrigin() ? "" : ", " + to_string(job.size_from)));
  line("peak", peak_and_share(job));
  line("ram", job.ram_bytes == 0 ? "" : format_bytes(job.ram_bytes));
  line("peak ram", job.latest.peak_ram_bytes ? format_bytes(*job.latest.peak_ram_bytes) : "");
  line("load", job.latest.mean_load_percent ? percent_or_unknown(job.latest.mean_load_percent) : "");
  line("cpus", cpus_if_known(job.latest.mean_cpus));
  line("time limit",
       details.request.terms.time_limit == kForever ? "" : format_duration(details.request.terms.time_limit));
  line("priority", job.priority == 0 ? "" : std::to_string(job.priority));
  line("on", job.latest.started_ms ? job.latest.devices : "");
  line("slurm job", job.slurm_job);
  line("attempts", job.attempts > 1 ? std::to_string(job.attempts) : "");
  for (const EndedAttempt& attempt : job.earlier_attempts) {
    line(formatted("attempt {}", attempt.number), attempt_in_words(attempt, job.latest.code));
  }
  line("queued", formatted("{}, for {}", local_time(job.queued_ms), in_seconds(time_waited(job, now_ms))));
  if (job.latest.started_ms) line("started", local_time(*job.latest.started_ms));
  line("run time", in_seconds(time_run(job, now_ms)));
  line("starts in", eta_in_words(start_eta_ms(job)));
  line("ends in", eta_in_words(end_eta_ms(job)));
  line("log", job.attempts > 0 ? details.log : "");
  return text;
}

RowAsJson::RowAsJson(const ListedJob& row, std::int64_t now_ms) {
  shared_fields_ = json_object([&](FieldWriter& field) {
    field("state", row.state)("exit_code", row.latest.exit_code)("peak_bytes", row.latest.peak_bytes)(
        "bytes", bytes_asked(row));
    field("gpus", row.gpus)("ram_bytes", row.ram_bytes)("size_from", size_word(row));
    field("priority", row.priority)("reason", unless_empty(to_string(row.latest.reason)));
    field("detail", unless_empty(row.whole_detail()))("attempts", row.attempts);
    field("devices", unless_empty(row.latest.started_ms ? row.latest.devices : ""))("queued_ms",
                                                                                    row.queued_ms);
    field("waited_ms", time_waited(row, now_ms))("run_ms", time_run(row, now_ms));
    field("slurm_job", unless_empty(row.slurm_job))("earlier_attempts", row.earlier_attempts);
    field("peak_is_partial", row.latest.peak_is_partial)("preemptions", row.reruns.preemptions)(
        "peak_ram_bytes", row.latest.peak_ram_bytes);
    field("group", unless_empty(row.group));
    field("mean_cpus", row.latest.mean_cpus)("mean_load_percent", row.latest.mean_load_percent);
    field("sweep", row.index ? std::optional(row.submission) : std::nullopt);
    field("last_error", unless_empty(row.latest.last_error))("script_changed", row.latest.script_changed);
    field("code", unless_empty(row.latest.code));
  });
}

std::string_view RowAsJson::of_member(const ListedJob& job) {
  if (own_fields_.empty() || !job.params.empty() || job.command != command_) {
    command_ = job.command;
    own_fields_ = json_object([&](FieldWriter& field) {
      field("name", job.name)("params", ParamsObject{job.params})("command", job.command);
    });
    own_fields_.front() = own_fields_.back() = ',';
  }
  const auto add = [&](std::string_view key, std::optional<std::int64_t> number) {
    object_.append(key).append(number ? std::to_string(*number) : "null");
  };
  object_.clear();
  add(R"({"id":)", static_cast<std::int64_t>(job.id));
  add(R"(,"index":)", job.index);
  add(R"(,"start_eta_ms":)", start_eta_ms(job));
  add(R"(,"eta_ms":)", end_eta_ms(job));
  return object_.append(own_fields_).append(shared_fields_, 1);
}

std::string csv_header_of_jobs(const Params& columns) {
  std::vector<std::string> cells(kFirstCsvColumns.begin(), kFirstCsvColumns.end());
  for (const Param& column : columns) {
    const bool is_taken =
        std::ranges::count(kFirstCsvColumns, column.name) + std::ranges::count(kLastCsvColumns, column.name) >
        0;
    cells.push_back(csv_cell(is_taken ? "param_" + column.name : column.name));
  }
  cells.insert(cells.end(), kLastCsvColumns.begin(), kLastCsvColumns.end());
  return join(cells, ",") + '\n';
}

std::string job_as_csv(const ListedJob& job, const Params& columns, std::int64_t now_ms) {
  const auto run = time_run(job, now_ms);
  std::vector<std::string> cells{std::to_string(job.id), csv_cell(job.name),
                                 std::string(to_string(job.state)), csv_number(job.latest.exit_code)};
  for (const Param& column : columns) {
    const Param* param = find_param(job.params, column.name);
    cells.push_back(param == nullptr ? "" : csv_cell(param->value));
  }
  cells.insert(cells.end(),
               {csv_number(bytes_asked(job)), csv_number(job.latest.peak_bytes),
                std::to_string(time_waited(job, now_ms).count()), run ? std::to_string(run->count()) : "",
                std::to_string(job.attempts), job.index ? std::to_string(job.submission) : "",
                std::string(to_string(job.latest.reason)), csv_cell(job.latest.last_error),
                csv_cell(job.latest.code)});
  return join(cells, ",") + '\n';
}

}  // namespace berth
