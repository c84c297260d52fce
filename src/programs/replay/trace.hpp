#pragma once

#include "programs/replay/workload.hpp"

namespace berth::replay {

/// A CSV file's bytes, with berth's own columns or Alibaba's. An error names its line.
[[nodiscard]] Result<Workload> parse_trace(std::string_view bytes);

/// `-` is standard input.
[[nodiscard]] Result<Workload> load_trace(const std::string& path);

}  // namespace berth::replay
