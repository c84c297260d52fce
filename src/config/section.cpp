#include "config/section.hpp"

#include <algorithm>

// Header-only: Debian's shared build would bring the dynamic libstdc++ with it.
#define TOML_HEADER_ONLY 1
#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0
// Some of the parser's assertions fail on plain typing errors, such as "[[[", which it then goes on to
// report. With NDEBUG it would tell the compiler that they hold.
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

#include "base/text.hpp"
#include "os/shell.hpp"

namespace berth {
namespace {

struct Document {
  std::string path;
  std::vector<std::string_view> lines;
  std::optional<Error> problem;
  bool problem_is_unknown_key = false;

  [[nodiscard]] std::string_view line(size_t number) const {
    return number >= 1 && number <= lines.size() ? trim(lines[number - 1]) : "";
  }
  void reject(size_t number, std::string_view what) {
    if (!problem)
      problem = Error{ErrorCode::invalid, formatted("{}:{}: {}", printable(path), number, printable(what))};
  }
};

std::string as_written(const toml::node& node) {
  if (const auto* text = node.as_string()) return quote(text->get());
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return formatted("{}", real->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  if (node.is_array()) return "a list";
  return node.is_table() ? "a table" : "a date or time";
}

}  // namespace

struct Section::State {
  Document& document;
  const toml::table& table;
  /// "" for the top, else like "pool".
  std::string name;
  const State* parent = nullptr;
  std::vector<std::string> known;

  const toml::node* find(std::string_view key) {
    known.emplace_back(key);
    return table.get(key);
  }
};

namespace {

// Sizes and durations may be bare numbers, as on the command line.
template <typename T>
void read_quantity(Section& section, const toml::node* node, std::string_view key, T& value,
                   Result<T> (*parse)(std::string_view)) {
  if (node == nullptr) return;
  const auto parsed = parse(node->is_string() ? node->as_string()->get() : as_written(*node));
  if (parsed) value = *parsed;
  if (!parsed) section.reject(key, parsed.error().message);
}

void read_count(Section& section, const toml::node& node, std::string_view key, std::uint32_t& value,
                std::uint32_t least, std::uint32_t most) {
  const auto number = node.is_number() ? node.value<std::int64_t>() : std::nullopt;
  if (number && *number >= least && *number <= most) {
    value = static_cast<std::uint32_t>(*number);
  } else {
    section.reject(key, formatted("{} is not allowed; use a whole number from {} to {}, without quotes",
                                  as_written(node), least, most));
  }
}

std::string unknown_key(const Section::State& state, std::string_view key) {
  const std::string what =
      formatted("{} is not a key{}", quote(key), state.name.empty() ? "" : " of [" + state.name + "]");
  if (state.parent != nullptr && std::ranges::count(state.parent->known, key) > 0) {
    return what + "; move it above the first [section]";
  }
  if (const auto guess = closest(key, state.known)) return formatted("{}; did you mean {}?", what, *guess);
  return formatted("{}; remove it, or use one of: {}", what, join(state.known, ", "));
}

}  // namespace

Result<> Section::read(std::string_view text, const std::string& path, const Reader& reader) {
  Document document{path, split(text, '\n'), std::nullopt};
  // Each dot in a key is a level of nesting, for which the parser calls itself.
  constexpr std::ptrdiff_t kMaxDots = 2000;
  std::ptrdiff_t dots = 0;
  size_t number = 0;
  for (const std::string_view line : document.lines) {
    ++number;
    if (!trim(line).starts_with('#')) dots += std::ranges::count(line, '.');
    if (dots <= kMaxDots) continue;
    document.reject(
        number,
        "the file has over 2,000 dots outside its lines of comment; no key of berth's has more than one");
    return fail(*document.problem);
  }
  const toml::parse_result parsed = toml::parse(text);
  if (parsed) {
    read_table({document, parsed.table(), "", nullptr, {}}, reader);
  } else {
    const size_t line = parsed.error().source().begin.line;
    document.reject(
        line,
        formatted("`{}` is not valid TOML ({}); write each key once, with sizes, durations and words in "
                  "straight quotes, like headroom = \"512M\"",
                  printable(document.line(line), 80), parsed.error().description()));
  }
  if (document.problem) return fail(*document.problem);
  return {};
}

void Section::read_table(State state, const Reader& reader) {
  Document& document = state.document;
  const bool was_clean = !document.problem;
  Section section(state);
  reader(section);
  for (const auto& [key, node] : state.table) {
    if (std::ranges::count(state.known, key.str()) > 0) continue;
    // A misspelt key explains a missing one, so it is the better thing to report.
    if (was_clean && !std::exchange(document.problem_is_unknown_key, true)) document.problem.reset();
    document.reject(key.source().begin.line, unknown_key(state, key.str()));
  }
}

bool Section::has(std::string_view key) const { return state_.table.contains(key); }

bool Section::is_none(std::string_view key) {
  const toml::node* node = state_.table.get(key);
  if (node == nullptr || lowercase(trim(node->value_or(std::string_view()))) != "none") return false;
  state_.known.emplace_back(key);
  return true;
}

void Section::reject(std::string_view key, std::string_view problem) {
  const toml::node* node = state_.table.get(key);
  const size_t line = (node != nullptr ? node->source() : state_.table.source()).begin.line;
  state_.document.reject(line,
                         formatted("{}{}{}: {}", state_.name, state_.name.empty() ? "" : ".", key, problem));
}

void Section::bytes(std::string_view key, Bytes& value) {
  read_quantity(*this, state_.find(key), key, value, parse_bytes);
}

void Section::duration(std::string_view key, Duration& value, Duration least, Duration most) {
  const toml::node* node = state_.find(key);
  read_quantity(*this, node, key, value, parse_duration);
  if (node != nullptr && (value < least || value > most)) {
    reject(key, formatted("{} is out of range; use {} to {}", as_written(*node), format_duration(least),
                          format_duration(most)));
  }
}

void Section::limit(std::string_view key, Duration& value) {
  read_quantity(*this, state_.find(key), key, value, parse_limit);
}

void Section::count(std::string_view key, std::uint32_t& value, std::uint32_t least, std::uint32_t most) {
  if (const toml::node* node = state_.find(key)) read_count(*this, *node, key, value, least, most);
}

void Section::number(std::string_view key, double& value, double least, double most) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return;
  const auto number = node->is_number() ? node->value<double>() : std::nullopt;
  if (number && *number >= least && *number <= most) {
    value = *number;
  } else {
    reject(key, formatted("{} is not allowed; use a number of at least {} and at most {}, without quotes",
                          as_written(*node), least, most));
  }
}

void Section::flag(std::string_view key, bool& value) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return;
  if (node->is_boolean()) value = node->as_boolean()->get();
  if (!node->is_boolean())
    reject(key, formatted("{} is not allowed; use true or false, without quotes", as_written(*node)));
}

void Section::text(std::string_view key, std::string& value) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return;
  if (node->is_string()) value = node->as_string()->get();
  if (!node->is_string()) reject(key, formatted("{} is not text; put it in quotes", as_written(*node)));
}

void Section::name_or_number(std::string_view key, std::string& value) {
  const toml::node* node = state_.table.get(key);
  if (node == nullptr || !node->is_integer()) return text(key, value);
  value = as_written(*state_.find(key));
}

std::optional<size_t> Section::choice(std::string_view key, const std::vector<std::string>& words) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return std::nullopt;
  const auto word = std::ranges::find(words, lowercase(trim(node->value_or(std::string_view()))));
  if (word != words.end()) return static_cast<size_t>(word - words.begin());
  reject(key, formatted("{} is not allowed; use \"{}\"", as_written(*node), join(words, "\" or \"")));
  return std::nullopt;
}

void Section::list(std::string_view key, std::vector<std::string>& values) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return;
  const toml::array* items = node->as_array();
  if (items == nullptr || (!items->empty() && !items->is_homogeneous(toml::node_type::string))) {
    return reject(key,
                  formatted(R"({} is not a list of words; write it like ["one", "two"])", as_written(*node)));
  }
  values.clear();
  for (const toml::node& item : *items) values.push_back(item.as_string()->get());
}

void Section::counts(std::string_view key, std::vector<std::uint32_t>& values, std::uint32_t least,
                     std::uint32_t most) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return;
  if (!node->is_array())
    return reject(key, formatted("{} is not a list of numbers; write it like [13, 31]", as_written(*node)));
  values.clear();
  for (const toml::node& item : *node->as_array())
    read_count(*this, item, key, values.emplace_back(), least, most);
}

void Section::command(std::string_view key, std::vector<std::string>& words) {
  const toml::node* node = state_.table.get(key);
  if (node == nullptr || !node->is_string()) return list(key, words);
  words = shell_command(state_.find(key)->as_string()->get());
}

void Section::table(std::string_view key, const Reader& reader) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return;
  if (!node->is_table())
    return reject(key, formatted("{} is not a section; start it with a line [{}]", as_written(*node), key));
  read_table({state_.document, *node->as_table(), std::string(key), &state_, {}}, reader);
}

void Section::tables(std::string_view key, const Reader& reader) {
  const toml::node* node = state_.find(key);
  if (node == nullptr || (node->is_array() && node->as_array()->empty())) return;
  if (!node->is_array_of_tables()) {
    return reject(key, formatted("{} is not a list of sections; start each with a line [[{}]]",
                                 as_written(*node), key));
  }
  for (const toml::node& item : *node->as_array()) {
    read_table({state_.document, *item.as_table(), std::string(key), &state_, {}}, reader);
  }
}

}  // namespace berth
