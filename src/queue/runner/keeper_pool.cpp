#include "queue/runner/keeper_pool.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include "os/clock.hpp"
#include "queue/fields.hpp"
#include "queue/frames.hpp"
#include "queue/runner/record_file.hpp"

namespace berth {
namespace {

constexpr Duration kSpareLife = std::chrono::milliseconds(500);

constexpr int kLeftForLooking = 4;

// Never waits: a keeper may be stopped.
bool send_frame(int line, std::string_view payload) {
  const std::string bytes = frame(payload);
  return send(line, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT) ==
         static_cast<ssize_t>(bytes.size());
}

}  // namespace

Result<> KeeperPool::begin_record(const JobOrder& order) const {
  const std::string path = paths_.record_in(order.record_slot);
  const Fd file = open_record(paths_, order.record_slot);
  if (!file || !write_record(file.get(), {order.granted.lease.token})) return system_failure("write " + path);
  return {};
}

Result<ProcessId> KeeperPool::prepare(const JobOrder& order, const Paths& broker) {
  return begin_record(order)
      .and_then([&] {
        Keeper* spare = give_to_spare(order);
        return spare != nullptr ? Result<Keeper*>(spare) : fork_keeper(order, broker);
      })
      .map([&](Keeper* keeper) {
        keeper->job = order.facts.job;
        prepared_.push_back(keeper->process.pid);
        return keeper->process;
      });
}

KeeperPool::Keeper* KeeperPool::give_to_spare(const JobOrder& order) {
  if (spares_.empty()) return nullptr;
  Keeper& keeper = keepers_.at(spares_.back());
  spares_.pop_back();
  if (keeper.line && keeper.broker_pid == order.broker_pid &&
      send_frame(keeper.line->descriptor(), pack(order)))
    return &keeper;
  keeper.line.reset();
  return nullptr;
}

Result<KeeperPool::Keeper*> KeeperPool::fork_keeper(const JobOrder& order, const Paths& broker) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return system_failure("make a socket pair");
  Fd own_end(ends[0]);
  const Fd its_end(ends[1]);
  if (is_among_last_descriptors(its_end.get(), kLeftForLooking))
    return fail(ErrorCode::system, "the runner is short of descriptors; raise `ulimit -n`");
  const pid_t pid = fork();
  if (pid == 0) keep_jobs(paths_, broker, its_end.get(), order);
  if (pid < 0) return system_failure("start a keeper");
  Keeper& keeper = keepers_[pid];
  keeper.process = read_process(pid).value_or(Process{{pid}}).id;
  keeper.broker_pid = order.broker_pid;
  keeper.line.emplace(loop_, std::move(own_end), [this, pid] { on_word(pid); });
  return &keeper;
}

void KeeperPool::let_go() {
  for (const pid_t pid : std::exchange(prepared_, {})) {
    Keeper& keeper = keepers_.at(pid);
    // A keeper with no line exits after its job, so a low limit does not bound how many jobs run.
    if (keeper.line && (!send_frame(keeper.line->descriptor(), "") ||
                        is_among_last_descriptors(keeper.line->descriptor(), 8 * kLeftForLooking)))
      keeper.line.reset();
  }
}

void KeeperPool::on_word(pid_t pid) {
  Keeper& keeper = keepers_.at(pid);
  char word = 0;
  // It is on its way out, and will be reaped.
  if (recv(keeper.line->descriptor(), &word, 1, MSG_DONTWAIT) != 1) return keeper.line.reset();
  keeper.spare_since = monotonic_now();
  spares_.push_back(pid);
  on_done_(std::exchange(keeper.job, 0));
}

void KeeperPool::dismiss_all() {
  keepers_.clear();
  spares_.clear();
  prepared_.clear();
}

void KeeperPool::dismiss_spares(Time now) {
  std::erase_if(spares_, [&](pid_t pid) {
    if (now - keepers_.at(pid).spare_since < kSpareLife) return false;
    keepers_.erase(pid);
    return true;
  });
}

bool KeeperPool::has(pid_t pid) const { return keepers_.contains(pid); }

std::optional<JobId> KeeperPool::note_exit(pid_t pid) {
  const auto keeper = keepers_.extract(pid);
  if (!keeper) return std::nullopt;
  std::erase(spares_, pid);
  std::erase(prepared_, pid);
  return keeper.mapped().job == 0 ? std::nullopt : std::optional(keeper.mapped().job);
}

}  // namespace berth
