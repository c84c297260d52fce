#pragma once

#include <string>
#include <vector>

#include "os/environment.hpp"

namespace berth {

/// One job's value of one of its sweep's parameters.
struct Param {
  std::string name;
  std::string value;
};
using Params = std::vector<Param>;

/// Names are the same in any case, since a spreadsheet's headings often are not typed like the command.
[[nodiscard]] const Param* find_param(const Params& params, std::string_view name);
/// `lr=0.1 model=s`
[[nodiscard]] std::string describe(const Params& params);
/// BERTH_PARAM_NAME for each, with the name in upper case and also as it was given.
[[nodiscard]] Variables param_variables(const Params& params);

/// The names in braces that the text has, whether or not they are parameters.
[[nodiscard]] std::vector<std::string> placeholders_in(std::string_view text);
/// Replaces each `{NAME}` that names a parameter. What a value itself holds is never replaced.
[[nodiscard]] std::string with_params(std::string_view text, const Params& params);
/// The same for a command. In the text of a `bash -c`, a value stays one piece of text whatever it holds.
void fill_in(std::vector<std::string>& arguments, const Params& params);

}  // namespace berth
