#include "job/params.hpp"

#include <algorithm>
#include <cctype>

#include "base/format.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

std::string variable_of(std::string_view name, bool in_upper_case) {
  std::string variable = "BERTH_PARAM_";
  for (const unsigned char letter : name)
    variable +=
        std::isalnum(letter) == 0 ? '_' : static_cast<char>(in_upper_case ? std::toupper(letter) : letter);
  return variable;
}

}  // namespace

bool is_param_name(std::string_view name) {
  constexpr size_t kMaxCharacters = 64;
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  };
  return !name.empty() && name.size() <= kMaxCharacters &&
         std::isdigit(static_cast<unsigned char>(name[0])) == 0 && std::ranges::all_of(name, is_allowed);
}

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

}  // namespace berth
