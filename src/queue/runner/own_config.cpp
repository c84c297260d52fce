#include "queue/runner/own_config.hpp"

#include "os/file.hpp"
#include "os/log.hpp"

namespace berth {

void OwnConfig::reload() {
  const auto text = read_file(path_, 1U << 20U);
  if ((!text && errno != ENOENT) || text.value_or("") == text_) return;
  text_ = text.value_or("");
  auto config = parse_config(text_, path_);
  if (!config) return log_line(config.error().message);
  config_ = std::move(*config);
}

}  // namespace berth
