#pragma once

#include "ui/options.hpp"

namespace berth::slurm {

// Each returns its exit status.
Result<int> gres_command(Arguments arguments);
Result<int> health_command(Arguments arguments);

// berth runs these itself.

/// A batch script: runs one member of a submission.
Result<int> member_command(Arguments arguments);
/// Waits in the background for the end of the Slurm job that it is in, and then ends what berth ran there.
Result<int> watch_command(Arguments arguments);

}  // namespace berth::slurm
