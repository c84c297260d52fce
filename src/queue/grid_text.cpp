#include "queue/grid_text.hpp"

#include <algorithm>
#include <cctype>

#include "base/csv.hpp"
#include "base/number_style.hpp"
#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "job/shell_line.hpp"
#include "queue/job.hpp"

namespace berth {
namespace {

constexpr size_t kMaxRowsAboveHeader = 20;

Failure too_many_values() {
  return fail(ErrorCode::invalid,
              "it makes over 1,000,000 jobs; submit it in parts, or give each job more to do");
}

Result<> check_param_name(std::string_view name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  };
  if (name.empty() || name.size() > kMaxNameCharacters ||
      std::isdigit(static_cast<unsigned char>(name[0])) != 0 || !std::ranges::all_of(name, is_allowed)) {
    return fail(ErrorCode::invalid,
                "{} cannot name a parameter; start with a letter, and use only letters, digits, _, - and .",
                quote(name));
  }
  if (is_among(lowercase(name), {"port", "devices", "array_index", "job"}))
    return fail(ErrorCode::invalid, "berth fills in {{{}}} itself; give the parameter another name", name);
  return {};
}

Result<> add_checked_row(Axis& axis, const std::vector<std::string>& row) {
  for (const std::string& value : row) {
    if (value.size() > kMaxParamValueBytes || value.find('\0') != std::string::npos)
      return fail(ErrorCode::invalid,
                  "{} is over 16 KiB or has a NUL byte; put it in a file, and give that file's name",
                  quote(value));
  }
  if (axis.rows == kMaxJobsPerSubmission) return too_many_values();
  axis.add_row(row);
  return {};
}

// Takes a value that starts with a quote off the text. Two quotes in it stand for one.
Result<std::string> take_quoted_value(std::string_view& text) {
  std::string value;
  for (size_t end = 0; (end = text.find('"', 1)) != std::string_view::npos; value += '"') {
    value += text.substr(1, end - 1);
    text.remove_prefix(end + 1);
    if (text.empty() || text[0] == ',') return value;
    if (text[0] != '"') break;
  }
  return fail(ErrorCode::invalid,
              "a value starts with a quote, but does not end with one; double any quote inside it");
}

std::string_view take_plain_value(std::string_view& text) {
  size_t length = 0;
  for (size_t depth = 0; length < text.size() && (text[length] != ',' || depth > 0); ++length) {
    if (std::string_view("[({").find(text[length]) != std::string_view::npos) ++depth;
    if (std::string_view("])}").find(text[length]) != std::string_view::npos && depth > 0) --depth;
  }
  const std::string_view value = text.substr(0, length);
  text.remove_prefix(length);
  return trim(value);
}

// `../data` and `a..b` are plain values, so only two numbers make a range.
Result<> add_value_or_range(Axis& axis, std::string_view text) {
  const size_t dots = text.find("..");
  const auto is_number = [](std::string_view part) {
    return part.find_first_not_of("+-0123456789.:e") == std::string_view::npos &&
           part.find_first_of("0123456789") != std::string_view::npos;
  };
  if (dots == std::string_view::npos || !is_number(text.substr(0, dots)) || !is_number(text.substr(dots + 2)))
    return add_checked_row(axis, {std::string(text)});
  const std::vector<std::string_view> rest = split(text.substr(dots + 2), ':');
  const auto first = to_integer<std::int32_t>(text.substr(0, dots));
  const auto last = to_integer<std::int32_t>(rest[0]);
  const auto step = rest.size() == 2 ? to_integer<std::int32_t>(rest[1]) : 1;
  if (!first || !last || !step || rest.size() > 2 || *first > *last || *step < 1) {
    return fail(
        ErrorCode::invalid,
        "{} is not a rising range of whole numbers; write it like 1..5 or 0..100:10, or list the values",
        quote(text));
  }
  // As in a shell, 01..10 keeps its leading zeros.
  const size_t width = text.starts_with('0') ? dots : 0;
  for (std::int64_t value = *first; value <= *last; value += *step) {
    if (auto added = add_checked_row(axis, {formatted("{:0{}}", value, width)}); !added) return added;
  }
  return {};
}

std::string name_in_heading(std::string_view heading) {
  std::string name(heading);
  std::ranges::replace(name, ' ', '_');
  return name;
}

// The header is the row that has the most of the command's names. Failing that, it is the first of the
// widest.
std::optional<CsvReader> find_param_header(std::string_view text,
                                           const std::vector<std::string>& used_names) {
  Params used;
  for (const std::string& name : used_names) used.push_back({name});
  std::optional<CsvReader> best;
  std::pair<std::ptrdiff_t, std::ptrdiff_t> best_score;
  for (const char delimiter : {',', ';', '\t'}) {
    CsvReader rows(text, delimiter);
    for (size_t count = 0; count < kMaxRowsAboveHeader; ++count) {
      const CsvReader before = rows;
      if (!rows.next().value_or(false)) break;
      const auto is_used = [&](std::string_view cell) {
        return find_param(used, name_in_heading(cell)) != nullptr;
      };
      const auto is_name = [](std::string_view cell) {
        return check_param_name(name_in_heading(cell)).has_value();
      };
      const std::pair score(std::ranges::count_if(rows.cells(), is_used),
                            std::ranges::count_if(rows.cells(), is_name));
      if (best && score <= best_score) continue;
      best = before;
      best_score = score;
    }
  }
  return best;
}

/// Turns the rows below a header into values.
class ParamRows {
 public:
  explicit ParamRows(const CsvReader& at_header)
      : headings_(at_header.cells().begin(), at_header.cells().end()),
        has_commas_between_cells_(at_header.delimiter() == ',') {
    for (CsvReader rows = at_header; rows.next().value_or(false);) {
      for (const std::string_view cell : rows.cells()) {
        if (is_only_a_number(cell)) numbers_.learn_from(cell);
      }
    }
  }

  [[nodiscard]] Result<> read_names() {
    for (const std::string& heading : headings_) {
      // pandas writes its row numbers under an empty heading.
      if (heading.empty()) continue;
      if (auto fine = check_param_name(file.axis.names.emplace_back(name_in_heading(heading))); !fine)
        return fine;
    }
    return {};
  }

  [[nodiscard]] Result<> add(const std::vector<std::string_view>& cells) {
    // Files that were joined repeat their header.
    if (std::ranges::equal(cells, headings_)) return {};
    std::vector<std::string> row;
    for (size_t column = 0; column < std::max(cells.size(), headings_.size()); ++column) {
      const bool is_named = column < headings_.size() && !headings_[column].empty();
      if (is_named ? column >= cells.size() : column > 0 && column < cells.size() && !cells[column].empty()) {
        return fail(ErrorCode::invalid, "it has {} cells than the header names; {}",
                    is_named ? "fewer" : "more",
                    is_named ? "give it a value for each column" : "put a value that has a comma in quotes");
      }
      if (!is_named) continue;
      auto value = value_of(cells[column]);
      if (!value) return fail(std::move(value.error()));
      row.push_back(std::move(*value));
    }
    return add_checked_row(file.axis, row);
  }

  ParamFile file;

 private:
  static bool is_only_a_number(std::string_view cell) {
    const std::string_view digits = cell.substr(0, cell.find_first_of("eE"));
    return !digits.empty() &&
           digits.find_first_not_of("0123456789.,", digits[0] == '-' ? 1 : 0) == std::string_view::npos &&
           cell.find_first_not_of("0123456789+-", digits.size() + 1) == std::string_view::npos;
  }

  // A value is text, and stays as it is. The exception is a number with a comma in it, which no program would
  // read.
  [[nodiscard]] Result<std::string> value_of(std::string_view cell) {
    if (!is_only_a_number(cell) || cell.find(',') == std::string_view::npos) return std::string(cell);
    const std::string_view sign = cell.substr(0, cell[0] == '-' ? 1 : 0);
    const Result<std::string> number = numbers_.standard(cell.substr(sign.size()));
    // Between commas, `"64,128"` is more likely a list than a number.
    const bool stays = has_commas_between_cells_ || (!number && std::ranges::count(cell, ',') > 1);
    if (!stays && !number) return fail(number.error());
    std::string value = stays ? std::string(cell) : std::string(sign) + *number;
    if (file.notes.empty()) {
      file.notes.push_back(stays ? formatted("{} is passed on as it is, with its comma", quote(cell))
                                 : formatted("numbers such as {} are passed on as {}", quote(cell), value));
    }
    return value;
  }

  std::vector<std::string> headings_;
  bool has_commas_between_cells_;
  NumberStyle numbers_{true};
};

}  // namespace

Result<Axis> parse_param(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos || trim(text.substr(equals + 1)).empty())
    return fail(ErrorCode::invalid, "{} has no values; write it like lr=0.1,0.01 or seed=1..5", quote(text));
  Axis axis{{std::string(trim(text.substr(0, equals)))}};
  if (auto fine = check_param_name(axis.names[0]); !fine) return fail(std::move(fine.error()));
  for (std::string_view rest = text.substr(equals + 1);; rest.remove_prefix(1)) {
    rest = rest.substr(std::min(rest.find_first_not_of(' '), rest.size()));
    if (rest.empty() || rest[0] == ',')
      return fail(ErrorCode::invalid,
                  "{} has an empty value; remove the comma or the space after it, or write it as \"\"",
                  quote(text));
    const Result<> added = rest[0] == '"' ? take_quoted_value(rest).and_then([&](const std::string& value) {
      return add_checked_row(axis, {value});
    })
                                          : add_value_or_range(axis, take_plain_value(rest));
    if (!added) return fail(added.error());
    if (rest.empty()) return axis;
  }
}

Result<ParamFile> parse_param_file(std::string_view bytes, const std::vector<std::string>& used_names) {
  const std::string text = plain_text(bytes);
  std::optional<CsvReader> rows = find_param_header(text, used_names);
  if (!rows || !rows->next().value_or(false))
    return fail(ErrorCode::invalid, "it has no header; give CSV text whose first row names the parameters");
  ParamRows reader(*rows);
  for (Result<> fine = reader.read_names();;) {
    if (!fine) return fail(ErrorCode::invalid, "line {}: {}", rows->line(), fine.error().message);
    const Result<bool> found = rows->next();
    if (found && !*found) break;
    fine = found.and_then([&](bool) { return reader.add(rows->cells()); });
  }
  if (reader.file.axis.rows == 0)
    return fail(ErrorCode::invalid, "it has no rows below its header; add one for each job");
  return std::move(reader.file);
}

}  // namespace berth
