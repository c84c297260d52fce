#include "keeper/cap_libraries.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "cap/ledger_layout.hpp"
#include "cap/library_search.hpp"
#include "os/paths.hpp"

namespace berth {
namespace {

// The loader looks into subfolders for builds that suit the processor, and a linker does not. So code that is
// linked during a job, as Triton's is, is linked against the real driver. glibc has `tls` up to version 2.36,
// and the other from 2.33 on, but only for x86-64.
constexpr const char* kOldSubfolder = "tls";
constexpr const char* kNewSubfolders = "glibc-hwcaps";
constexpr const char* kNewSubfolder = "glibc-hwcaps/x86-64-v2";
#ifdef __x86_64__
constexpr const char* kCapSubfolder = kOldSubfolder;
#else
constexpr const char* kCapSubfolder = ".";
#endif

constexpr size_t kMaxCapLibraryBytes = 64U << 20U;

bool allows_programs(const std::string& path) {
  struct statvfs mount {};
  return statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) == 0;
}

// A library that is on the search path and does not load would fail the job, so each is checked first.
Result<WrappedLibrary> find_library(WrappedLibrary library, const Environment& environment) {
  library.own_file = sibling_program("../lib/berth/" + library.own_file);
  const std::string soname = formatted("{}.1", library.name);
  library.real_file =
      cap::find_real_library(soname.c_str(), environment.get("LD_LIBRARY_PATH").value_or("").c_str()).data();
  if (library.real_file.empty())
    return fail(ErrorCode::no_device, "the driver's {} was not found; add its folder to LD_LIBRARY_PATH",
                soname);
  if (!library.real_file.starts_with('/')) library.real_file.insert(0, current_folder().value_or(".") + '/');
  if (!cap::is_loadable_library(library.own_file.c_str()) || !allows_programs(library.own_file))
    return fail(ErrorCode::system, "{} is missing or cannot be loaded; install berth again",
                quote(library.own_file));
  return library;
}

// Another job may be making the same entries.
Result<> made(int result, const std::string& path) {
  return result == 0 || errno == EEXIST ? Result<>() : system_failure("make " + path);
}

Result<> add_link(const std::string& path, const std::string& target) {
  return made(symlink(target.c_str(), path.c_str()), path);
}

Result<> add_readable_folder(const std::string& path) {
  return made(mkdir(path.c_str(), 0755), path).map([&] { chmod(path.c_str(), 0755); });
}

Result<> add_readable_file(const std::string& path, std::string_view content) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0755));
  return file && fchmod(file.get(), 0755) == 0 && write_all(file.get(), content)
             ? Result<>()
             : system_failure("make " + path);
}

// `add` puts one of the two files at a path: the real library or the cap's. The real one comes first, since a
// program that found the cap's without it would not start.
template <typename Add>
Result<> lay_out(const std::string& folder, const std::vector<WrappedLibrary>& libraries, const Add& add) {
  Result<> outcome =
      add_readable_folder(folder)
          .and_then([&] { return add_readable_folder(formatted("{}/{}", folder, kOldSubfolder)); })
          .and_then([&] { return add_readable_folder(formatted("{}/{}", folder, kNewSubfolders)); })
          .and_then([&] {
            return add_link(formatted("{}/{}", folder, kNewSubfolder), formatted("../{}", kOldSubfolder));
          });
  for (const WrappedLibrary& library : libraries) {
    const std::string path = formatted("{}/{}/{}", folder, kCapSubfolder, library.name);
    outcome = outcome
                  .and_then([&] {
                    return add(formatted("{}/{}", folder, library.real_name), library.real_file, false);
                  })
                  .and_then([&] { return add(path + ".1", library.own_file, true); })
                  .and_then([&] { return add_link(path, formatted("{}.1", library.name)); });
  }
  return outcome;
}

}  // namespace

Result<CapLibraries> CapLibraries::find(const Environment& environment, bool with_nvml) {
  auto cuda = find_library({"libcuda.so", cap::kRealDriverName, "libberth-cap-cuda.so"}, environment);
  if (!cuda) return fail(std::move(cuda.error()));
  CapLibraries found;
  found.libraries_.push_back(std::move(*cuda));
  if (!with_nvml) return found;
  // A job is capped all the same without NVML, which a Jetson lacks.
  if (auto nvml = find_library({"libnvidia-ml.so", cap::kRealNvmlName, "libberth-cap-nvml.so"}, environment))
    found.libraries_.push_back(std::move(*nvml));
  return found;
}

std::string CapLibraries::shared_folder() const {
  StableHash hash;
  for (const WrappedLibrary& library : libraries_) hash.add(library.own_file).add(library.real_file);
  return formatted("{}/libraries-{:x}", runtime_folder_, hash.value());
}

Result<Fd> CapLibraries::link() const {
  const std::string folder = shared_folder();
  const auto take_lock = [&] {
    Fd lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    flock(lock.get(), LOCK_SH);
    return lock;
  };
  Fd lock = take_lock();
  // A cleaner of /tmp may have removed any of the links while no job held the lock.
  const auto is_linked = [&](const WrappedLibrary& library) {
    const char* subfolder = kCapSubfolder == kOldSubfolder ? kNewSubfolder : kCapSubfolder;
    return faccessat(lock.get(), library.real_name, F_OK, 0) == 0 &&
           faccessat(lock.get(), formatted("{}/{}", subfolder, library.name).c_str(), F_OK, 0) == 0;
  };
  if (std::ranges::all_of(libraries_, is_linked)) return lock;
  const auto add = [](const std::string& path, const std::string& file, bool /*is_own*/) {
    return add_link(path, file);
  };
  return lay_out(folder, libraries_, add).map(take_lock);
}

Result<> CapLibraries::copy_into(const std::string& folder) const {
  if (!allows_programs(runtime_folder_))
    return fail(ErrorCode::system, "{} is on a file system that allows no programs", runtime_folder_);
  return lay_out(folder, libraries_,
                 [](const std::string& path, const std::string& file, bool is_own) -> Result<> {
                   const auto content = is_own ? read_file(file, kMaxCapLibraryBytes) : "";
                   return content ? add_readable_file(path, *content) : system_failure("read " + file);
                 });
}

}  // namespace berth
