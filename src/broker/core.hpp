#pragma once

#include <map>
#include <set>
#include <vector>

#include "broker/board/board.hpp"
#include "broker/guards/gatekeeper.hpp"
#include "broker/guards/health_watch.hpp"
#include "broker/guards/trespass_watch.hpp"
#include "broker/handlers/announcer.hpp"
#include "broker/handlers/status_desk.hpp"
#include "broker/host.hpp"
#include "broker/leases/counter_book.hpp"
#include "broker/leases/lease_table.hpp"
#include "broker/leases/recovery.hpp"
#include "broker/readings/attribution.hpp"
#include "broker/readings/day_notes.hpp"
#include "broker/readings/host_looks.hpp"
#include "broker/readings/readings.hpp"
#include "broker/store.hpp"
#include "broker/views/wait_view.hpp"
#include "broker/waiting/bookings.hpp"
#include "broker/waiting/head_starts.hpp"
#include "broker/waiting/making_way.hpp"
#include "broker/waiting/matcher.hpp"
#include "broker/waiting/served.hpp"
#include "broker/waiting/submitted_work.hpp"
#include "broker/waiting/unloading.hpp"
#include "broker/waiting/waiting_room.hpp"
#include "config/config.hpp"
#include "devices/host_reader.hpp"
#include "os/paths.hpp"

namespace berth {

/// What a broker knows of itself. None of it changes while it runs.
struct BrokerIdentity {
  Paths paths;
  ProcessId process;
  Uid uid = 0;
  Time started;
  std::uint64_t mount_namespace = 0;
  std::uint64_t pid_namespace = 0;
  std::string boot;
  /// The last broker still listens, although its socket and store were removed.
  bool has_predecessor = false;

  /// Only a process that is older than this broker can have had a lease or a place from another.
  [[nodiscard]] bool is_younger_than(ProcessId other) const {
    return other.pid != 0 && other.start <= process.start;
  }
};

struct StatusAsker {
  ClientId client = 0;
  Uid uid = 0;
  GetStatus question;
};

/// What the core has decided, for the shell to carry out. Messages go only once the turn is over, and so
/// after what they tell of has been stored.
struct Outbox {
  std::vector<std::pair<ClientId, BrokerMessage>> messages;
  std::vector<std::pair<DeviceSlot, ReadRequest>> readings;
  std::optional<HostRequest> host_look;
  /// Those who are due a status, and how many waiters each wants listed.
  std::vector<StatusAsker> status_askers;
  /// For the commands that the config names.
  std::vector<Event> events;
  std::vector<EndedLease> history;
  std::vector<std::string> log_lines;
  /// A preempted job of this user's has nobody left to signal it.
  bool wants_runner = false;
  /// Board::published is to be written to the board.
  bool has_new_entry = false;
  /// Entries that dead brokers of this user's have left on the board, and that hold nothing.
  std::vector<std::string> abandoned_entries;

  void send(ClientId client, BrokerMessage message) { messages.emplace_back(client, std::move(message)); }
  void log(std::string line) { log_lines.push_back(std::move(line)); }
};

/// The broker's whole state. The functions over it have no clock, socket, file or thread: the shell sets the
/// time, calls those in turn.hpp, and empties the outbox. So the simulation runs the same code as berthd.
struct Core {
  Core(BrokerIdentity identity, Config first_config, Host& its_host, Store& its_store)
      : self(std::move(identity)), config(std::move(first_config)), host(its_host), store(its_store) {}
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  Core(Core&&) = delete;
  Core& operator=(Core&&) = delete;
  ~Core() = default;

  const BrokerIdentity self;
  Config config;
  Host& host;
  Store& store;
  Time now = self.started;
  /// The start of 1970 on the monotonic clock. It moves when the wall clock is set.
  Time epoch;
  Outbox out;

  Scheduler scheduler{config.scheduler};
  DeviceTable devices{scheduler, config};
  Readings readings;
  HostLooks host_looks;
  Attribution attribution;
  HealthNotes health;
  Gatekeeper gate;

  LeaseTable leases{scheduler, devices};
  Recovery recovery;
  Bookings bookings;
  std::vector<PendingGrant> pending_grants;
  Board board;

  WaitingRoom room;
  Matcher matcher{config, devices, leases};
  HeadStarts head_starts{devices, leases, room.tickets};
  Hesitations hesitations;
  Unloadings unloadings;
  ServedServers served;
  /// When all that a user had queued was last cancelled. Their runner may not have heard of it yet.
  std::map<Uid, Time> cancelled_queues;

  /// These three are by device.
  std::map<DeviceSlot, PressureMonitor> pressures;
  std::map<DeviceSlot, std::map<LeaseId, Excess>> excesses;
  std::map<DeviceSlot, std::set<pid_t>> reported_outsiders;

  /// The clients that have spoken and are still connected, and those of them that watch the events.
  std::set<ClientId> clients;
  std::set<ClientId> watchers;
  std::vector<Question> questions;
  SubmittedWork submitted{leases, room};
  Places places;
  CounterBook counters;
  DayNotes day;

  /// Something has changed since the scheduler last ran, so the next turn must not wait.
  bool has_news = false;
  /// The scheduler has run in this turn.
  bool was_scheduled = false;
  /// A change that would be left for a later commit has to be stored in this turn.
  bool must_commit = false;
  /// Every device has been read since the config last named others.
  bool knows_sizes = false;
  bool is_stopping = false;
  std::optional<Error> config_problem;
  std::string store_problem;
  std::optional<std::string> damage_notice;

  [[nodiscard]] std::int64_t wall_clock_ms(Time time) const {
    return (time - epoch) / std::chrono::milliseconds(1);
  }
};

}  // namespace berth
