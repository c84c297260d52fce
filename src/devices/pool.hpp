#pragma once

#include "devices/reader.hpp"

namespace berth {

/// The host memory of each of the job's processes.
[[nodiscard]] std::vector<ProcessUse> measure_host_memory(const JobTree& job);

/// Host memory as a device. With no size, all of it. What the host cannot spare of the size shows as foreign.
[[nodiscard]] std::shared_ptr<DeviceReader> make_pool_reader(std::optional<Bytes> size, KernelRoots roots);

}  // namespace berth
