// Whether this user's broker and the host's other brokers can see each other's leases.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "os/board_folder.hpp"
#include "os/users.hpp"
#include "programs/doctor/checks.hpp"
#include "protocol/board.hpp"

namespace berth {
namespace {

// The users who run a broker of their own, by the kernel's table of sockets. None is connected to.
std::set<Uid> users_with_a_broker(const KernelRoots& roots) {
  constexpr std::string_view kListening = " 00010000 ";
  constexpr std::string_view kPrefix = " /tmp/berth-";
  constexpr std::string_view kSuffix = "/broker.sock";
  const std::string table = read_file(roots.procfs + "/net/unix", 16U << 20U).value_or("");
  std::set<Uid> users;
  for (std::string_view line : split(table, '\n')) {
    const size_t path = line.find(kPrefix);
    if (path == std::string_view::npos || !line.ends_with(kSuffix) || line.find(kListening) > path) continue;
    line.remove_suffix(kSuffix.size());
    if (const auto uid = to_integer<Uid>(line.substr(path + kPrefix.size()))) users.insert(*uid);
  }
  return users;
}

// Pools that were configured are this broker's alone.
bool needs_board(const Site& site) {
  return site.config.devices.use_gpus || site.config.devices.pools.empty();
}

}  // namespace

void check_is_on_board(const Site& site, pid_t broker, const Chart& chart) {
  // Any other broker may be outside this container, and have a /dev/shm of its own.
  if (!needs_board(site) || !site.paths.starts_by_itself()) return;
  BoardFolder folder(0, kMaxEntryBytes);
  const auto is_its_entry = [&](const BoardFolder::File& file) {
    const auto entry = parse_entry(file.text.value_or(""));
    return entry && entry->broker.pid == broker;
  };
  if (folder.problem() || std::ranges::any_of(folder.take_news(true), is_its_entry)) return;
  chart.problem(
      Topic::broker,
      formatted("your broker is not on the board, {}, so it and the brokers there may grant the same memory",
                printable(BoardFolder::path())),
      "it was started with another BERTH_BOARD; run `berth broker stop --force`, and the next command starts "
      "it anew");
}

void check_board(const Site& site, const Chart& chart) {
  if (!needs_board(site)) return;
  const std::string path = printable(BoardFolder::path());
  BoardFolder folder(0, kMaxEntryBytes);
  if (folder.problem()) {
    return chart.problem(
        Topic::broker,
        formatted("the board cannot be used ({}), so the brokers of this host may grant the same memory",
                  folder.problem()->message),
        "mend that folder, or have every user set BERTH_BOARD to one that all can write to");
  }
  struct stat about {};
  if (stat(BoardFolder::path().c_str(), &about) == 0 && (about.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH)
    chart.warning(Topic::broker, formatted("any user can replace the others' entries on the board, {}", path),
                  "run chmod +t on it");
  std::set<Uid> on_board;
  for (const BoardFolder::File& file : folder.take_news(true)) {
    if (file.text && parse_entry(*file.text)) on_board.insert(file.owner);
  }
  std::vector<std::string> unseen;
  for (const Uid uid : users_with_a_broker(site.config.devices.roots)) {
    if (uid != geteuid() && !on_board.contains(uid)) unseen.push_back(user_in_words(uid));
  }
  if (!unseen.empty()) {
    return chart.warning(Topic::broker,
                         formatted("the broker of {} is not on the board, {}, so its leases are seen only "
                                   "once their memory is in use",
                                   join(unseen, ", "), path),
                         "ask them to upgrade berth, and to use the same BERTH_BOARD if they set one");
  }
  on_board.erase(geteuid());
  chart.ok(Topic::broker, formatted("the board, {}, shows the brokers of {} other user{}", path,
                                    on_board.size(), on_board.size() == 1 ? "" : "s"));
}

}  // namespace berth
