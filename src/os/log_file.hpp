#pragma once

#include "os/file.hpp"

namespace berth {

/// Opens the file that a user has named for a job's output, for appending, and makes its folders. The umask
/// decides who may read them. Empty on failure, and errno says why.
[[nodiscard]] Fd open_users_log(const std::string& path, bool starts_afresh);

}  // namespace berth
