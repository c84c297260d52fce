#include "broker/board/board.hpp"

#include "base/text.hpp"
#include "broker/board/own_entry.hpp"
#include "broker/board/shadows.hpp"
#include "broker/core.hpp"

namespace berth {
namespace {

// A broker that is well writes its entry each second.
constexpr Duration kSilence = std::chrono::seconds(3);
// A broker whose file has been removed writes it again as soon as it notices.
constexpr Duration kMissedPatience = std::chrono::milliseconds(500);
// The processes of another pid namespace cannot be looked for. Their memory is foreign after this.
constexpr Duration kUnseenJobsLast = std::chrono::minutes(1);
// An entry of this user's that holds nothing and has not been written for this long is removed.
constexpr Duration kAbandonedAfter = std::chrono::minutes(20);
constexpr size_t kMaxComplaints = 64;

// Under hidepid only the pid can be checked, and not its start.
bool may_live(const Core& core, ProcessId process) {
  return core.host.read_process(process.pid) ? core.host.living(process).has_value()
                                             : process.pid > 0 && core.host.is_anothers(process.pid);
}

bool may_still_run(const Core& core, const Peer& peer, const BoardLease& lease) {
  if (core.now < lease.lasts_until) return true;
  if (peer.entry.pid_namespace != core.self.pid_namespace)
    return core.now < peer.entry.written + kUnseenJobsLast;
  return std::ranges::any_of(lease.processes, [&](ProcessId process) { return may_live(core, process); }) ||
         (lease.token != 0 && !core.host.members(lease.token, lease.terms.uid, {}).empty());
}

void check_processes(Core& core, Peer& peer) {
  const BoardEntry& entry = peer.entry;
  const bool has_work = !entry.leases.empty() || !entry.waiters.empty();
  peer.is_silent = core.now > entry.written + kSilence ||
                   (has_work && entry.pid_namespace == core.self.pid_namespace &&
                    (!may_live(core, entry.broker) || core.host.is_stopped(entry.broker)));
  for (const BoardLease& lease : entry.leases) {
    if (peer.is_silent && !peer.ended.contains(lease.id) && !may_still_run(core, peer, lease))
      peer.ended.insert(lease.id);
  }
}

void answer_asks_of(Core& core, const Peer& peer) {
  for (const BoardAsk& ask : peer.entry.asks) {
    const auto claim = peer.shadows.find(ask.claim);
    const PlacedLease* lease = is_elsewhere(ask.lease) ? nullptr : core.scheduler.lease(ask.lease);
    if (ask.broker != core.board.own_name || lease == nullptr || claim == peer.shadows.end() ||
        claim->second.state != Shadow::State::holds || claim->second.lease->course != Course::is_claim)
      continue;
    const BoardLease& asker = *claim->second.lease;
    const Lane::Key key{
        .uid = asker.terms.uid, .priority = asker.priority, .preemptible = asker.terms.preemptible};
    if (SchedulerState::offers(*lease, ask.way, key))
      make_way_for_elsewhere(core, {ask.way, ask.lease}, claim->second.id);
  }
}

// An entry speaks only for the user who owns its file.
void hold_to_owner(BoardEntry& entry, Uid owner) {
  for (BoardLease& lease : entry.leases) lease.terms.uid = owner;
  for (BoardWaiter& waiter : entry.waiters) waiter.terms.uid = owner;
  // A booking that is another user's would keep that very user out, if it were taken for the owner's.
  std::erase_if(entry.bookings, [&](const BoardBooking& booking) { return booking.uid != owner; });
}

}  // namespace

void on_board_news(Core& core, BoardNews news) {
  Board& board = core.board;
  board.complaints.erase(news.name);
  board.missed.erase(news.name);
  if (news.was_missed && board.missed.size() < kMaxComplaints)
    board.missed[news.name] = core.now + kMissedPatience;
  if (news.entry && news.entry->written > std::max(core.now, news.read_by) + kSilence &&
      news.entry->boot == core.self.boot)
    news.problem = "is from the future";
  if (!news.problem.empty() && board.complaints.size() < kMaxComplaints) {
    board.complaints[news.name] = formatted("the board has an entry of {}, {}, that {}; it is ignored",
                                            core.host.user_name(news.owner), quote(news.name), news.problem);
  }
  const auto known = board.peers.find(news.name);
  // Another user may have taken the name once the file had been removed, which must end none of its leases.
  if (known != board.peers.end() &&
      (!news.entry || !news.problem.empty() || known->second.uid != news.owner)) {
    known->second.is_missing = true;
    return;
  }
  if (!news.entry || !news.problem.empty()) return;
  if (news.entry->boot != core.self.boot) *news.entry = {.bookings = std::move(news.entry->bookings)};
  if (!news.speaks_for_all) hold_to_owner(*news.entry, news.owner);
  Peer& peer = board.peers[news.name];
  peer.uid = news.owner;
  peer.entry = std::move(*news.entry);
  peer.is_missing = false;
  peer.ended.clear();
  check_processes(core, peer);
  if (!board.devices.empty()) enter_peer(core, peer);
}

void follow_board(Core& core, bool checks_processes) {
  Board& board = core.board;
  if (core.readings.is_ready) board.devices = shared_devices(core);
  board.has_waiters = !core.room.tickets.empty();
  std::erase_if(board.missed, [&](const auto& entry) { return core.now >= entry.second; });
  for (auto entry = board.peers.begin(); entry != board.peers.end();) {
    auto& [name, peer] = *entry;
    if (checks_processes) check_processes(core, peer);
    enter_peer(core, peer);
    if (!peer.is_silent) answer_asks_of(core, peer);
    const bool holds_nothing = peer.is_silent && peer.ended.size() == peer.entry.leases.size() &&
                               peer.shadows.empty() && peer.booking_ids.empty();
    const bool is_abandoned = holds_nothing && peer.uid == core.self.uid && peer.entry.bookings.empty() &&
                              !peer.is_missing && core.now > peer.entry.written + kAbandonedAfter &&
                              !may_live(core, peer.entry.broker);
    if (is_abandoned) core.out.abandoned_entries.push_back(name);
    entry = holds_nothing && (peer.is_missing || is_abandoned) ? board.peers.erase(entry) : std::next(entry);
  }
}

bool knows_board(const Core& core) {
  return core.board.missed.empty() && core.now >= core.board.backs_off_until;
}

Time deadline_of_board(const Core& core) {
  const Board& board = core.board;
  if (!board.after_exchange.empty()) return core.now;
  if (core.room.tickets.empty()) return kNever;
  Time deadline = board.backs_off_until > core.now ? board.backs_off_until : kNever;
  for (const auto& [name, until] : board.missed) deadline = std::min(deadline, until);
  for (const auto& [name, peer] : board.peers) {
    for (const auto& [theirs, shadow] : peer.shadows) {
      if (shadow.state == Shadow::State::has_turn) deadline = std::min(deadline, shadow.patience_ends);
    }
  }
  return deadline;
}

std::vector<std::string> board_notices(const Core& core) {
  constexpr size_t kMaxShown = 3;
  std::vector<std::string> notices;
  for (const auto& [name, complaint] : core.board.complaints) {
    if (notices.size() < kMaxShown) notices.push_back(complaint);
  }
  for (const auto& [name, peer] : core.board.peers) {
    if (peer.is_silent && !peer.shadows.empty() && notices.size() < 2 * kMaxShown) {
      notices.push_back(
          formatted("a broker of {} has stopped answering; its leases count for as long as their jobs run",
                    core.host.user_name(peer.uid)));
    }
  }
  return notices;
}

}  // namespace berth
