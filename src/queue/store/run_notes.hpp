#pragma once

#include "os/sqlite/database.hpp"
#include "queue/messages.hpp"

namespace berth {

// What someone who is about to trust the results of some jobs should know, beside how they ended.

/// For each sweep with some of these jobs: the versions of the code that they last ran, if there are several.
/// It looks at the last 1,000 sweeps that ran known code, and gives at most five.
[[nodiscard]] std::vector<MixedCode> find_mixed_code(Database& database, const JobRanges& jobs);

/// The jobs that ran more than once, by why they ran again. It looks at their last 10,000 earlier attempts.
[[nodiscard]] std::vector<JobGroup> find_reruns(Database& database, const JobRanges& jobs);

}  // namespace berth
