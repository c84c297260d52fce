#include "queue/param_file.hpp"

#include <algorithm>

#include "base/csv.hpp"
#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "job/shell_line.hpp"
#include "queue/grid_text.hpp"

namespace berth {
namespace {

constexpr size_t kMaxRowsAboveHeader = 20;

bool is_numeric(std::string_view cell) {
  return cell.find_first_not_of("0123456789+-.,eE% \t") == std::string_view::npos &&
         cell.find_first_of("0123456789") < cell.find_first_of("eE");
}

// In a file with one column, quotes tell a value from a blank line or a repeat of the header.
bool is_one_quoted_cell(const CsvReader& row) { return row.cells().size() == 1 && row.quoted(0); }

bool is_blank_row(const CsvReader& row) {
  return !is_one_quoted_cell(row) && std::ranges::all_of(row.cells(), &std::string_view::empty);
}

// `batch size` becomes `batch_size`, `val/loss` becomes `val_loss`, and `Memory (GB)` becomes `Memory_GB`.
std::string name_in_heading(std::string_view heading) {
  std::string name(heading.substr(0, 4 * kMaxNameCharacters));
  std::ranges::replace(name, ' ', '_');
  if (is_param_name(name)) return name;
  std::string cleaned;
  for (const char letter : name) {
    if (letter != '_' && is_param_name(std::string{'a', letter})) {
      cleaned += letter;
    } else if (!cleaned.empty() && !cleaned.ends_with('_')) {
      cleaned += '_';
    }
  }
  if (cleaned.ends_with('_')) cleaned.pop_back();
  return cleaned.empty() || is_param_name(cleaned) ? cleaned : '_' + cleaned;
}

/// The text that may name the parameters.
class NamingText {
 public:
  explicit NamingText(std::string_view command) : text_(lowercase(command)) {}

  [[nodiscard]] bool has_in_braces(std::string_view name) const {
    const std::string opening = '{' + lowercase(name);
    return text_.find(opening + '}') != std::string::npos ||
           text_.find(opening + "...}") != std::string::npos;
  }
  [[nodiscard]] bool uses(std::string_view heading) const {
    const std::string name = name_in_heading(heading);
    if (name.empty()) return false;
    const std::string variable = lowercase(param_variables({{name}})[0].name);
    const size_t at = text_.find(variable);
    const bool has_variable =
        at != std::string::npos && !is_param_name(std::string{'a', text_[at + variable.size()]});
    return has_variable || has_in_braces(name) || has_in_braces(heading);
  }

 private:
  std::string text_;
};

struct ParamHeader {
  /// `row` has just read the header, and `rest` is to read the rows below it.
  ParamHeader(const CsvReader& row, CsvReader rest, const NamingText& command)
      : headings(row.cells().begin(), row.cells().end()),
        width(headings.size() - static_cast<size_t>(std::ranges::count(headings, ""))),
        used(std::ranges::count_if(headings, [&](const std::string& cell) { return command.uses(cell); })),
        line(row.line()),
        below(std::move(rest)) {}

  std::vector<std::string> headings;
  /// How many of the headings are not empty, and how many the command uses.
  size_t width;
  std::ptrdiff_t used;
  size_t line;
  CsvReader below;
  size_t rows_above = 0;
  /// The comment above this row could be the header instead.
  bool is_in_doubt = false;
};

// numpy writes its header as a comment. `first` is the first row that is no comment.
std::optional<ParamHeader> header_in_comment(std::string_view comment, ParamHeader& first,
                                             const CsvReader& at_first, const NamingText& command) {
  CsvReader row(comment, at_first.delimiter());
  if (comment.empty() || !row.take_row() || row.cells().size() != first.headings.size()) return std::nullopt;
  ParamHeader header(row, at_first, command);
  header.line = first.line - 1;
  // A value such as `(lr)` would be cleaned to a name too, so beside such a comment only a plain name counts.
  const auto is_used_name = [&](const std::string& cell) {
    return is_param_name(cell) && command.uses(cell);
  };
  const bool comment_has_only_names = header.used > 0 && std::ranges::all_of(header.headings, is_param_name);
  if (comment_has_only_names ? std::ranges::any_of(first.headings, is_used_name) : first.used > 0)
    return std::nullopt;
  if (header.used > 0 || std::ranges::any_of(first.headings, is_numeric)) return header;
  first.is_in_doubt = header.width > 1 && std::ranges::all_of(header.headings, is_param_name);
  return std::nullopt;
}

// The header is the first row. A later row is the header only if the command uses one of its names and the
// rows above it cannot be data, because they have fewer cells or are one cell and a blank line.
Result<ParamHeader> find_param_header(std::string_view text, char delimiter, const NamingText& command) {
  std::optional<ParamHeader> first;
  std::string_view comment;
  size_t widest = 0;
  bool follows_blank = false;
  CsvReader rows(text, delimiter);
  for (size_t count = 0; count < kMaxRowsAboveHeader && !rows.is_at_end();) {
    if (const auto taken = rows.take_comment()) {
      comment = *taken;
      continue;
    }
    const CsvReader before = rows.remainder();
    if (auto taken = rows.take_row(); !taken) {
      if (first) break;
      return fail(ErrorCode::invalid, "line {}: {}", rows.line(), taken.error().message);
    }
    if (is_blank_row(rows)) {
      follows_blank = true;
      continue;
    }
    ParamHeader row(rows, rows.remainder(), command);
    row.rows_above = count++;
    auto commented = first ? std::nullopt : header_in_comment(comment, row, before, command);
    if (commented) return std::move(*commented);
    if (row.used > 0 && (row.width > widest || (follows_blank && widest == 1))) return row;
    widest = std::max(widest, row.width);
    follows_blank = false;
    if (!first) first = std::move(row);
  }
  if (first) return std::move(*first);
  return fail(ErrorCode::invalid, "it has no header; give CSV text whose first row names the parameters");
}

// The delimiter is the one that gives the header the most of the command's names, and then the most cells.
Result<ParamHeader> find_param_header(std::string_view text, const NamingText& command) {
  Result<ParamHeader> best = find_param_header(text, ',', command);
  const auto rank = [](const ParamHeader& header) { return std::pair(header.used, header.headings.size()); };
  for (const char delimiter : {';', '\t'}) {
    auto header = find_param_header(text, delimiter, command);
    if (header && (best ? rank(*header) > rank(*best) : header->headings.size() > 1))
      best = std::move(header);
  }
  return best;
}

Result<> check_is_csv(std::string_view text) {
  const std::string_view start = text.substr(0, 4096);
  std::vector<std::string_view> lines;
  for (std::string_view rest = start; !rest.empty();) {
    if (const std::string_view line = take_line(rest); !trim(line).empty() && line[0] != '#')
      lines.push_back(line);
  }
  const auto may_be_yaml = [](std::string_view line) { return line[0] == ' ' || is_line_of_yaml(line); };
  const bool is_yaml = !lines.empty() && is_line_of_yaml(lines[0]) && std::ranges::all_of(lines, may_be_yaml);
  const bool is_json =
      start.starts_with('{') || start.starts_with("[{") || (!lines.empty() && lines[0] == "[");
  if (!is_yaml && !is_json && !start.starts_with("PK\3\4")) return {};
  return fail(ErrorCode::invalid,
              "it is {}, which berth does not read; give CSV text with a header and a row for each job, or "
              "list the values like --param lr=0.1,0.01",
              is_json   ? "JSON"
              : is_yaml ? "YAML"
                        : "a workbook");
}

// Tables that were made for people may have a row of units below the header, and a row of totals at the end.
bool is_unit(std::string_view cell) {
  const bool is_in_brackets =
      cell.size() > 2 && is_among(std::string{cell.front(), cell.back()}, {"()", "[]"});
  return is_among(is_in_brackets ? cell.substr(1, cell.size() - 2) : cell,
                  {"", "-", "%", "ms", "sec", "MB", "GB", "MiB", "GiB"}) ||
         is_among(cell, {"(s)", "[s]", "(min)", "[min]", "(h)", "[h]"});
}

bool is_row_of_totals(const std::vector<std::string_view>& cells) {
  return cells.size() > 1 && is_among(cells[0], {"Total", "TOTAL", "Totals", "Grand Total"}) &&
         std::all_of(cells.begin() + 1, cells.end(),
                     [](std::string_view cell) { return cell.empty() || is_numeric(cell); });
}

/// Turns the rows below a header into values.
class ParamRows {
 public:
  ParamRows(ParamHeader header, const CommasByColumn& commas) : header_(std::move(header)), commas_(commas) {}

  [[nodiscard]] Result<ParamFile> read(const NamingText& command) {
    if (auto named = read_names(command); !named)
      return fail(ErrorCode::invalid, "line {}: {}", header_.line, named.error().message);
    while (!rows_.is_at_end()) {
      if (rows_.take_comment()) {
        ++comments_;
      } else if (auto added = rows_.take_row().and_then([&] { return add_row(); }); !added) {
        return fail(ErrorCode::invalid, "line {}: {}", rows_.line(), added.error().message);
      }
    }
    if (file_.axis.rows == 0)
      return fail(ErrorCode::invalid,
                  "it has no rows below its header, apart from comments; add one for each job");
    note_skipped(header_.rows_above, "above the header");
    note_skipped(comments_, "commented out with #");
    note_skipped(repeats_, "repeating the header");
    return std::move(file_);
  }

 private:
  void note_skipped(size_t count, std::string_view which) {
    if (count > 0)
      file_.notes.push_back(formatted("skipped {} row{} {}", count, count == 1 ? "" : "s", which));
  }

  [[nodiscard]] Result<> read_names(const NamingText& command) {
    if (header_.is_in_doubt)
      return fail(ErrorCode::invalid,
                  "this row or the comment above it could be the header; remove the comment, or its #");
    if (header_.width > kMaxParams)
      return fail(ErrorCode::invalid, "there are over {} parameters; leave some out", kMaxParams);
    for (const std::string& heading : header_.headings) {
      // pandas writes its row numbers under an empty heading.
      if (heading.empty()) continue;
      if (is_numeric(heading))
        return fail(
            ErrorCode::invalid,
            "{} is a number, so this row is no header; start the file with a row that names the parameters",
            quote(heading));
      const std::string& name = file_.axis.names.emplace_back(name_in_heading(heading));
      if (auto fine = check_param_name(name.empty() ? heading : name); !fine) return fine;
      if (name == heading || command.has_in_braces(name)) continue;
      const std::string renaming = formatted("the column {} is the parameter {{{}}}", quote(heading), name);
      if (command.has_in_braces(heading))
        return fail(ErrorCode::invalid, "{}; write that in the command", renaming);
      file_.notes.push_back(renaming);
    }
    return {};
  }

  [[nodiscard]] Result<> add_row() {
    const std::vector<std::string_view>& cells = rows_.cells();
    const std::vector<std::string>& headings = header_.headings;
    if (is_blank_row(rows_)) return {};
    // Files that were joined repeat their header.
    if (!is_one_quoted_cell(rows_) && std::ranges::equal(cells, headings)) {
      ++repeats_;
      return {};
    }
    const bool has_units = file_.axis.rows == 0 && std::ranges::all_of(cells, is_unit);
    if (!rows_.quoted(0) && (has_units || is_row_of_totals(cells))) {
      return fail(
          ErrorCode::invalid,
          "it looks like a row of {}; put # before it, or if it is a job, put its first cell in quotes",
          has_units ? "units" : "totals");
    }
    std::vector<std::string> row;
    for (size_t column = 0; column < std::max(cells.size(), headings.size()); ++column) {
      const bool is_named = column < headings.size() && !headings[column].empty();
      if (is_named ? column >= cells.size() : column > 0 && column < cells.size() && !cells[column].empty()) {
        return fail(
            ErrorCode::invalid,
            "it has {} cells than the header in line {} names; {}, or put # before a line that is no data",
            is_named ? "fewer" : "more", header_.line,
            is_named ? "give it a value for each column" : "put a value that has a comma in quotes");
      }
      if (!is_named) continue;
      auto value = value_in(column, file_.axis.names[row.size()]);
      if (!value) return fail(std::move(value.error()));
      row.push_back(std::move(*value));
    }
    return add_checked_row(file_.axis, row);
  }

  [[nodiscard]] Result<std::string> value_in(size_t column, const std::string& name) const {
    const std::string_view cell = rows_.cells()[column];
    std::string value(rows_.quoted(column).value_or(cell));
    const bool header_is_sure = header_.used > 0 || header_.headings.size() > 1;
    if (!header_is_sure && !rows_.quoted(column) && cell.find_first_of(";\t") != std::string_view::npos)
      return fail(ErrorCode::invalid,
                  "{} could be several cells below a title; put it in quotes, or put # before the title",
                  quote(cell));
    if (!is_numeric(cell) || cell.find_first_of(",.") == std::string_view::npos) return value;
    auto found = commas_.find(lowercase(name));
    if (found == commas_.end()) found = commas_.find("");
    const Commas commas = found == commas_.end() ? Commas::unknown : found->second;
    const bool has_one_comma = std::ranges::count(cell, ',') == 1;
    if (commas == Commas::decimal) {
      if (!has_one_comma || cell.find_first_of(". ") != std::string_view::npos)
        return fail(ErrorCode::invalid,
                    "{} is no number with a decimal comma, as --commas says of {}; write it like 1234,5",
                    quote(cell), name);
      value[value.find(',')] = '.';
    }
    // Spreadsheets put semicolons or tabs between cells where the comma is the decimal mark.
    if (commas == Commas::unknown && has_one_comma && rows_.delimiter() != ',' &&
        cell.find_first_of(". ", cell.find(',')) == std::string_view::npos) {
      return fail(
          ErrorCode::invalid,
          "{0} could have a decimal comma or be a list; add --commas {1}=decimal to pass it on with a "
          "point, or --commas {1}=list to pass it on as it is",
          quote(cell), name);
    }
    return value;
  }

  ParamHeader header_;
  CsvReader& rows_ = header_.below;
  const CommasByColumn& commas_;
  ParamFile file_;
  size_t comments_ = 0;
  size_t repeats_ = 0;
};

}  // namespace

Result<> parse_commas(std::string_view text, CommasByColumn& commas) {
  const size_t equals = text.find('=');
  const std::string_view meaning = text.substr(equals + 1);
  if (meaning != "decimal" && meaning != "list")
    return fail(ErrorCode::invalid, "{} is not a meaning of commas; write it like lr=decimal or layers=list",
                quote(text));
  commas[equals == std::string_view::npos ? "" : lowercase(text.substr(0, equals))] =
      meaning == "list" ? Commas::list : Commas::decimal;
  return {};
}

Result<ParamFile> parse_param_file(std::string_view bytes, std::string_view command,
                                   const CommasByColumn& commas) {
  std::string text = utf8_text(bytes);
  if (auto fine = check_is_csv(text); !fine) return fail(std::move(fine.error()));
  // Excel's first line may name the delimiter. As a comment, it keeps the lines' numbers right.
  if (text.starts_with("sep=")) text.replace(0, std::min<size_t>(text.find_first_of("\r\n"), 5), "#");
  const NamingText names(command);
  return find_param_header(text, names).and_then([&](ParamHeader header) {
    return ParamRows(std::move(header), commas).read(names);
  });
}

}  // namespace berth
