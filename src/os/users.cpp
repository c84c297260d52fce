#include "os/users.hpp"

#include <future>
#include <map>

#include "base/text.hpp"
#include "os/capture.hpp"
#include "os/signals.hpp"
#include "os/worker.hpp"

namespace berth {
namespace {

// The fields of the entry whose field number `column` is `key`; none if there is no such entry.
std::vector<std::string> look_up(const std::string& database, size_t column, const std::string& key) {
  const auto find_in = [&](std::string_view entries) {
    for (const std::string_view line : split(entries, '\n')) {
      const auto fields = split(line, ':');
      if (fields.size() > column && fields[column] == key)
        return std::vector<std::string>(fields.begin(), fields.end());
    }
    return std::vector<std::string>();
  };
  if (auto local = find_in(read_file("/etc/" + database, 16U << 20U).value_or("")); !local.empty())
    return local;
  const auto entry =
      capture({"getent", "--", database, key}, Environment::inherited(), "", std::chrono::seconds(2));
  return find_in(entry ? entry->output : "");
}

}  // namespace

std::optional<User> find_user(uid_t uid) {
  const auto fields = look_up("passwd", 2, std::to_string(uid));
  if (fields.size() < 6) return std::nullopt;
  return User{fields[0], fields[5]};
}

std::string user_in_words(uid_t uid) {
  constexpr Duration kPatience = std::chrono::milliseconds(100);
  constexpr size_t kMaxUsers = 10'000;
  static std::mutex mutex;
  static std::map<uid_t, std::shared_future<std::optional<User>>> lookups;
  const std::lock_guard lock(mutex);
  try {
    if (!lookups.contains(uid) && lookups.size() < kMaxUsers) {
      // The thread inherits the mask, and must not take signals that are meant for the program's own loop.
      const BlockedSignals blocked;
      lookups.emplace(uid, run_detached([uid] { return find_user(uid); })).first->second.wait_for(kPatience);
    }
    const auto lookup = lookups.find(uid);
    if (lookup != lookups.end() && lookup->second.wait_for(Duration()) == std::future_status::ready) {
      if (const std::optional<User>& user = lookup->second.get()) return printable(user->name);
    }
  } catch (const std::runtime_error&) {
    // The host has no thread or descriptor to spare, and the number will do.
    lookups.erase(uid);
  }
  return formatted("uid {}", uid);
}

std::optional<uid_t> find_uid(const std::string& name) {
  const auto fields = look_up("passwd", 0, name);
  return fields.size() < 3 ? std::nullopt : to_integer<uid_t>(fields[2]);
}

std::optional<gid_t> find_group(const std::string& name) {
  const auto fields = look_up("group", 0, name);
  return fields.size() < 3 ? std::nullopt : to_integer<gid_t>(fields[2]);
}

}  // namespace berth
