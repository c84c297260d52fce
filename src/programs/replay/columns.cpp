#include "programs/replay/columns.hpp"

#include <algorithm>
#include <span>

#include "base/text.hpp"
#include "base/units.hpp"

namespace berth::replay {
namespace {

constexpr size_t kMaxTitleRows = 50;

struct Layout {
  Format format;
  std::vector<Field> required;
  std::vector<Field> optional;
};

// The first that a header satisfies is its format.
const std::vector<Layout>& layouts() {
  using enum Field;
  static const std::vector<Field> kMoreOfSacct{jobname, user, start, timelimit};
  static const std::vector<Layout> kLayouts{
      {Format::own,
       {arrival, size, duration},
       {gpus, time_limit, user, priority, exclusive, service, name, preemptible, load}},
      {Format::alibaba, {num_gpu, gpu_milli, creation_time, deletion_time, scheduled_time}, {name, qos}},
      {Format::gpu_counts, {num_gpu, submit, duration}, {job_id, size, user}},
      {Format::sacct, {jobid, submit, alloctres, elapsed}, kMoreOfSacct},
      {Format::sacct, {jobid, submit, alloctres, elapsedraw}, kMoreOfSacct},
      {Format::sacct, {jobid, submit, alloctres, start, end}, kMoreOfSacct},
  };
  return kLayouts;
}

// `Time limit (min)` becomes `time_limit_min`.
std::string as_identifier(std::string_view heading) {
  constexpr size_t kMaxHeadingBytes = 256;
  std::string words;
  for (const char letter : lowercase(heading.substr(0, kMaxHeadingBytes))) {
    const bool is_kept =
        (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || letter == '%';
    if (is_kept) words += letter;
    if (!is_kept && !words.empty() && words.back() != '_') words += '_';
  }
  if (words.ends_with('_')) words.pop_back();
  return words;
}

// Empty if `suffix` makes it another column, such as `size_class`.
std::optional<std::string> unit_of(Field field, std::string_view suffix) {
  const bool is_arrival = field == Field::arrival || field == Field::submit;
  if (is_arrival && (suffix == "_time" || suffix.starts_with("_time_"))) suffix.remove_prefix(5);
  if (suffix.empty()) return "";
  if (!suffix.starts_with('_')) return std::nullopt;
  std::string unit = suffix == "_bytes" ? "b" : std::string(suffix.substr(1));
  if (unit[0] >= '0' && unit[0] <= '9') return std::nullopt;
  const bool is_time = is_arrival || field == Field::duration || field == Field::time_limit;
  if (is_time ? parse_duration('1' + unit).has_value() : field == Field::size && parse_size('1' + unit))
    return unit;
  return std::nullopt;
}

struct Candidate {
  Columns columns;
  std::vector<Field> repeated;

  [[nodiscard]] std::vector<std::string> lacks(std::span<const Field> fields) const {
    std::vector<std::string> names;
    for (const Field field : fields) {
      if (!columns[field]) names.emplace_back(to_string(field));
    }
    return names;
  }

  /// Returns a field of that layout which has two columns, if there is one.
  std::optional<Field> keep_only(const Layout& layout) {
    columns.format = layout.format;
    for (size_t number = 0; number < kFieldCount; ++number) {
      const auto field = static_cast<Field>(number);
      if (std::ranges::count(layout.required, field) + std::ranges::count(layout.optional, field) == 0) {
        columns.by_field[number].reset();
      } else if (std::ranges::count(repeated, field) > 0) {
        return field;
      }
    }
    return std::nullopt;
  }
};

Candidate as_header(const std::vector<std::string_view>& cells) {
  Candidate candidate;
  for (size_t index = 0; index < cells.size(); ++index) {
    candidate.columns.headings.emplace_back(cells[index]);
    std::string heading = as_identifier(cells[index]);
    // It marks steps as JobID does, so either will do.
    if (heading == "jobidraw" && !candidate.columns[Field::jobid]) heading = "jobid";
    for (size_t number = 0; number < kFieldCount; ++number) {
      if (!heading.starts_with(kNames<Field>[number])) continue;
      const auto field = static_cast<Field>(number);
      auto unit = unit_of(field, std::string_view(heading).substr(kNames<Field>[number].size()));
      if (!unit) continue;
      if (candidate.columns[field] && field != Field::jobid) candidate.repeated.push_back(field);
      candidate.columns.by_field[number] = {index, std::move(*unit)};
    }
  }
  return candidate;
}

// Says what is wrong with a row that has some of sacct's headings, but is not the header of a trace.
std::optional<std::string> problem_with_sacct(const Candidate& candidate) {
  using enum Field;
  const std::array own_to_sacct{jobid, jobname, alloctres, elapsed, elapsedraw};
  if (candidate.lacks(own_to_sacct).size() < own_to_sacct.size()) {
    std::vector<std::string> lacking = candidate.lacks(std::array{jobid, submit, alloctres});
    const Columns& has = candidate.columns;
    if (!has[elapsed] && !has[elapsedraw] && !(has[start] && has[end])) lacking.emplace_back("elapsed");
    return "lacks a column: " + join(lacking, ", ");
  }
  const std::string row = candidate.columns.headings.size() == 1 ? candidate.columns.headings[0] : "";
  if (row.starts_with("JobID ")) return "has spaces between its columns, because it was made without -P";
  return std::nullopt;
}

}  // namespace

Result<Header> find_header(std::string_view text) {
  std::string nearest = "no row is a header";
  std::optional<std::string> sacct_problem;
  const std::vector<Field>& own_fields = layouts()[0].required;
  size_t fewest_lacking = own_fields.size();
  for (const char delimiter : {',', ';', '\t', '|'}) {
    CsvReader rows(text, delimiter);
    for (size_t count = 0; count < kMaxTitleRows; ++count) {
      const auto found = rows.next();
      if (!found && delimiter == ',' && fewest_lacking == own_fields.size())
        nearest = formatted("no row is a header (line {}: {})", rows.line(), found.error().message);
      if (!found || !*found) break;
      Candidate candidate = as_header(rows.cells());
      const auto layout = std::ranges::find_if(
          layouts(), [&](const Layout& one) { return candidate.lacks(one.required).empty(); });
      if (layout != layouts().end()) {
        if (const auto twice = candidate.keep_only(*layout))
          return fail(ErrorCode::invalid, "line {}: two columns are called {}; rename one", rows.line(),
                      to_string(*twice));
        // sacct quotes nothing, so a quote in a job's name would swallow the rows up to the next one.
        if (layout->format == Format::sacct && delimiter == '|') rows.ignore_quotes();
        return Header{std::move(candidate.columns), std::move(rows)};
      }
      if (auto problem = problem_with_sacct(candidate); problem && !sacct_problem)
        sacct_problem = formatted("line {}: this output of sacct {}", rows.line(), *problem);
      const auto lacking = candidate.lacks(own_fields);
      if (lacking.size() >= fewest_lacking) continue;
      fewest_lacking = lacking.size();
      nearest = formatted("line {}: the header lacks {}", rows.line(), join(lacking, " and "));
    }
  }
  constexpr std::string_view kSacct = "`sacct -P --format=JobID,User,Submit,Elapsed,Timelimit,AllocTRES`";
  if (sacct_problem && fewest_lacking > 1)
    return fail(ErrorCode::invalid, "{}; make it with {}", *sacct_problem, kSacct);
  return fail(ErrorCode::invalid,
              "{}; a trace is CSV text that starts with the row arrival,size,duration, or the output of {} "
              "with its header",
              nearest, kSacct);
}

}  // namespace berth::replay
