#pragma once

#include <optional>
#include <string>

namespace berth {

/// A warning with its remedy, if systemd would end a process and its children when `user` logs out. `cgroup`
/// is the text of the process's /proc/PID/cgroup, and `root` is where /etc and the rest are.
[[nodiscard]] std::optional<std::string> logout_warning(const std::string& user, const std::string& cgroup,
                                                        const std::string& root = "");

}  // namespace berth
