#pragma once

namespace berth {

struct Core;

/// Ends the hold of each job that starts alone, once its use has settled or its time is up. A job with a
/// ready command is not judged by its use; its keeper says when it is ready.
void check_starts(Core& core);

}  // namespace berth
