#include "slurm/default_memory.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth::slurm {
namespace {

// Reads `Name=value` among other words, or `Name   = value` on a line of its own. Empty if it is not there.
std::string_view value_in(std::string_view text, std::string_view name) {
  for (size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
    const size_t equals = text.find_first_not_of(' ', at + name.size());
    if (equals == std::string_view::npos || text[equals] != '=') continue;
    const std::string_view rest = text.substr(std::min(text.find_first_not_of(' ', equals + 1), text.size()));
    return rest.substr(0, rest.find_first_of(" \n"));
  }
  return "";
}

// No default reads UNLIMITED.
bool has_default_memory(std::string_view settings) {
  const auto is_set = [&](std::string_view name) {
    return to_integer<std::uint64_t>(value_in(settings, name)).value_or(0) > 0;
  };
  return is_set("DefMemPerCPU") || is_set("DefMemPerNode") ||
         value_in(settings, "JobDefaults").find("DefMemPerGPU") != std::string_view::npos;
}

}  // namespace

bool gives_whole_node_memory(std::string_view config, std::string_view partition_lines,
                             std::string_view partitions) {
  if (lowercase(value_in(config, "SelectTypeParameters")).find("_memory") == std::string::npos ||
      has_default_memory(config))
    return false;
  return std::ranges::any_of(split(partition_lines, '\n'), [&](std::string_view line) {
    const bool is_meant =
        partitions.empty() ? value_in(line, "Default") == "YES"
                           : std::ranges::count(split(partitions, ','), value_in(line, "PartitionName")) > 0;
    return is_meant && !has_default_memory(line);
  });
}

}  // namespace berth::slurm
