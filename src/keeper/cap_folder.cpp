#include "keeper/cap_folder.hpp"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.hpp"
#include "client/lease_variables.hpp"
#include "keeper/driver_search.hpp"
#include "os/members.hpp"
#include "os/paths.hpp"
#include "os/socket.hpp"

namespace berth {
namespace {

struct WrappedLibrary {
  /// NVIDIA's name for it, without the `.1`.
  const char* name;
  const char* cap_file;
  /// The link through which the cap's library finds the real one.
  const char* link;
};
constexpr WrappedLibrary kCuda{"libcuda.so", "libberth-cap-cuda.so", "driver"};
constexpr WrappedLibrary kNvml{"libnvidia-ml.so", "libberth-cap-nvml.so", "nvml"};

// Whoever is to report on a job whose keeper was killed has this long to read its ledger.
constexpr time_t kAbandonedAfterSeconds = 3600;

std::string folder_of(Token token) { return formatted("{}{:x}", cap_folder_prefix(), token); }

std::shared_ptr<cap::LedgerHeader> map_ledger(int file, size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<cap::LedgerHeader*>(memory), [bytes](void* mapped) { munmap(mapped, bytes); }};
}

// The links to the cap's libraries go first, since a program that found one without the rest would not start.
void remove_cap_folder(const std::string& path) {
  std::vector<std::string> names = list_folder(path);
  std::partition(names.begin(), names.end(), [](const std::string& name) { return name.starts_with("lib"); });
  for (const std::string& name : names) unlink(formatted("{}/{}", path, name).c_str());
  rmdir(path.c_str());
}

Result<> add_link(int folder, const std::string& name, const std::string& target) {
  return symlinkat(target.c_str(), folder, name.c_str()) == 0 ? Result<>()
                                                              : system_failure("make the link " + name);
}

// A library that is on the search path and does not load would fail the job, so each is checked first.
Result<> link_library(int folder, const WrappedLibrary& library, const Environment& environment) {
  const std::string soname = formatted("{}.1", library.name);
  const std::string own = sibling_program(formatted("../lib/berth/{}", library.cap_file));
  struct statvfs mount {};
  if (!is_loadable_library(own) || statvfs(own.c_str(), &mount) != 0 || (mount.f_flag & ST_NOEXEC) != 0)
    return fail(ErrorCode::system, "{} is missing or cannot be loaded; install berth again", quote(own));
  const auto real = find_driver_folder(soname, environment.get("LD_LIBRARY_PATH").value_or(""));
  if (!real)
    return fail(ErrorCode::no_device, "the driver's {} was not found; add its folder to LD_LIBRARY_PATH",
                soname);
  return add_link(folder, library.link, *real)
      .and_then([&] { return add_link(folder, soname, own); })
      .and_then([&] { return add_link(folder, library.name, own); });
}

}  // namespace

Result<CapFolder> CapFolder::make(const LeaseRecord& lease, const Environment& environment) {
  if (auto ensured = ensure_own_folder(user_runtime_folder()); !ensured)
    return fail(std::move(ensured.error()));
  CapFolder folder;
  folder.path_ = folder_of(lease.token);
  if (mkdir(folder.path_.c_str(), 0700) != 0) return system_failure("make " + folder.path_);
  folder.lock_.reset(open(folder.path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // The lock also keeps systemd-tmpfiles from clearing the folder of a long job.
  flock(folder.lock(), LOCK_SH);
  auto listener = folder.add_links(environment)
                      .and_then([&] { return folder.add_ledger(lease, environment); })
                      .and_then([&] {
                        return listen_at(formatted("{}/{}", folder.path_, cap::kKeeperSocketName), 0600);
                      });
  if (!listener) {
    folder.remove();
    return fail(std::move(listener.error()));
  }
  folder.listener_ = std::move(*listener);
  return folder;
}

Result<> CapFolder::add_links(const Environment& environment) const {
  if (auto linked = link_library(lock(), kCuda, environment); !linked) return linked;
  // A job is capped all the same without NVML, which a Jetson lacks.
  std::ignore = link_library(lock(), kNvml, environment);
#ifdef __x86_64__
  // Some versions of glibc have this name for Intel's processors, in place of the kernel's.
  std::ignore = add_link(lock(), "haswell", ".");
#endif
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the string's address as a number
  const auto* platform = reinterpret_cast<const char*>(getauxval(AT_PLATFORM));
  if (platform == nullptr)
    return fail(ErrorCode::system, "this kernel does not tell the loader its platform");
  return add_link(lock(), platform, ".");
}

Result<> CapFolder::add_ledger(const LeaseRecord& lease, const Environment& environment) {
  const size_t bytes = cap::ledger_file_bytes(lease.devices.size());
  const Fd file(openat(lock(), cap::kLedgerName, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  // The space is taken now, because a write to a mapping on a full disk would kill the job.
  const int error = file ? posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)) : errno;
  errno = error;
  if (error == 0) ledger_ = map_ledger(file.get(), bytes);
  if (!ledger_) return system_failure("make its ledger in " + path_);
  ledger_->book_count = static_cast<std::uint32_t>(lease.devices.size());
  environment.get(kCapFolderVariable)
      .value_or("")
      .copy(ledger_->outer_folder.data(), ledger_->outer_folder.size() - 1);
  for (size_t index = 0; index < lease.devices.size(); ++index) {
    cap::Book& book = ledger_->books()[index];
    book.uuid = cap::parse_uuid(lease.devices[index].id);
    book.limit = lease.is_whole_gpu() ? cap::kNoLimit : lease.devices[index].bytes;
    book.ceiling = lease.extras.max_bytes;
  }
  ledger_->magic = cap::kLedgerMagic;
  return {};
}

void CapFolder::remove() const { remove_cap_folder(path_); }

Bytes counted_peak(cap::LedgerHeader& ledger) {
  Bytes peak = 0;
  for (const cap::Book& book : ledger.books()) peak = std::max(peak, book.peak.load());
  return std::min(peak, kMaxBytes);
}

void read_refusals(cap::LedgerHeader& ledger, Shortfall& shortfall) {
  if (ledger.refused_bytes != 0) shortfall.refused_bytes = std::min(ledger.refused_bytes.load(), kMaxBytes);
  shortfall.driver_refused = ledger.driver_refused;
}

void read_abandoned_cap(Token token, Outcome& outcome) {
  const Fd file(open(formatted("{}/{}", folder_of(token), cap::kLedgerName).c_str(), O_RDWR | O_CLOEXEC));
  struct stat about {};
  if (!file || fstat(file.get(), &about) != 0 || about.st_uid != geteuid()) return;
  const auto bytes = static_cast<size_t>(about.st_size);
  const auto ledger = map_ledger(file.get(), bytes);
  if (!ledger || ledger->magic != cap::kLedgerMagic || bytes != cap::ledger_file_bytes(ledger->book_count))
    return;
  read_refusals(*ledger, outcome.shortfall);
  // A lease that began as a whole GPU may have shrunk since.
  if (outcome.shortfall.refused_bytes && ledger->books()[0].limit <= kMaxBytes)
    outcome.shortfall.grown_to = ledger->books()[0].limit;
  if (counted_peak(*ledger) > outcome.peak.value_or(0)) outcome.peak = counted_peak(*ledger);
}

void remove_abandoned_caps() try {
  std::optional<Census> census;
  for (const std::string& name : list_folder(user_runtime_folder())) {
    const std::string path = formatted("{}/{}", user_runtime_folder(), name);
    if (!path.starts_with(cap_folder_prefix())) continue;
    const auto token = to_integer<Token>(path.substr(cap_folder_prefix().size()), 16);
    struct stat about {};
    if (!token || stat(path.c_str(), &about) != 0 || time(nullptr) - about.st_mtime < kAbandonedAfterSeconds)
      continue;
    const Fd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder || flock(folder.get(), LOCK_EX | LOCK_NB) != 0) continue;
    if (!census) census.emplace();
    // The folder of a job that still runs is touched, so that the next look at it is an hour away.
    if (census->marked().contains(*token)) futimens(folder.get(), nullptr);
    if (!census->marked().contains(*token)) remove_cap_folder(path);
  }
} catch (const CannotLook&) {
  // The next capped job looks again.
}

}  // namespace berth
