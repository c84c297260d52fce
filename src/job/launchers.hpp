#pragma once

#include "job/shell_line.hpp"

namespace berth {

/// Some programs only ask a daemon to run the work, which is then no part of the job's process tree.
struct Handover {
  enum class Kind : std::uint8_t {
    none,
    /// The program waits for the work, as `docker run` does.
    attached,
    /// The program returns at once, as `docker run -d` does.
    detached,
  };
  Kind kind = Kind::none;
  /// For a detached one: how to make it wait.
  std::string_view remedy;
};

/// `words` start with the program itself, not with a wrapper such as sudo.
[[nodiscard]] Handover handover_by(Words words);

}  // namespace berth
