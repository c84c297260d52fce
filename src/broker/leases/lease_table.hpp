#pragma once

#include <deque>
#include <map>
#include <set>

#include "broker/leases/holding.hpp"
#include "broker/readings/device_table.hpp"
#include "broker/store.hpp"

namespace berth {

/// The leases that are held. It keeps its indices, the scheduler and the store in step with them.
class LeaseTable {
 public:
  LeaseTable(Scheduler& scheduler, DeviceTable& devices) : scheduler_(scheduler), devices_(devices) {}

  void go_on_from(LeaseId stored_next_id) { next_id_ = stored_next_id_ = stored_next_id; }
  [[nodiscard]] LeaseId new_id();
  /// For an id that an earlier broker gave out.
  void reserve_id(LeaseId id);

  [[nodiscard]] Holding* find(LeaseId id);
  [[nodiscard]] const Holding* find(LeaseId id) const;
  [[nodiscard]] Holding* find_by_token(Uid uid, Token token);
  /// The lease whose keeper, or whose holding process, this is.
  [[nodiscard]] Holding* find_by_anchor(ProcessId process);
  /// All the leases of the process that holds this one, oldest first.
  [[nodiscard]] std::vector<const Holding*> with_siblings(const Holding& holding);
  [[nodiscard]] std::map<LeaseId, Holding>& all() { return holdings_; }
  [[nodiscard]] const std::map<LeaseId, Holding>& all() const { return holdings_; }
  [[nodiscard]] size_t count_for(Uid uid) const;
  /// Changes whenever a process might belong to another lease than before.
  [[nodiscard]] std::uint64_t generation() const { return generation_; }

  /// The scheduler for requests inside `parent`, or for zero the host's.
  [[nodiscard]] Scheduler& scheduler_for(LeaseId parent);
  /// `parent` must be divided already.
  [[nodiscard]] const Scheduler& scheduler_for(LeaseId parent) const {
    return parent == 0 ? scheduler_ : *holdings_.at(parent).division;
  }
  [[nodiscard]] const std::set<LeaseId>& divided() const { return divided_; }

  /// For a lease that its scheduler has just granted.
  Holding& add(LeaseRecord record, ClientId client, Time now);
  /// Takes back a lease from before a restart. With no client, it is kept only if its holder lives.
  [[nodiscard]] Result<> restore(LeaseRecord record, ClientId client, Time now);
  void attach(Holding& holding, ClientId client, Time now);
  void note_start(Holding& holding, ProcessId keeper, ProcessId command);
  void renew(Holding& holding, Duration ttl, Time from);
  /// At once. Refused while it is divided.
  [[nodiscard]] Result<> shrink(Holding& holding, Size size, Time now);
  /// Its scheduler has given it another size.
  void note_resize(Holding& holding);
  void note_ready(Holding& holding);
  /// The record, which is stored again with the next commit.
  LeaseRecord& change(Holding& holding) {
    unsaved_.insert(holding.record.id);
    return holding.record;
  }
  /// A fence holds inside leases too; a drain lets them finish what they were doing.
  void set_health(DeviceSlot slot, const DeviceHealth& health);

  /// Its holder is done. True if it has no parts left, and so can be erased.
  [[nodiscard]] bool mark_finished(Holding& holding, Time now);
  void erase(Holding& holding, Time now);
  void note_reclaimed(Reclaimed lease);
  [[nodiscard]] const std::deque<Reclaimed>& reclaimed() const { return reclaimed_; }

  /// Null if no lease's time to live is over.
  [[nodiscard]] Holding* first_expired(Time now);
  /// A lease is in doubt when its connection or its sentinel has gone, until its processes are looked for.
  void on_client_closed(ClientId client, Time now);
  void on_process_ended(ProcessId process);
  /// Null if there is none.
  [[nodiscard]] Holding* take_one_in_doubt();
  void set_sentinel(Holding& holding, ProcessId member);
  /// Its keeper, or the process that holds it.
  [[nodiscard]] static ProcessId anchor_of(const LeaseRecord& record);

  /// Writes what has changed. An erasure alone is put off briefly unless `at_once`: it can then share the
  /// next grant's write, and a restarted broker drops a lease whose holder is gone anyway.
  [[nodiscard]] Result<> commit(Store& store, Time now, bool at_once);
  [[nodiscard]] bool has_unerased() const { return !unerased_.empty(); }
  /// Stores the exact next id too, so that the next broker skips none.
  [[nodiscard]] Result<> commit_for_the_last_time(Store& store, Time now);
  [[nodiscard]] Time next_deadline() const;

 private:
  void set_anchor(const LeaseRecord& record);
  void set_expiry(const Holding& holding);
  void detach(Holding& holding);

  Scheduler& scheduler_;
  DeviceTable& devices_;
  std::map<LeaseId, Holding> holdings_;
  std::map<std::pair<Uid, Token>, LeaseId> by_token_;
  std::set<std::pair<ProcessId, LeaseId>> by_anchor_;
  std::set<std::pair<ClientId, LeaseId>> by_client_;
  std::set<std::pair<Time, LeaseId>> by_expiry_;
  std::map<Uid, size_t> count_by_user_;
  std::set<LeaseId> divided_;
  std::deque<Reclaimed> reclaimed_;
  std::uint64_t generation_ = 0;

  std::set<LeaseId> in_doubt_;
  std::set<std::pair<ProcessId, LeaseId>> by_sentinel_;

  LeaseId next_id_ = 1;
  /// Ids are stored in blocks, so that giving one out rarely costs a write.
  LeaseId stored_next_id_ = 1;
  std::set<LeaseId> unsaved_;
  std::vector<LeaseId> unerased_;
  Time commit_due_ = kNever;
};

}  // namespace berth
