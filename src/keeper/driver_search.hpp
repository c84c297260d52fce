#pragma once

#include <optional>
#include <string>

namespace berth {

/// Whether the file is a shared library for this kind of machine.
[[nodiscard]] bool is_loadable_library(const std::string& path);

/// The folder in which the dynamic loader would find this library of NVIDIA's, for a program that has this
/// LD_LIBRARY_PATH and no cap. `berth` is linked statically, so it cannot ask the loader.
[[nodiscard]] std::optional<std::string> find_driver_folder(const std::string& library,
                                                            std::string_view search_path);

}  // namespace berth
