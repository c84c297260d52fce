#include "os/own_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

namespace berth {

FileIdentity identity_of(const std::string& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 ? FileIdentity{file.st_dev, file.st_ino} : FileIdentity();
}

FileIdentity identity_of(int descriptor) {
  struct stat file {};
  return fstat(descriptor, &file) == 0 ? FileIdentity{file.st_dev, file.st_ino} : FileIdentity();
}

void OwnFiles::claim(const std::string& path) {
  // Closing a descriptor of this kind does not drop the locks that SQLite has on the file.
  Fd pin(open(path.c_str(), O_PATH | O_CLOEXEC));
  claims_[path] = {identity_of(pin.get()), std::move(pin)};
}

bool OwnFiles::is_own(const std::string& path) const {
  const FileIdentity found = identity_of(path);
  if (found == FileIdentity()) return errno != ENOENT && errno != ENOTDIR;
  return found == claims_.at(path).identity;
}

bool OwnFiles::are_all_own() const {
  return std::ranges::all_of(claims_, [&](const auto& claim) { return is_own(claim.first); });
}

void OwnFiles::keep_fresh(Time now) {
  if (now < next_refresh_) return;
  next_refresh_ = now + std::chrono::hours(1);
  for (const auto& [path, claim] : claims_) utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
}

}  // namespace berth
