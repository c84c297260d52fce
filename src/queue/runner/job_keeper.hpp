#pragma once

#include "os/paths.hpp"
#include "queue/job_order.hpp"
#include "queue/queue_paths.hpp"

namespace berth {

/// The life of a keeper of submitted jobs, in a fresh fork of the runner. On `line` it waits for an empty
/// frame before it runs anything, and exits if that is closed instead. After a job that left nothing behind
/// it sends a byte, and waits for the next order.
[[noreturn]] void keep_jobs(const QueuePaths& paths, const Paths& broker, int line, JobOrder order) noexcept;

}  // namespace berth
