#pragma once

#include "queue/messages.hpp"

namespace berth {

// A submitted job in words. `berth jobs` and the web page share them, so that they agree.

/// On each device. It is empty if that is not known yet.
[[nodiscard]] std::optional<Bytes> bytes_asked(const ListedJob& job);
/// "2 x 8G", "whole", "auto" or "none".
[[nodiscard]] std::string size_in_words(const ListedJob& job);
/// "6G (75%)", or "-".
[[nodiscard]] std::string peak_and_share(const ListedJob& job);
/// Why it waits, or did not succeed.
[[nodiscard]] std::string reason_in_words(const ListedJob& job);
/// What tells one job of a sweep from the others: its parameters, or its line of a file.
[[nodiscard]] std::string own_part(const ListedJob& job, size_t columns);
/// A line for each group.
[[nodiscard]] std::string error_groups_in_words(const std::vector<JobGroup>& groups);

}  // namespace berth
