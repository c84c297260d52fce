#pragma once

#include "broker/readings/day_notes.hpp"
#include "broker/record/history_store.hpp"
#include "os/worker.hpp"

namespace berth {

/// The broker's record of the past. One thread does all the writing and reading, in the order in which it was
/// asked for, so that neither a slow disk nor a year's sums hold up a grant.
class History {
 public:
  /// It runs on that thread, and so must own all that it uses.
  using Reading = std::function<BrokerMessage(HistoryStore&)>;

  History(const std::string& state_folder, DayNotes& day)
      : day_(day), shelf_(std::make_shared<Shelf>(Shelf{HistoryStore(state_folder)})) {}

  void add(EndedLease lease, Time now);
  /// Has the day's notes written soon, unless they were just now.
  void keep_the_day(Time now);
  /// Hands what was added to the thread, if it is time to. Call it only once the lease store has erased those
  /// leases, or a broker that is killed in between would have them recorded twice.
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const { return write_due_; }

  /// Writes what was added, and then reads. `deliver` is called on the thread, with the encoded answer.
  [[nodiscard]] Result<> read(Reading reading, std::function<void(std::string)> deliver);
  /// Writes what was added, and waits a few seconds for that.
  void close();

 private:
  /// All that only the thread touches.
  struct Shelf {
    HistoryStore store;
    /// What could not be written yet.
    std::vector<EndedLease> unwritten;
    std::string last_failure;

    void write(std::vector<EndedLease> leases, const DayReply& day);
    [[nodiscard]] std::optional<Error> attempt(const std::function<void()>& work);
  };

  [[nodiscard]] Result<> write_then(std::function<void(Shelf&)> work);

  DayNotes& day_;
  std::shared_ptr<Shelf> shelf_;
  std::optional<Worker> worker_;
  std::vector<EndedLease> added_;
  Time write_due_ = kNever;
  Time day_due_ = kLongAgo;
};

}  // namespace berth
