#pragma once

#include <sys/types.h>

#include <map>

#include "os/file.hpp"

namespace berth {

/// What a file is, whatever it is called. All zero for one that is not there.
struct FileIdentity {
  dev_t device = 0;
  ino_t inode = 0;
  bool operator==(const FileIdentity&) const = default;
};
[[nodiscard]] FileIdentity identity_of(const std::string& path);
[[nodiscard]] FileIdentity identity_of(int descriptor);

/// The socket, lock and store of a daemon. Others find them by name, so the daemon has to notice when a name
/// no longer leads to its own file.
class OwnFiles {
 public:
  /// Takes the file that now has this name for the daemon's own.
  void claim(const std::string& path);
  [[nodiscard]] bool is_own(const std::string& path) const;
  [[nodiscard]] bool are_all_own() const;
  /// Makes them look new now and then, since systemd-tmpfiles removes from /tmp what has not changed for
  /// days.
  void keep_fresh(Time now);
  [[nodiscard]] Time next_refresh() const { return next_refresh_; }

 private:
  struct Claim {
    FileIdentity identity;
    /// While this is open, no later file can get the same inode.
    Fd pin;
  };

  std::map<std::string, Claim> claims_;
  Time next_refresh_ = kLongAgo;
};

}  // namespace berth
