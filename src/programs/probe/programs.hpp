#pragma once

#include <sys/types.h>

namespace berth {

/// It carries the mark of a job, under any broker.
[[nodiscard]] bool belongs_to_job(pid_t pid);
/// An X server or a compositor, which draws whether or not anybody plays.
[[nodiscard]] bool is_display_server(pid_t pid);

}  // namespace berth
