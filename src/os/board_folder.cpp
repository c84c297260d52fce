#include "os/board_folder.hpp"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>
#include <array>
#include <cstring>

#include "base/text.hpp"
#include "os/environment.hpp"
#include "os/mark.hpp"

namespace berth {
namespace {

constexpr std::string_view kEntryPrefix = "berth-board-";
// A file has this name for a moment as it is removed, and a broker makes one as it starts. Either wakes the
// others, who then also see to it that their own files are still there.
constexpr std::string_view kGoneSuffix = ".gone";
constexpr size_t kMaxFilesPerUser = 128;
constexpr size_t kMaxBytesPerUser = 1U << 20U;
constexpr size_t kMaxFiles = 4096;

}  // namespace

std::string BoardFolder::path() { return setting("BERTH_BOARD").value_or("/dev/shm"); }

BoardFolder::BoardFolder(std::uint64_t key, size_t max_file_bytes)
    : own_prefix_(formatted("{}{:016x}-", kEntryPrefix, key)), max_file_bytes_(max_file_bytes) {
  open_folder();
}

// The end is random, so that nobody can take the name first.
std::string BoardFolder::new_name() const {
  return formatted("{}{:08x}", own_prefix_, static_cast<std::uint32_t>(new_token("")));
}

void BoardFolder::open_folder() {
  const std::string folder = path();
  folder_.reset(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder_) {
    problem_ = system_failure("open " + printable(folder)).value();
    return;
  }
  if (!changes_) changes_.reset(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  // Removals are not watched, since programs such as PyTorch remove thousands of files a second there.
  if (changes_ && inotify_add_watch(changes_.get(), folder.c_str(), IN_MOVED_TO) < 0) changes_.reset();
  must_list_ = true;
  for (const std::string& name : list_folder(folder)) {
    struct stat file {};
    if (name.starts_with(own_prefix_) && !name.ends_with(kGoneSuffix) &&
        fstatat(folder_.get(), name.c_str(), &file, AT_SYMLINK_NOFOLLOW) == 0 && file.st_uid == geteuid())
      own_name_ = name;
  }
  if (own_name_.empty()) own_name_ = new_name();
  const std::string greeting = new_name() + std::string(kGoneSuffix);
  problem_.reset();
  if (!write_as(greeting, "")) problem_ = system_failure("write in " + printable(folder)).value();
  unlinkat(folder_.get(), greeting.c_str(), 0);
}

bool BoardFolder::write_as(const std::string& name, std::string_view text) {
  const std::string draft = '.' + new_name();
  const Fd file(openat(folder_.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!file) return false;
  // The umask may keep other users out.
  if (fchmod(file.get(), 0644) == 0 && write_all(file.get(), text) &&
      renameat(folder_.get(), draft.c_str(), folder_.get(), name.c_str()) == 0)
    return true;
  const int cause = errno;
  unlinkat(folder_.get(), draft.c_str(), 0);
  errno = cause;
  return false;
}

void BoardFolder::publish(std::string_view text) {
  has_published_ = true;
  if (folder_ && write_as(own_name_, text)) return problem_.reset();
  // The folder may have been made anew, or another user may have taken the name while it was free.
  own_name_.clear();
  open_folder();
  if (!problem_ && !write_as(own_name_, text))
    problem_ = system_failure("write in " + printable(path())).value();
}

bool BoardFolder::has_lost_own_file() const {
  struct stat file {};
  return has_published_ && (fstatat(folder_.get(), own_name_.c_str(), &file, AT_SYMLINK_NOFOLLOW) != 0 ||
                            file.st_uid != geteuid());
}

void BoardFolder::remove(const std::string& name) {
  const std::string gone = name + std::string(kGoneSuffix);
  if (renameat(folder_.get(), name.c_str(), folder_.get(), gone.c_str()) == 0)
    unlinkat(folder_.get(), gone.c_str(), 0);
}

std::optional<std::map<std::string, bool>> BoardFolder::take_events() {
  // A user who renames files without a pause must not keep this broker here.
  constexpr int kMaxReads = 256;
  std::map<std::string, bool> changed;
  bool is_whole = true;
  std::array<char, 8192> buffer;  // NOLINT(*-member-init): only what was read is used
  for (int reads = 0; changes_ && reads < kMaxReads; ++reads) {
    const ssize_t length = ::read(changes_.get(), buffer.data(), buffer.size());
    if (length <= 0) return is_whole ? std::optional(std::move(changed)) : std::nullopt;
    inotify_event event{};
    for (size_t at = 0; at < static_cast<size_t>(length); at += sizeof event + event.len) {
      std::memcpy(&event, &buffer.at(at), sizeof event);
      if ((event.mask & IN_Q_OVERFLOW) != 0) is_whole = false;
      std::string_view name = event.len == 0 ? "" : &buffer.at(at + sizeof event);
      const bool is_gone = name.ends_with(kGoneSuffix);
      if (is_gone) name.remove_suffix(kGoneSuffix.size());
      if (name.starts_with(kEntryPrefix) && name != own_name_) changed[std::string(name)] = !is_gone;
    }
  }
  return std::nullopt;
}

void BoardFolder::list_changes(std::map<std::string, bool>& changed) const {
  std::set<std::string> missing;
  for (const auto& [name, known] : known_) missing.insert(name);
  for (const std::string& name : list_folder(path())) {
    if (!name.starts_with(kEntryPrefix) || name.ends_with(kGoneSuffix) || name == own_name_) continue;
    struct stat file {};
    // With no watch, a file's inode proves nothing, since its number can come round again.
    const bool is_same = missing.erase(name) > 0 && changes_ && !must_list_ &&
                         fstatat(folder_.get(), name.c_str(), &file, AT_SYMLINK_NOFOLLOW) == 0 &&
                         file.st_ino == known_.at(name).inode;
    if (!is_same) changed.emplace(name, false);
  }
  for (const std::string& name : missing) changed.emplace(name, false);
}

BoardFolder::File BoardFolder::read(const std::string& name) {
  known_.erase(name);
  File found{name};
  // It may be a pipe, a link to a device, or a file that another user holds a lease on.
  const Fd file(
      openat(folder_.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  const int cause = errno;
  struct stat about {};
  if ((file ? fstat(file.get(), &about)
            : fstatat(folder_.get(), name.c_str(), &about, AT_SYMLINK_NOFOLLOW)) != 0)
    return found;
  if (!file && is_shortage(cause)) {
    must_list_ = found.was_missed = true;
    return found;
  }
  found.owner = about.st_uid;
  size_t files = 0;
  auto bytes = static_cast<size_t>(about.st_size);
  for (const auto& [other, known] : known_) {
    files += known.owner == about.st_uid ? 1 : 0;
    bytes += known.owner == about.st_uid ? known.bytes : 0;
  }
  if (files >= kMaxFilesPerUser || known_.size() >= kMaxFiles) {
    // One name stands for all of them, so that a flood of files is one report.
    return {formatted("{}*", kEntryPrefix), about.st_uid, std::nullopt,
            formatted("is one of more than {}", kMaxFilesPerUser)};
  }
  Known& known = known_[name] = {about.st_uid, 0, about.st_ino};
  if (!file || !S_ISREG(about.st_mode)) {
    found.problem = "is no file that every user can read";
  } else if (static_cast<size_t>(about.st_size) > max_file_bytes_ || bytes > kMaxBytesPerUser) {
    found.problem = "is too large";
  } else {
    std::string& text = found.text.emplace(known.bytes = static_cast<size_t>(about.st_size), '\0');
    text.resize(static_cast<size_t>(std::max<ssize_t>(::read(file.get(), text.data(), text.size()), 0)));
  }
  return found;
}

std::vector<BoardFolder::File> BoardFolder::take_news(bool looks_at_all) {
  if (!folder_) return {};
  auto events = take_events();
  if (!events) must_list_ = true;
  std::map<std::string, bool> changed = std::move(events).value_or(std::map<std::string, bool>());
  if (looks_at_all || must_list_) list_changes(changed);
  must_list_ = false;
  std::vector<File> news;
  news.reserve(changed.size());
  for (const auto& [name, was_written] : changed) {
    File& file = news.emplace_back(read(name));
    if (was_written && !file.text && file.problem.empty()) file.was_missed = true;
  }
  return news;
}

}  // namespace berth
