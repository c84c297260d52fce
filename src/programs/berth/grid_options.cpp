#include "programs/berth/grid_options.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/job_views.hpp"
#include "programs/berth/users_file.hpp"
#include "queue/grid_text.hpp"
#include "queue/output_files.hpp"

namespace berth {

GridOptions::GridOptions(Options& options, Submission& submission) : submission_(submission) {
  options.option("param", "NAME=VALUES",
                 "a job for each of a,b,c or 1..5, with the value as {NAME}; repeat it for a grid",
                 [this](std::string_view text) {
                   if (auto warning = warn_of_mistaken_range(text)) warnings_.push_back(std::move(*warning));
                   return parse_param(text).and_then([&](Axis axis) {
                     grid_.axes.push_back(std::move(axis));
                     return check_count();
                   });
                 });
  options.option("param-file", "FILE", "a job for each row of a CSV, whose header names the parameters",
                 [this](std::string_view text) {
                   files_[grid_.axes.size()] = text;
                   grid_.axes.push_back({.rows = 1});
                   return Result<>();
                 });
  options.option("commas", "NAME=HOW", "whether 0,1 in that column of the file is a decimal or a list",
                 [this](std::string_view text) { return parse_commas(text, commas_); });
  options.option("size-by", "NAME", "with --vram auto: learn a size for each value of this parameter",
                 [this](std::string_view text) {
                   for (const std::string_view name : split(text, ','))
                     grid_.size_by.emplace_back(trim(name));
                   return Result<>();
                 });
}

std::string GridOptions::text_with_placeholders() const {
  const Command& command = submission_.command;
  return join({join(command.arguments, " "), command.ready, command.on_cancel, command.on_demand,
               submission_.request.name, submission_.output, grid_.size_pattern},
              " ");
}

Result<> GridOptions::check_count() const {
  if (grid_.count() <= kMaxJobsPerSubmission) return {};
  return fail(ErrorCode::invalid,
              "the parameters make over 1,000,000 jobs; submit them in parts, or give each job more to do");
}

Result<> GridOptions::read_files(std::vector<std::string>& warnings) {
  for (const auto& [place, file] : files_) {
    const auto bytes = read_users_file(file, "a CSV file with a row for each job");
    if (!bytes) return fail(bytes.error());
    auto parsed = parse_param_file(*bytes, text_with_placeholders(), commas_);
    if (!parsed) return fail(ErrorCode::invalid, "{}: {}", source_name(file), parsed.error().message);
    for (const std::string& note : parsed->notes)
      warnings.push_back(formatted("{}: {}", source_name(file), note));
    grid_.axes[place] = std::move(parsed->axis);
    if (auto fine = check_count(); !fine) return fine;
  }
  return {};
}

Result<> GridOptions::check_names() const {
  const Params first = grid_.params_of(1);
  if (first.size() > kMaxParams)
    return fail(ErrorCode::invalid, "there are over {} parameters; leave some out", kMaxParams);
  std::map<std::string, std::string> by_variable;
  for (const Param& param : first) {
    const auto [other, is_new] = by_variable.emplace(param_variables({param})[0].name, param.name);
    if (!is_new) {
      return fail(ErrorCode::invalid,
                  "the parameters {} and {} have one name; give all of its values at once, like lr=0.1,0.01",
                  other->second, param.name);
    }
  }
  std::vector<std::string> needed = grid_.size_by;
  for (const Placeholder& one : placeholders_in(grid_.size_pattern)) needed.emplace_back(one.name);
  for (const auto& column : commas_) {
    if (!column.first.empty()) needed.push_back(column.first);
  }
  for (const std::string& name : needed) {
    if (find_param(first, name) == nullptr)
      return fail(ErrorCode::invalid,
                  "--vram, --size-by or --commas names {}, which is no parameter; declare it with --param",
                  quote(name));
  }
  if (!grid_.size_by.empty() && !submission_.auto_size)
    return fail(ErrorCode::invalid, "--size-by says how sizes are learned; add --vram auto");
  return {};
}

Result<> GridOptions::find_largest_size() {
  std::optional<Size> largest;
  return for_each_index(submission_, [&](std::optional<std::int64_t> index) -> Result<> {
    const Params params = grid_.params_of(index);
    const Result<Size> size = grid_.size_of(params);
    if (!size)
      return fail(ErrorCode::invalid, "--vram, for {}: {}", printable(describe(params), 200),
                  size.error().message);
    // A share always fits, so the most bytes are what has to be checked.
    const auto rank = [](Size any) { return std::pair(any.unit == Size::Unit::bytes, any.amount); };
    if (!largest || rank(*size) > rank(*largest)) submission_.request.terms.size = *(largest = *size);
    return {};
  });
}

Result<> GridOptions::complete(const RequestOptions& asked, std::vector<std::string>& warnings) {
  grid_.size_pattern = asked.size_pattern();
  if (!grid_.empty() && (submission_.command.arguments.empty() || !submission_.array.empty())) {
    return fail(ErrorCode::invalid, "{}",
                submission_.array.empty() ? "parameters need a command to go into; write it after --"
                                          : "--array and parameters are two ways to make a sweep; make the "
                                            "index one, like --param seed=1..5");
  }
  if (auto read = read_files(warnings); !read) return read;
  warnings.insert(warnings.end(), warnings_.begin(), warnings_.end());
  if (!grid_.empty()) submission_.array = {{1, 1, grid_.count()}};
  return check_names().and_then(
      [&] { return grid_.size_pattern.empty() ? Result<>() : find_largest_size(); });
}

Result<> print_members(const Submit& submit) {
  const Submission& sweep = submit.submission;
  std::string_view lines = submit.lines;
  Pages output;
  return for_each_index(
             sweep,
             [&](std::optional<std::int64_t> index) {
               const std::string_view line = lines.substr(0, lines.find('\n'));
               lines.remove_prefix(std::min(line.size() + 1, lines.size()));
               const Params params = sweep.grid.params_of(index);
               const std::string name = member_name(sweep, params, {0, index});
               const Size size =
                   sweep.grid.size_pattern.empty() ? sweep.request.terms.size : *sweep.grid.size_of(params);
               const std::string size_word = !sweep.needs_lease() ? "none"
                                             : sweep.auto_size    ? "auto"
                                             : size == Size()     ? "whole"
                                                                  : format_size(size);
               const std::vector<std::string> command = arguments_for(sweep, {0, index}, line);
               return output.add(formatted(
                   "{}\t{}\t{}{}\n", display_name(name, name == sweep.request.name ? index : std::nullopt),
                   size_word, line.empty() ? for_a_reader(command) : printable(command.back()),
                   sweep.output.empty() ? "" : '\t' + printable(planned_output(sweep, index))));
             })
      .and_then([&] { return output.finish(); })
      .map([&] { say(count_of_jobs(sweep.job_count()) + " would be queued"); });
}

}  // namespace berth
