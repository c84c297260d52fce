#include "keeper/driver_search.hpp"

#include <elf.h>

#include <cstring>

#include "base/text.hpp"
#include "client/lease_variables.hpp"
#include "os/file.hpp"
#include "os/paths.hpp"

namespace berth {
namespace {

constexpr size_t kMaxLoaderCacheBytes = 16U << 20U;

std::optional<Elf64_Ehdr> elf_header_of(const std::string& path) {
  Elf64_Ehdr header{};
  const auto bytes = read_file(path, sizeof header);
  if (!bytes || bytes->size() != sizeof header || !bytes->starts_with(ELFMAG)) return std::nullopt;
  std::memcpy(&header, bytes->data(), sizeof header);
  return header;
}

// Every format of the loader's cache holds the libraries' paths as C strings.
std::optional<std::string> find_in_loader_cache(const std::string& library) {
  const std::string cache = read_file("/etc/ld.so.cache", kMaxLoaderCacheBytes).value_or("");
  const std::string ending = '/' + library + '\0';
  for (size_t at = cache.find(ending); at != std::string::npos; at = cache.find(ending, at + 1)) {
    const size_t start = cache.rfind('\0', at) + 1;
    std::string folder = cache.substr(start, at - start);
    if (is_loadable_library(formatted("{}/{}", folder, library))) return folder;
  }
  return std::nullopt;
}

}  // namespace

bool is_loadable_library(const std::string& path) {
  static const Elf64_Ehdr own = elf_header_of("/proc/self/exe").value_or(Elf64_Ehdr{});
  const auto header = elf_header_of(path);
  return header && header->e_type == ET_DYN && header->e_machine == own.e_machine &&
         header->e_ident[EI_CLASS] == own.e_ident[EI_CLASS];
}

std::optional<std::string> find_driver_folder(const std::string& library, std::string_view search_path) {
  const auto has_it = [&](std::string_view folder) {
    return is_loadable_library(formatted("{}/{}", folder, library));
  };
  for (const std::string_view folder : split(search_path, ':')) {
    if (folder.starts_with(cap_folder_prefix()) || !has_it(folder.empty() ? "." : folder)) continue;
    return folder.starts_with('/') ? std::string(folder)
                                   : formatted("{}/{}", current_folder().value_or("."), folder);
  }
  if (auto cached = find_in_loader_cache(library)) return cached;
  for (const char* folder : {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64",
                             "/usr/lib", "/usr/lib/wsl/lib"}) {
    if (has_it(folder)) return folder;
  }
  return std::nullopt;
}

}  // namespace berth
