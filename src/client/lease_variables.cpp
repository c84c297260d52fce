#include "client/lease_variables.hpp"

#include "base/text.hpp"

namespace berth {

void drop_lease_variables(Environment& environment) {
  if (const auto port = environment.get("BERTH_PORT")) {
    for (const char* name : kPortVariables)
      std::erase(environment.entries(), formatted("{}={}", name, *port));
  }
  const std::string caps = environment.get(kOwnCaps).value_or("");
  for (const std::string_view cap : split(caps, ' ')) std::erase(environment.entries(), cap);
  for (const char* name : {"BERTH_LEASE", "BERTH_DEVICES", "BERTH_VRAM_BYTES", "BERTH_VRAM_FRACTION",
                           "BERTH_RESULT", kOwnCaps}) {
    environment.unset(name);
  }
}

}  // namespace berth
