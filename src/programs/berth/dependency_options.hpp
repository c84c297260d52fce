#pragma once

#include "queue/job.hpp"
#include "ui/options.hpp"

namespace berth {

/// Adds --after, --after-any and --after-each. `after` stays empty unless one is given, and holds no
/// dependency for the value `none`.
void add_dependency_options(Options& options, std::optional<std::vector<Dependency>>& after);

}  // namespace berth
