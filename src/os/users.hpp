#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace berth {

struct User {
  std::string name;
  std::string home;
};

/// Like getpwuid, which a statically linked program cannot use: from /etc/passwd, else by asking `getent`.
[[nodiscard]] std::optional<User> find_user(uid_t uid);
/// A user's name for a message, or else "uid 1234". A daemon may call it: it waits for a directory service
/// only briefly, once for each user, and has that service's answer the next time.
[[nodiscard]] std::string user_in_words(uid_t uid);
[[nodiscard]] std::optional<uid_t> find_uid(const std::string& name);
[[nodiscard]] std::optional<gid_t> find_group(const std::string& name);

}  // namespace berth
