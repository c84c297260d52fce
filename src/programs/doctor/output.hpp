#pragma once

#include <vector>

#include "programs/doctor/finding.hpp"
#include "ui/console.hpp"

namespace berth {

/// In the order of their topics, without those that only repeat an earlier one.
[[nodiscard]] std::vector<Finding> arranged(std::vector<Finding> findings);
[[nodiscard]] Level worst_of(const std::vector<Finding>& findings);

[[nodiscard]] std::string findings_as_text(const std::vector<Finding>& findings, const Display& display);
/// For a bug report: without quotations, and with the home folder and the host's name masked in paths.
[[nodiscard]] std::string findings_as_json(const std::vector<Finding>& findings);

}  // namespace berth
