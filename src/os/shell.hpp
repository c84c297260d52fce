#pragma once

#include <string>
#include <vector>

namespace berth {

constexpr const char* kPosixShell = "/bin/sh";

/// The path of bash, or of the POSIX shell on a host that has no bash. People write their commands in bash,
/// and Debian's /bin/sh gives `&>` another meaning without a word.
[[nodiscard]] std::string find_shell();

/// The arguments that make `shell` run `text`.
[[nodiscard]] std::vector<std::string> shell_command(std::string text,
                                                     const std::string& shell = find_shell());

}  // namespace berth
