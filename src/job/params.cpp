#include "job/params.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"
#include "job/command_reading.hpp"

namespace berth {
namespace {

std::string variable_of(std::string_view name, bool in_upper_case) {
  std::string variable = "BERTH_PARAM_";
  for (const unsigned char letter : name)
    variable +=
        std::isalnum(letter) == 0 ? '_' : static_cast<char>(in_upper_case ? std::toupper(letter) : letter);
  return variable;
}

// The name in the braces that open at `at`, or nothing. `${name}` is a variable of the shell.
std::string_view placeholder_at(std::string_view text, size_t at) {
  if (text[at] != '{' || (at > 0 && text[at - 1] == '$')) return {};
  const size_t end = text.find_first_of("{}", at + 1);
  return end != std::string_view::npos && text[end] == '}' ? text.substr(at + 1, end - at - 1) : "";
}

// The shell gets an unusual value only through its variable, so it never reads the value as code. `quote` is
// the quote that is open at that place, if any.
std::string for_the_shell(const Param& param, char quote) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_./:+,@%-").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!param.value.empty() && std::ranges::all_of(param.value, is_plain)) return param.value;
  std::string variable = "${" + variable_of(param.name, true) + "}";
  if (quote == '"') return variable;
  return quote == '\'' ? "'\"" + variable + "\"'" : '"' + variable + '"';
}

std::string script_with_params(std::string_view script, const Params& params) {
  std::string filled;
  // The open quotes and parentheses, the innermost last.
  std::string open = "(";
  for (size_t at = 0; at < script.size(); ++at) {
    const char letter = script[at];
    const std::string_view name = placeholder_at(script, at);
    if (const Param* param = find_param(params, name)) {
      filled += for_the_shell(*param, open.back());
      at += name.size() + 1;
      continue;
    }
    filled += letter;
    const bool is_bare = open.back() == '(';
    if (letter == '\\' && open.back() != '\'' && at + 1 < script.size()) {
      filled += script[++at];
    } else if (is_bare ? letter == ')' && open.size() > 1 : letter == open.back()) {
      open.pop_back();
    } else if (is_bare ? letter == '(' || letter == '"' || letter == '\''
                       : letter == '(' && open.back() == '"' && script[at - 1] == '$') {
      open += letter;
    }
  }
  return filled;
}

}  // namespace

const Param* find_param(const Params& params, std::string_view name) {
  const auto found = std::ranges::find_if(params, [&](const Param& param) {
    return param.name.size() == name.size() &&
           (param.name == name || lowercase(param.name) == lowercase(name));
  });
  return found == params.end() ? nullptr : &*found;
}

std::string describe(const Params& params) {
  std::vector<std::string> pairs;
  for (const auto& [name, value] : params) pairs.push_back(formatted("{}={}", name, value));
  return join(pairs, " ");
}

Variables param_variables(const Params& params) {
  Variables variables;
  for (const auto& [name, value] : params) {
    for (const bool in_upper_case : {true, false})
      variables.push_back({variable_of(name, in_upper_case), value});
  }
  return variables;
}

std::vector<std::string> placeholders_in(std::string_view text) {
  std::vector<std::string> names;
  for (size_t at = 0; at < text.size(); ++at) {
    if (const std::string_view name = placeholder_at(text, at); !name.empty()) names.emplace_back(name);
  }
  return names;
}

std::string with_params(std::string_view text, const Params& params) {
  std::string filled;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view name = placeholder_at(text, at);
    const Param* param = name.empty() ? nullptr : find_param(params, name);
    filled += param != nullptr ? std::string_view(param->value) : text.substr(at, 1);
    if (param != nullptr) at += name.size() + 1;
  }
  return filled;
}

void fill_in(std::vector<std::string>& arguments, const Params& params) {
  bool follows_shell = false;
  bool follows_c = false;
  for (std::string& word : arguments) {
    const bool is_option = word.starts_with('-');
    const bool is_script = follows_c && !is_option;
    const bool has_c = is_option && !word.starts_with("--") && word.find('c') != std::string::npos;
    follows_c = !is_script && (follows_c || (follows_shell && has_c));
    follows_shell = !is_script && (follows_shell || is_shell(base_name(word)));
    if (word.find('{') != std::string::npos)
      word = is_script ? script_with_params(word, params) : with_params(word, params);
  }
}

}  // namespace berth
