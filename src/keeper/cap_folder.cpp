#include "keeper/cap_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "client/lease_variables.hpp"
#include "os/members.hpp"
#include "os/paths.hpp"
#include "os/socket.hpp"

namespace berth {
namespace {

// Whoever is to report on a job whose keeper was killed has this long to read its ledger.
constexpr time_t kAbandonedAfterSeconds = 3600;
// A program that fails for want of memory has ended this long after the refusal. One that lives on has
// handled it.
constexpr Duration kTimeToFailAfterRefusal = std::chrono::seconds(30);

std::shared_ptr<cap::LedgerHeader> map_ledger(int file, size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<cap::LedgerHeader*>(memory), [bytes](void* mapped) { munmap(mapped, bytes); }};
}

// The folder of the capped job that this one runs inside, or an empty string.
std::string outer_cap_folder(const Environment& environment) {
  const std::string search_path = environment.get("LD_LIBRARY_PATH").value_or("");
  if (search_path.find(cap::kJobFolderPrefix) == std::string::npos) return "";
  const std::string prefix = cap_folder_prefix();
  for (const std::string_view entry : split(search_path, ':')) {
    if (entry.starts_with(prefix)) return std::string(entry.substr(0, entry.rfind('/')));
  }
  return "";
}

}  // namespace

std::string cap_folder_of(Token token, const std::string& runtime_folder) {
  return formatted("{}{}{:x}", runtime_folder, cap::kJobFolderPrefix, token);
}

void remove_job_folder(const std::string& path) {
  for (const std::string& name : list_folder(path)) {
    const std::string entry = formatted("{}/{}", path, name);
    if (unlink(entry.c_str()) != 0 && errno == EISDIR) remove_job_folder(entry);
  }
  rmdir(path.c_str());
}

Result<CapFolder> CapFolder::make(const LeaseRecord& lease, const Environment& environment,
                                  const CapLibraries& libraries, CapMode mode) {
  auto libraries_lock =
      ensure_own_folder(libraries.runtime_folder()).and_then([&] { return libraries.link(); });
  if (!libraries_lock) return fail(std::move(libraries_lock.error()));
  CapFolder folder;
  folder.libraries_lock_ = std::move(*libraries_lock);
  folder.path_ = cap_folder_of(lease.token, libraries.runtime_folder());
  if (mkdir(folder.path_.c_str(), 0700) != 0) return system_failure("make " + folder.path_);
  folder.lock_.reset(open(folder.path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  flock(folder.lock(), LOCK_SH);
  auto listener = folder.add_ledger(lease, environment, mode).and_then([&]() -> Result<Fd> {
    // The cap finds its job's folder by the path through which it was loaded.
    if (symlink(libraries.shared_folder().c_str(), (folder.path_ + kCapSearchFolder).c_str()) != 0)
      return system_failure("make a link in " + folder.path_);
    return listen_at(formatted("{}/{}", folder.path_, cap::kKeeperSocketName), 0600);
  });
  if (!listener) {
    folder.remove();
    return fail(std::move(listener.error()));
  }
  folder.listener_ = std::move(*listener);
  return folder;
}

Result<> CapFolder::add_ledger(const LeaseRecord& lease, const Environment& environment, CapMode mode) {
  const size_t bytes = cap::ledger_file_bytes(lease.devices.size());
  const Fd file(openat(lock(), cap::kLedgerName, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  // The space is taken now, because a write to a mapping on a full disk would kill the job.
  const int error = file ? posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)) : errno;
  errno = error;
  if (error == 0) ledger_ = map_ledger(file.get(), bytes);
  if (!ledger_) return system_failure("make its ledger in " + path_);
  ledger_->book_count = static_cast<std::uint32_t>(lease.devices.size());
  ledger_->is_guard = mode == CapMode::guard;
  ledger_->shows_real_total = mode == CapMode::strict_with_real_total;
  outer_cap_folder(environment).copy(ledger_->outer_folder.data(), ledger_->outer_folder.size() - 1);
  for (size_t index = 0; index < lease.devices.size(); ++index) {
    cap::Book& book = ledger_->books()[index];
    book.uuid = cap::parse_uuid(lease.devices[index].id);
    book.leased = book.limit = lease.is_whole_gpu() ? cap::kNoLimit : lease.devices[index].bytes;
    book.ceiling =
        ledger_->is_guard ? cap::kNoLimit : std::max(lease.extras.max_bytes, lease.devices[index].bytes);
  }
  ledger_->magic = cap::kLedgerMagic;
  return {};
}

JobsCap CapFolder::describe() const {
  const cap::Book& book = ledger_->books()[0];
  const bool looks_smaller = !ledger_->is_guard && !ledger_->shows_real_total && book.limit != cap::kNoLimit;
  return {path_, !ledger_->is_guard,
          looks_smaller ? std::optional(cap::shown_total(book.ceiling)) : std::nullopt};
}

// A slot's owner holds a lock on the byte of that number. What a dead one claimed stays until someone clears
// it.
Bytes CapFolder::claimed(const cap::Book& book) const {
  const Fd file(openat(lock(), cap::kLedgerName, O_RDONLY | O_CLOEXEC));
  Bytes total = 0;
  for (std::uint32_t slot = 0; slot < std::min(ledger_->slots_used.load(), cap::kMaxSlots); ++slot) {
    const Bytes bytes = book.shares[slot].claimed;
    struct flock owner {
      .l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1
    };
    if (bytes != 0 && (fcntl(file.get(), F_OFD_GETLK, &owner) != 0 || owner.l_type != F_UNLCK))
      total += bytes;
  }
  return std::min(total, kMaxBytes);
}

void CapFolder::remove() const {
  for (const char* name : {kCapSearchFolder + 1, cap::kLedgerName, cap::kKeeperSocketName})
    unlinkat(lock(), name, 0);
  if (rmdir(path_.c_str()) != 0) remove_job_folder(path_);
}

Bytes counted_peak(cap::LedgerHeader& ledger) {
  Bytes peak = 0;
  for (const cap::Book& book : ledger.books()) peak = std::max(peak, book.peak.load());
  return std::min(peak, kMaxBytes);
}

void read_refusals(cap::LedgerHeader& ledger, Time ended, Shortfall& shortfall) {
  const auto is_recent = [&](std::int64_t time_ms) {
    return time_ms != 0 &&
           time_ms >= (ended - kTimeToFailAfterRefusal).time_since_epoch() / std::chrono::milliseconds(1);
  };
  if (is_recent(ledger.refused_ms)) {
    shortfall.refused_bytes = std::min(ledger.refused_bytes.load(), kMaxBytes);
    shortfall.refused_by_guard = ledger.is_guard;
  }
  shortfall.driver_refused = is_recent(ledger.driver_refused_ms);
}

std::shared_ptr<cap::LedgerHeader> open_ledger(const std::string& cap_folder) {
  const Fd file(open(formatted("{}/{}", cap_folder, cap::kLedgerName).c_str(), O_RDWR | O_CLOEXEC));
  struct stat about {};
  if (!file || fstat(file.get(), &about) != 0 || about.st_uid != geteuid()) return nullptr;
  const auto bytes = static_cast<size_t>(about.st_size);
  auto ledger = map_ledger(file.get(), bytes);
  const bool is_whole =
      ledger && ledger->magic == cap::kLedgerMagic && bytes == cap::ledger_file_bytes(ledger->book_count);
  return is_whole ? ledger : nullptr;
}

void read_abandoned_cap(Token token, Time ended, Outcome& outcome) {
  const auto ledger = open_ledger(cap_folder_of(token));
  if (!ledger) return;
  read_refusals(*ledger, ended, outcome.shortfall);
  // A lease that began as a whole GPU may have shrunk since.
  if (const Bytes leased = ledger->books()[0].leased;
      outcome.shortfall.refused_bytes && leased != 0 && leased <= kMaxBytes)
    outcome.shortfall.grown_to = leased;
  if (counted_peak(*ledger) > outcome.peak_bytes.value_or(0)) outcome.peak_bytes = counted_peak(*ledger);
}

void remove_abandoned_caps() try {
  std::optional<Census> census;
  const std::string parent = user_runtime_folder();
  const std::string prefix = parent + cap::kJobFolderPrefix;
  for (const std::string& name : list_folder(parent)) {
    const std::string path = formatted("{}/{}", parent, name);
    if (!path.starts_with(prefix)) continue;
    const auto token = to_integer<Token>(split(path.substr(prefix.size()), '.')[0], 16);
    struct stat about {};
    if (!token || stat(path.c_str(), &about) != 0 || time(nullptr) - about.st_mtime < kAbandonedAfterSeconds)
      continue;
    const Fd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder || flock(folder.get(), LOCK_EX | LOCK_NB) != 0) continue;
    if (!census) census.emplace();
    // The folder of a job that still runs is touched, so that the next look at it is an hour away.
    if (census->marked().contains(*token)) futimens(folder.get(), nullptr);
    if (!census->marked().contains(*token)) remove_job_folder(path);
  }
} catch (const CannotLook&) {
  // The next capped job looks again.
}

}  // namespace berth
