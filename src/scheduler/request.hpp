#pragma once

#include <bitset>
#include <compare>
#include <optional>
#include <vector>

#include "base/units.hpp"
#include "scheduler/pace.hpp"
#include "scheduler/way.hpp"

namespace berth {

/// A request keeps its id when it becomes a lease. Zero is no lease.
using LeaseId = std::uint64_t;
/// The leases, requests and bookings of the host's other brokers are numbered from here, and shown as "E7".
constexpr LeaseId kElsewhere = LeaseId{1} << 56U;
constexpr bool is_elsewhere(LeaseId id) { return id > kElsewhere; }
using Uid = std::uint32_t;
/// A device's place in one scheduler; not the index that its driver shows.
using DeviceSlot = std::uint32_t;
constexpr size_t kMaxDevices = 256;
using DeviceSet = std::bitset<kMaxDevices>;

/// Those who take turns. A user's preemptible work is a party of its own, and all such parties sort last.
using Party = std::uint64_t;
constexpr Party party_of(Uid uid, bool preemptible) { return Party{preemptible} << 32U | uid; }

/// Stands for the name of a group, which takes turns with the other groups of its party. Work with no group
/// is zero, and takes its turn like a group.
using GroupKey = std::uint32_t;
/// Two names with the same key would only share a turn.
[[nodiscard]] GroupKey key_of_group(std::string_view name);

/// What both a request and its lease say about the work.
struct Terms {
  Uid uid = 0;
  Size size;
  /// Nobody shares its devices. A whole GPU is an exclusive share of 100%.
  bool exclusive = false;
  /// It is not expected to end, so no request plans on its memory.
  bool service = false;
  /// Its use cannot be told by process.
  bool untracked = false;
  Duration time_limit = kForever;
  /// Nothing else starts on its devices until it is ready.
  bool starts_alone = false;
  /// It runs on memory that no ordinary request wants, outside its user's quota, and is ended to make way.
  bool preemptible = false;
  /// The broker sets this from the group's name. It is not sent, stored or put on the board.
  GroupKey group = 0;
  /// How long it has from its signal to its end when it is preempted.
  Duration preempt_grace{};
  Pace pace;
  /// `berth serve` starts it for a request, and stops it when the broker says so.
  bool is_server = false;

  [[nodiscard]] Party party() const { return party_of(uid, preemptible); }

  /// Less than a whole GPU is no longer exclusive, or giving the rest back would free nothing.
  void resize(Size new_size) {
    if (size == Size() && new_size != size) exclusive = false;
    size = new_size;
  }
  bool operator==(const Terms&) const = default;
};

struct Arrival {
  Time time;
  LeaseId id = 0;

  auto operator<=>(const Arrival&) const = default;
};

struct Hold {
  DeviceSlot device = 0;
  Bytes bytes = 0;

  bool operator==(const Hold&) const = default;
};

struct Request {
  LeaseId id = 0;
  Terms terms;
  int priority = 0;
  Time arrived;
  std::uint32_t device_count = 1;
  DeviceSet allowed = DeviceSet().set();
  /// Tried first to last, before any other rule of placement.
  std::vector<DeviceSlot> preferred;
  bool ignores_gate = false;
  /// The lease that it would grow to its size, on all of that lease's devices. It then makes no lease of its
  /// own.
  LeaseId grows = 0;
  /// Foreign memory that is the asker's own, and will be the lease's.
  std::vector<Hold> head_start;
  /// Host memory, granted together with its devices.
  Bytes ram = 0;
  /// How long its user says that it waited before it arrived. Nothing proves that, so it counts only among
  /// that user's own requests.
  Duration waited_before{};
  /// For a growth whose holder goes on without it if it is refused.
  bool is_optional = false;
  /// Jobs are making way for it. Only the scheduler sets this.
  bool has_claim = false;
  /// How long a reservation or a program's own lease is meant to last. Nothing ends its work then, so this is
  /// no time limit, and only bookings go by it.
  Duration planned_length = kForever;
  /// When its timeout ends. No job is preempted for it whose grace lasts beyond that.
  Time gives_up_at = kNever;
  /// While this is false, nobody is asked to make way for it.
  bool may_claim = true;
  /// Its waiter can take up the foreign offers of its user.
  bool frees_foreign = false;
  /// For another broker's request: that broker has protected it. Its passes are not counted here.
  bool is_protected_elsewhere = false;
  /// How many jobs its sweep has from this one on, or zero if it is in no sweep.
  std::uint64_t rest_of_sweep = 0;

  /// Its holder keeps its lease while it waits, so the requests that wait for that lease must let it pass.
  [[nodiscard]] bool holds_while_waiting() const { return grows != 0 && !is_optional; }
  [[nodiscard]] Arrival arrival() const { return {arrived, id}; }
  /// Its age among its own user's requests.
  [[nodiscard]] Arrival seniority() const { return {arrived - waited_before, id}; }
};

struct PlacedLease {
  LeaseId id = 0;
  Terms terms;
  std::vector<Hold> holds;
  Time started;
  Bytes ram = 0;
  /// The rest of its devices, if it keeps others off them. The scheduler sets it, for the quota.
  Bytes kept_from_others = 0;
  int priority = 0;
  Course course = Course::runs;
  std::optional<WayOffer> offer;
};

/// The memory that a server outside berth holds of one device, and which one user's waiters have a command to
/// free.
struct ForeignOffer {
  /// It is the same for all devices of one server, and is no lease's id.
  LeaseId id = 0;
  Uid uid = 0;
  Hold hold;
  Course course = Course::runs;
};

[[nodiscard]] std::string format_lease_id(LeaseId id);
/// `L42` or `E7`, in either case.
[[nodiscard]] Result<LeaseId> parse_lease_id(std::string_view text);

}  // namespace berth
