#pragma once

#include <span>
#include <string_view>

namespace berth {

struct PageFile {
  std::string_view name;
  std::string_view content;
};

/// The files in page/, which embed.cmake builds in.
[[nodiscard]] std::span<const PageFile> page_files();

}  // namespace berth
