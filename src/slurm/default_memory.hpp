#pragma once

#include <string>
#include <string_view>

namespace berth::slurm {

/// Whether Slurm gives a job that names no memory all the memory of its node, so that no other job can share
/// that node or its cards. That is Slurm's own default. The arguments are what `scontrol show config` and
/// `scontrol --oneliner show partition` print; `partitions` is a list with commas, or empty for the default
/// one.
[[nodiscard]] bool gives_whole_node_memory(std::string_view config, std::string_view partition_lines,
                                           std::string_view partitions);

}  // namespace berth::slurm
