#include "programs/berth/placeholder_check.hpp"

#include <algorithm>
#include <cctype>
#include <map>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "job/placeholders.hpp"

namespace berth {
namespace {

// Linux passes at most 128 KiB as one argument, and usually 2 MiB as arguments and variables together.
constexpr size_t kMaxArgumentBytes = (128U << 10U) - 1;
constexpr size_t kMaxBytesOfValues = 1U << 20U;
constexpr size_t kMaxPlaceholderWarnings = 8;

/// The values of one parameter that are hardest to pass on.
struct HardestValues {
  size_t longest = 0;
  /// One that a shell must get through its variable, and one that could end a string in another language.
  std::optional<std::string> not_plain;
  std::optional<std::string> ending_a_string;
  /// For `{NAME...}`: one with a word that a shell would change, one whose quotes seem meant to keep words
  /// together, and whether one has no word.
  std::optional<std::string> with_special_word;
  std::optional<std::string> with_quoted_words;
  bool has_blank = false;

  void consider(const std::string& value) {
    longest = std::max(longest, value.size());
    if (!not_plain && !is_plain_value(value)) not_plain = value;
    if (!ending_a_string && value.find_first_of("'\"`\\$;({\n\r") != std::string::npos)
      ending_a_string = value;
    if (is_plain_value(value)) return;
    std::vector<std::string> words = words_of_value(value);
    has_blank = has_blank || words.empty();
    for (std::string& word : words) {
      if (std::ranges::count(word, '"') % 2 == 1 || std::ranges::count(word, '\'') % 2 == 1 ||
          (words.size() > 1 && word.find_first_of("\"'") == 0))
        with_quoted_words = value;
      std::ranges::replace(word, '=', '-');
      if (!is_plain_value(word)) with_special_word = value;
    }
  }
};

// berth follows a shell's quotes, and no other part of its grammar. Returns the first piece of the text after
// which it could be wrong about them, or in which the shell would evaluate a value.
std::optional<std::string> first_obstacle_in(std::string_view text) {
  for (const std::string_view piece :
       {"`", "<<", "$'", "((", "[[", "$[", "$$(", "$\\", "<(", ">(", "case ", "case\t"}) {
    if (text.find(piece) != std::string_view::npos) return std::string(piece);
  }
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '#' &&
        (at == 0 || std::string_view(" \t\n;&|()").find(text[at - 1]) != std::string::npos))
      return "#";
    if (!text.substr(at).starts_with("${")) continue;
    const size_t end = text.find_first_of("}{'\"$", at + 2);
    if (end == std::string_view::npos || text[end] != '}') return "${";
  }
  return std::nullopt;
}

// Even a plain value would become a part of something else in these places.
std::optional<std::string_view> remedy_for_neighbours(std::string_view text, const Placeholder& one) {
  if (one.is_escaped && !is_berths_own(one.name)) return "remove the backslash before it, or double that";
  const std::string_view before = text.substr(0, one.at);
  const auto other = std::find_if(before.rbegin(), before.rend(), [](unsigned char letter) {
    return std::isalnum(letter) == 0 && letter != '_';
  });
  if (one.quote != '\'' && other != before.rend() && *other == '$' &&
      std::isdigit(static_cast<unsigned char>(other[-1])) == 0)
    return "write the variable before it like ${NAME}";
  // The shell takes a number before < or > for a descriptor.
  if (one.quote == 0 && before.ends_with(' ') && text.substr(one.end(), 1).find_first_of("<>") == 0)
    return "put a space after it";
  return std::nullopt;
}

/// Goes through the texts of one submission that may have placeholders.
class PlaceholderCheck {
 public:
  PlaceholderCheck(const Submission& given, bool is_queued, std::vector<std::string>& warnings)
      : given_(given), is_queued_(is_queued), warnings_(warnings) {
    for (const Axis& axis : given.grid.axes) {
      names_.insert(names_.end(), axis.names.begin(), axis.names.end());
      std::vector<HardestValues> columns(axis.names.size());
      for (std::uint64_t row = 0; row < axis.rows; ++row) {
        Params params;
        axis.add_params(row, params);
        for (size_t column = 0; column < columns.size(); ++column)
          columns[column].consider(params[column].value);
      }
      for (size_t column = 0; column < columns.size(); ++column) {
        // Each value is in two variables.
        bytes_of_values_ += 2 * columns[column].longest;
        values_[lowercase(axis.names[column])] = std::move(columns[column]);
      }
    }
  }

  [[nodiscard]] Result<> check_command() {
    const Command& command = given_.command;
    const std::vector<TextKind> kinds = kinds_of(command.arguments);
    for (size_t place = 0; place < kinds.size(); ++place) {
      if (auto fine = check_text(command.arguments[place], kinds[place]); !fine) return fine;
    }
    for (const std::string* hook : {&command.ready, &command.on_cancel, &command.on_demand}) {
      if (auto fine = check_text(*hook, TextKind::shell); !fine) return fine;
    }
    if (bytes_of_values_ <= kMaxBytesOfValues) return {};
    return fail(
        ErrorCode::invalid,
        "a job's values would take {} KiB in its arguments and variables, and the limit is 1 MiB; put the "
        "long ones in files, and give their names",
        bytes_of_values_ >> 10U);
  }

  /// A job's name and log are settled before it has a port or devices.
  [[nodiscard]] Result<> check_name_and_output() {
    is_before_start_ = true;
    return check_text(given_.request.name, TextKind::data).and_then([&] {
      return check_text(given_.output, TextKind::data);
    });
  }

  void check_on_done() {
    for (const Placeholder& one : placeholders_in(given_.on_done)) {
      if (is_berths_own(one.name) || values_.contains(lowercase(one.name)))
        warn(
            formatted("{{{}}} stays as it is in --on-done, which runs once for all the jobs; $BERTH_JOBS has "
                      "their numbers",
                      one.name));
    }
  }

  [[nodiscard]] Result<> check_text(std::string_view text, TextKind kind) {
    size_t bytes = text.size();
    std::map<std::string_view, Placeholder> last_of_each;
    for (const std::string& name : names_) {
      if (kind == TextKind::data && text.find('{' + name + ':') != std::string_view::npos)
        warn(formatted("{} stays as it is, since a placeholder takes no format; write {{{}}}", quote(text),
                       name));
    }
    for (const Placeholder& one : placeholders_in(text, kind)) {
      if (one.is_doubled) continue;
      const auto values = values_.find(lowercase(one.name));
      if (const auto spread = values_.find(lowercase(one.spread_name()));
          values == values_.end() && spread != values_.end()) {
        if (auto fine = check_spread(text, kind, one, spread->second); !fine) return fine;
        bytes += spread->second.longest;
        continue;
      }
      if (values == values_.end() && (!is_berths_own(one.name) || why_unknown(one.name))) {
        if (auto fine = check_unfilled(one, text); !fine) return fine;
        continue;
      }
      // A program may have these in an f-string, and be no sweep at all.
      const bool is_common_variable = !is_before_start_ && is_among(one.name, {"devices", "job"});
      if (kind == TextKind::program ||
          (is_common_variable && !one.stands_out && text.find_first_of(" (") != std::string::npos))
        warn(formatted("berth replaces {{{0}}} inside {1}; to keep it, write {{{{{0}}}}}", one.name,
                       quote(text)));
      if (const auto remedy = is_for_a_known_shell(kind) ? remedy_for_neighbours(text, one) : std::nullopt)
        return fail(ErrorCode::invalid,
                    "the shell would join the value of {{{}}} to what is beside it in {}; {}", one.name,
                    quote(text), *remedy);
      if (values == values_.end()) continue;
      bytes += values->second.longest;
      last_of_each[one.name] = one;
    }
    for (const auto& [name, one] : last_of_each) {
      if (auto fine = check_values_arrive(text, kind, one); !fine) return fine;
    }
    bytes_of_values_ += bytes - text.size();
    if (last_of_each.empty() || bytes <= kMaxArgumentBytes) return {};
    return fail(ErrorCode::invalid,
                "with its values, {} would be over 128 KiB, which Linux cannot pass on; put the long ones in "
                "files, and give their names",
                quote(text));
  }

 private:
  void warn(std::string line) {
    if (warnings_.size() < kMaxPlaceholderWarnings && std::ranges::count(warnings_, line) == 0)
      warnings_.push_back(std::move(line));
  }

  // Why one of berth's own placeholders has no value here.
  [[nodiscard]] std::optional<std::string_view> why_unknown(std::string_view name) const {
    if (name == "job")
      return is_queued_ ? std::nullopt : std::optional("only a job of `berth submit` has a number");
    if (name == "array_index")
      return given_.array.empty() ? std::optional("only a job of a sweep has an index") : std::nullopt;
    if (is_before_start_) return "it is known only once the job starts";
    return name == "port" && !given_.command.wants_port ? std::optional("it needs --port") : std::nullopt;
  }

  [[nodiscard]] Result<> check_unfilled(const Placeholder& one, std::string_view text) {
    const bool is_own = is_berths_own(one.name);
    const bool is_refused = one.stands_out && !given_.array.empty();
    const auto meant = one.name.size() < 3 ? std::nullopt : closest(one.name, names_);
    // Longer texts, such as programs, have braces for reasons of their own.
    const bool is_suspect =
        is_own ? one.stands_out : meant || (!names_.empty() && text.find_first_of(" (") == std::string::npos);
    if (!is_refused && !is_suspect) return {};
    const std::string why = is_own  ? std::string(why_unknown(one.name).value_or(""))
                            : meant ? formatted("it is no parameter (did you mean {{{}}}?)", *meant)
                            : names_.empty()
                                ? "the sweep has no parameters"
                                : "the only parameters are " + printable(join(names_, ", "), 200);
    if (is_refused) {
      return fail(
          ErrorCode::invalid,
          "{{{0}}} would not be filled in, because {1}; {2}write {{{{{0}}}}} to pass on the text {{{0}}}",
          one.name, why, is_own ? "" : "declare it with --param or in the header of a --param-file, or ");
    }
    warn(formatted("{{{}}} stays as it is, because {}", one.name, why));
    return {};
  }

  [[nodiscard]] Result<> check_spread(std::string_view text, TextKind kind, const Placeholder& one,
                                      const HardestValues& values) const {
    const std::string_view around = " \t\n;&|()";
    const bool is_word_of_shell =
        kind >= TextKind::shell && one.quote == 0 && !one.is_escaped &&
        (one.at == 0 || around.find(text[one.at - 1]) != std::string_view::npos) &&
        (one.end() == text.size() || around.find(text[one.end()]) != std::string_view::npos);
    const bool is_argument = kind == TextKind::data && one.at == 0 && one.end() == text.size();
    if (is_before_start_ || (!is_argument && !is_word_of_shell))
      return fail(ErrorCode::invalid,
                  "{{{}}} makes separate words, so it cannot be part of {}; give it as an argument of its "
                  "own without "
                  "quotes, or write {{{}}}",
                  one.name, quote(text), one.spread_name());
    if (const auto& arguments = given_.command.arguments;
        values.has_blank && !arguments.empty() &&
        std::ranges::all_of(arguments, [](const std::string& word) { return word.ends_with("...}"); }))
      return fail(ErrorCode::invalid,
                  "the command would be empty for one value of {{{}}}; name the program before it", one.name);
    if (values.with_quoted_words)
      return fail(ErrorCode::invalid,
                  "{{{}}} splits {} at every space, whatever its quotes; make a value with spaces a "
                  "parameter of its own",
                  one.name, quote(*values.with_quoted_words));
    if (is_argument || !values.with_special_word) return {};
    return fail(ErrorCode::invalid,
                "the value {} of {{{}}} could be changed or run as code by the shell; write `bash -c '... "
                "\"$@\"' bash {{{}}}`",
                quote(*values.with_special_word), one.name, one.name);
  }

  [[nodiscard]] Result<> check_values_arrive(std::string_view text, TextKind kind,
                                             const Placeholder& last) const {
    const HardestValues& values = values_.at(lowercase(last.name));
    if (kind == TextKind::data || !values.not_plain) return {};
    const std::string variable = param_variables({{std::string(last.name)}})[0].name;
    const auto refuse = [&](const std::string& value, std::string_view place, std::string_view remedy) {
      return fail(ErrorCode::invalid, "the value {} of {{{}}} could be changed or run as code {}; {}",
                  quote(value), last.name, place, remedy);
    };
    if (kind == TextKind::shell) {
      if (const auto obstacle = first_obstacle_in(text.substr(0, last.at)))
        return refuse(*values.not_plain, formatted("after the {} in the shell's text", trim(*obstacle)),
                      formatted("use the variable there, as \"${}\"", variable));
      kind = kind_within(text, text.substr(last.at, last.end() - last.at));
    }
    if (kind > TextKind::shell) {
      return refuse(*values.not_plain, "by a shell that another program starts",
                    formatted("use the variable there, as \"${}\", or if that shell lacks the job's "
                              "variables, write `bash -c '... \"$1\"' bash {{{}}}`",
                              variable, last.name));
    }
    if (kind != TextKind::program || !values.ending_a_string) return {};
    return refuse(*values.ending_a_string, "inside the text of a program",
                  formatted("read the variable {} there, or give {{{}}} as an argument of its own", variable,
                            last.name));
  }

  const Submission& given_;
  bool is_queued_;
  bool is_before_start_ = false;
  std::vector<std::string>& warnings_;
  std::vector<std::string> names_;
  /// By the parameter's name in lower case.
  std::map<std::string, HardestValues> values_;
  size_t bytes_of_values_ = 0;
};

}  // namespace

Result<> check_placeholders(const Submit& submit, std::vector<std::string>& warnings) {
  PlaceholderCheck check(submit.submission, true, warnings);
  for (std::string_view lines = submit.lines; !lines.empty();) {
    const std::string_view line = take_line(lines);
    if (line.find('{') == std::string_view::npos) continue;
    if (auto fine = check.check_text(line, TextKind::shell); !fine)
      return fail(ErrorCode::invalid, "in the line {}: {}", quote(line), fine.error().message);
  }
  check.check_on_done();
  return check.check_command().and_then([&] { return check.check_name_and_output(); });
}

std::vector<std::string> warn_of_placeholders(const Command& command) {
  Submission alone;
  alone.command = command;
  std::vector<std::string> warnings;
  if (auto fine = PlaceholderCheck(alone, false, warnings).check_command(); !fine)
    warnings.push_back(fine.error().message);
  return warnings;
}

}  // namespace berth
