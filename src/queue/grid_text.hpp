#pragma once

#include "job/grid.hpp"

namespace berth {

constexpr size_t kMaxParams = 64;
constexpr size_t kMaxParamValueBytes = 16U << 10U;

/// `lr=0.1,0.01`, `seed=1..5` or `batch=32..256:32`. A comma inside brackets is part of a value, and a value
/// in double quotes is taken as it is.
[[nodiscard]] Result<Axis> parse_param(std::string_view text);

struct ParamFile {
  Axis axis;
  /// What was read in another way than it was written.
  std::vector<std::string> notes;
};
/// Reads a CSV as a spreadsheet saved it. `used_names` are the placeholders of the command, which tell the
/// header from a title above it.
[[nodiscard]] Result<ParamFile> parse_param_file(std::string_view bytes,
                                                 const std::vector<std::string>& used_names);

}  // namespace berth
