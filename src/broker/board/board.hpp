#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "protocol/board.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct Core;

// The brokers of a host see each other through the board. This broker enters the others' leases, claims and
// waiters into its own scheduler, under ids from kElsewhere, so that every rule holds between users too. It
// acts only on its own. docs/internals/board.md has the whole design.

/// The devices that the brokers share, by their ids. A pool that a config names is that broker's alone.
using SharedDevices = std::map<std::string, DeviceSlot>;

/// Another broker's lease or waiter, as this broker's scheduler has it.
struct Shadow {
  enum class State : std::uint8_t {
    /// The scheduler does not have it just now.
    is_out,
    waits,
    /// It is that waiter's turn, so its memory is kept until its broker grants it.
    has_turn,
    holds,
  };

  LeaseId id = 0;
  State state = State::is_out;
  /// One of these two is set, to what was last entered.
  std::optional<BoardLease> lease;
  std::optional<BoardWaiter> waiter;
  /// When its broker's time to take the turn is over; or, for one that is out, when it may have another.
  Time patience_ends = kLongAgo;
  unsigned missed_turns = 0;
  /// This broker has asked it to make way, and waits until `ask_lapses` for its broker to agree.
  std::optional<BoardAsk> ask;
  Time ask_lapses = kLongAgo;
  /// Since when it has said that it is making way.
  Time leaves_since = kNever;
};

/// Another broker of this host.
struct Peer {
  Uid uid = 0;
  BoardEntry entry;
  /// It has died or been stopped, or has not written its entry for a while. Only its leases count then.
  bool is_silent = false;
  /// Its file has been removed. That ends no lease.
  bool is_missing = false;
  /// While it is silent: its leases whose jobs have gone.
  std::set<LeaseId> ended;
  /// These two are by its own ids.
  std::map<LeaseId, Shadow> shadows;
  std::map<LeaseId, LeaseId> booking_ids;
};

struct Board {
  /// By the names of their entries.
  std::map<std::string, Peer> peers;
  /// Why an entry is ignored, by its name.
  std::map<std::string, std::string> complaints;
  /// Entries that were written and then removed before they could be read, and how long they are waited for.
  std::map<std::string, Time> missed;
  /// The shell sets these two.
  std::string own_name;
  std::optional<Error> problem;

  LeaseId last_id = kElsewhere;
  SharedDevices devices;
  /// The scheduler has the others' waiters, which it needs only while this broker has some too.
  bool has_waiters = false;
  BoardEntry published;
  /// What is to be checked and carried out once this turn's entry is published and the others' are read.
  std::vector<std::function<void()>> after_exchange;
  /// Counts the times that another broker has taken memory. A decision is checked again on each device whose
  /// `last_taking` is later than the count at the time of the decision.
  std::uint64_t takings = 0;
  std::map<DeviceSlot, std::uint64_t> last_taking;
  /// After two brokers have backed out of the same memory, each waits for a time of its own.
  Time backs_off_until = kLongAgo;
  unsigned collisions = 0;
};

/// What the shell has found under one name on the board.
struct BoardNews {
  std::string name;
  Uid owner = 0;
  /// Its owner is root or runs the system broker, so the uids in it are believed.
  bool speaks_for_all = false;
  /// Empty if it is gone or has a problem.
  std::optional<BoardEntry> entry;
  std::string problem;
  bool was_missed = false;
  /// When it had been read. That is much later than Core::now if this broker was stopped in between.
  Time read_by = kLongAgo;
};

void on_board_news(Core& core, BoardNews news);
/// Before the scheduler runs: it ends the turns and the asks that nobody has taken up, and answers the
/// others' asks. With `checks_processes` it also sees whether the other brokers and their jobs still live.
void follow_board(Core& core, bool checks_processes);
/// Whether this broker knows enough of the others to grant anything just now.
[[nodiscard]] bool knows_board(const Core& core);
[[nodiscard]] Time deadline_of_board(const Core& core);
[[nodiscard]] std::vector<std::string> board_notices(const Core& core);

}  // namespace berth
