#pragma once

#include <sys/utsname.h>

#include <string>

namespace berth {

[[nodiscard]] inline utsname this_host() {
  utsname host{};
  uname(&host);
  return host;
}

[[nodiscard]] inline std::string host_name() { return this_host().nodename; }

}  // namespace berth
