#include "programs/doctor/finding.hpp"

#include "base/format.hpp"

namespace berth {

Finding finding_from(Topic topic, Level level, std::string_view message, std::string_view remedy) {
  // An error in a config reads "FILE:LINE: what", and what follows may repeat the line.
  constexpr std::string_view kConfigName = "config.toml:";
  const size_t name = message.find(kConfigName);
  const size_t line_end =
      name == std::string_view::npos ? name : message.find(": ", name + kConfigName.size());
  if (line_end != std::string_view::npos) {
    return {topic, level, formatted("{} has an error", message.substr(0, line_end)),
            "mend that line; new requests are refused until then, and running jobs carry on",
            std::string(message.substr(line_end + 2))};
  }
  const size_t cut = message.find("; ");
  return {topic, level, std::string(message.substr(0, cut)),
          std::string(cut == std::string_view::npos ? remedy : message.substr(cut + 2))};
}

}  // namespace berth
