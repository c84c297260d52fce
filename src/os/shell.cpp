#include "os/shell.hpp"

#include <unistd.h>

namespace berth {

std::string find_shell() {
  for (const char* bash : {"/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash"}) {
    if (access(bash, X_OK) == 0) return bash;
  }
  return kPosixShell;
}

std::vector<std::string> shell_command(std::string text, const std::string& shell) {
  if (shell == kPosixShell) return {shell, "-c", std::move(text)};
  // With the variables of an SSH login, bash would read ~/.bashrc, which could undo the choice of card.
  return {shell, "--norc", "-c", std::move(text)};
}

}  // namespace berth
