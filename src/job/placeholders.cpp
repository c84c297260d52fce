#include "job/placeholders.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <utility>

#include "base/text.hpp"

namespace berth {
namespace {

/// Follows the quotes of a shell's text, a letter at a time.
class OpenQuotes {
 public:
  void read(char letter) {
    const bool is_bare = open_.back() == '(';
    const char before = std::exchange(last_, is_escaped_ ? '\\' : letter);
    if (std::exchange(is_escaped_, false)) return;
    if (letter == '\\' && open_.back() != '\'') {
      is_escaped_ = true;
    } else if (is_bare ? letter == ')' && open_.size() > 1 : letter == open_.back()) {
      open_.pop_back();
    } else if (is_bare ? letter == '(' || letter == '"' || letter == '\''
                       : letter == '(' && open_.back() == '"' && before == '$') {
      open_ += letter;
    }
  }
  [[nodiscard]] char quote() const { return open_.back() == '(' ? '\0' : open_.back(); }
  [[nodiscard]] bool is_escaped() const { return is_escaped_; }

 private:
  /// The open quotes and parentheses, the innermost last.
  std::string open_ = "(";
  char last_ = 0;
  bool is_escaped_ = false;
};

bool is_whole_word(std::string_view before, std::string_view after, TextKind kind) {
  if (kind < TextKind::shell) return before.empty() && after.empty();
  if (before.ends_with('"') && after.starts_with('"')) {
    before.remove_suffix(1);
    after.remove_prefix(1);
  }
  constexpr std::string_view kBreaks = " \t\n;&|()<>";
  return (before.empty() || kBreaks.find(before.back()) != std::string_view::npos) &&
         (after.empty() || kBreaks.find(after.front()) != std::string_view::npos);
}

std::string for_the_shell(const Param& param, char quote) {
  if (is_plain_value(param.value)) return param.value;
  std::string variable = "${" + param_variables({param})[0].name + "}";
  if (quote == '"') return variable;
  return quote == '\'' ? "'\"" + variable + "\"'" : '"' + variable + '"';
}

}  // namespace

std::vector<Placeholder> placeholders_in(std::string_view text, TextKind kind) {
  std::vector<Placeholder> found;
  OpenQuotes quotes;
  for (size_t at = 0; at < text.size(); quotes.read(text[at++])) {
    if (text[at] != '{') continue;
    const size_t closing = text.find_first_of("{}", at + 1);
    if (closing == std::string_view::npos || text[closing] != '}') continue;
    Placeholder one{.at = at, .name = text.substr(at + 1, closing - at - 1)};
    std::string_view before = text.substr(0, at);
    std::string_view after = text.substr(closing + 1);
    if (before.ends_with('$') || !is_param_name(one.name)) continue;
    one.is_doubled = before.ends_with('{') && after.starts_with('}') && !before.ends_with("${");
    while (before.ends_with('{') && after.starts_with('}')) {
      before.remove_suffix(1);
      after.remove_prefix(1);
    }
    // Go's templates, which Docker reads, write {{.Name}}.
    one.stands_out = one.name[0] != '.' &&
                     (before.ends_with('=') || before.ends_with('/') || is_whole_word(before, after, kind));
    if (kind >= TextKind::shell) one.quote = quotes.quote();
    one.is_escaped = is_for_a_known_shell(kind) && quotes.is_escaped();
    found.push_back(one);
  }
  return found;
}

bool is_plain_value(std::string_view value) {
  return !value.empty() && std::ranges::all_of(value, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_./:+,@%-").find(static_cast<char>(letter)) != std::string::npos;
  });
}

std::vector<std::string> words_of_value(std::string_view value) {
  constexpr std::string_view kSpaces = " \t\r\n";
  std::vector<std::string> words;
  for (size_t at = value.find_first_not_of(kSpaces); at != std::string_view::npos;) {
    const size_t end = value.find_first_of(kSpaces, at);
    words.emplace_back(value.substr(at, end - at));
    at = value.find_first_not_of(kSpaces, end);
  }
  return words;
}

bool is_berths_own(std::string_view name) {
  return is_among(name, {"job", "array_index", "port", "devices"});
}

const Param* Filling::spread_by(const Placeholder& one) const {
  const bool is_own_word = one.stands_out && !one.is_doubled && find_param(params, one.name) == nullptr;
  return is_own_word ? find_param(params, one.spread_name()) : nullptr;
}

std::string Filling::text(std::string_view pattern, TextKind kind) const {
  std::string filled;
  size_t copied = 0;
  for (const Placeholder& one : placeholders_in(pattern, kind)) {
    const bool is_own = is_berths_own(one.name);
    const Param* spread = spread_by(one);
    const Param* param = spread != nullptr ? spread : find_param(is_own ? own : params, one.name);
    const bool would_have_a_meaning = is_own || param != nullptr || (is_sweep && one.stands_out);
    const bool is_literal = has_all_placeholders && one.is_doubled && would_have_a_meaning;
    if (!is_literal && (param == nullptr || (one.is_escaped && !is_own))) continue;
    filled += pattern.substr(copied, one.at - copied);
    if (is_literal) {
      filled += one.name;
    } else if (spread != nullptr) {
      filled += join(words_of_value(spread->value), " ");
    } else {
      filled += is_for_a_known_shell(kind) && !is_own ? for_the_shell(*param, one.quote) : param->value;
    }
    copied = one.end();
  }
  return filled.append(pattern.substr(copied));
}

std::vector<std::string> Filling::arguments(Words patterns) const {
  const auto has_brace = [](const std::string& word) { return word.find('{') != std::string::npos; };
  if (std::ranges::none_of(patterns, has_brace)) return {patterns.begin(), patterns.end()};
  const std::vector<TextKind> kinds = kinds_of(patterns);
  std::vector<std::string> filled;
  filled.reserve(patterns.size());
  for (size_t place = 0; place < patterns.size(); ++place) {
    const std::string& pattern = patterns[place];
    const bool may_spread = pattern.ends_with("...}") && !is_for_a_known_shell(kinds[place]);
    const auto found = may_spread ? placeholders_in(pattern) : std::vector<Placeholder>();
    if (const Param* spread =
            !found.empty() && found[0].name.size() + 2 == pattern.size() ? spread_by(found[0]) : nullptr) {
      std::ranges::move(words_of_value(spread->value), std::back_inserter(filled));
    } else {
      filled.push_back(has_brace(pattern) ? text(pattern, kinds[place]) : pattern);
    }
  }
  return filled;
}

}  // namespace berth
