#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "queue/store/stored_job.hpp"

namespace berth {

/// Chooses which of any number of queued jobs the broker is asked for. It reads no clock and does no I/O.
///
/// The *front* is the first few jobs of the best lanes, by priority and then by age. All of those may be
/// waiting for a busy card, so there are also *scouts*. Lanes that differ only by priority and by a size
/// within a factor of two form a family, and the best and the smallest lane of every family always have a job
/// asked for. So if any queued job fits, the broker sees one that fits. With more families than scouts, the
/// families take turns.
///
/// The broker can give a group its turn only if it sees that group's jobs. So where other groups fill the
/// front, a group still has a few jobs asked for, from its best lanes.
class Window {
 public:
  struct Limits {
    /// Enough to start several jobs for one write to the disk, and few enough never to hold others up for
    /// long.
    size_t per_lane = 8;
    size_t front = 512;
    /// The front grows to this for a priority that is higher than one in it.
    size_t urgent_front = 1024;
    size_t scouts = 2048;
    Duration turn = std::chrono::seconds(1);
    /// For the groups that have no room in the front. Any further groups have only their scouts.
    size_t for_groups = 512;
  };
  enum class Asked : std::uint8_t {
    yes,
    /// Its submission has as many jobs running or asked for as may run at once, or its time has not come.
    at_limit,
    /// It is no longer queued.
    gone,
  };
  struct Hooks {
    /// The first `count` queued jobs of the lane, in order.
    std::function<std::vector<JobId>(const JobLane&, size_t count)> front_of;
    std::function<Asked(JobId)> ask;
    std::function<void(JobId)> withdraw;
    /// All the jobs of a lane have the same.
    std::function<GroupKey(JobId)> group_of;
  };
  /// Why the jobs of a lane wait.
  struct Explanation {
    Reason reason;
    std::string detail;
  };

  Window(Hooks hooks, Limits limits) : hooks_(std::move(hooks)), limits_(limits) {}

  /// The lane has queued jobs from `first` on.
  void note_queued(const JobLane& lane, JobId first);
  /// The broker no longer has the job's request: it was granted, refused or withdrawn.
  void note_answered(JobId job);
  /// A job of this shape has ended, so a lane that was at its limit may go on.
  void note_ended(std::uint64_t shape);
  void pause(const JobLane& lane, Time until);
  void set_explanation(const JobLane& lane, Explanation explanation);

  /// Asks for all that there is room for.
  void fill(Time now);
  [[nodiscard]] Time next_deadline() const;
  /// Null if the lane has no queued job.
  [[nodiscard]] const Explanation* explanation_of(const JobLane& lane) const;
  [[nodiscard]] bool waits_for_own_limit(const JobLane& lane) const;

 private:
  struct Lane {
    /// No job before this one has yet to be asked for.
    JobId next = 0;
    size_t asked = 0;
    bool may_have_more = false;
    bool is_at_limit = false;
    std::optional<Time> paused_until;
    Explanation explanation;
    GroupKey group = 0;

    [[nodiscard]] bool can_ask() const { return may_have_more && !is_at_limit && !paused_until; }
  };
  /// The best lane comes first: the highest priority, and then the oldest job.
  using Rank = std::tuple<int, JobId, JobLane>;
  /// A shape, and the number of bits in a size.
  using FamilyKey = std::pair<std::uint64_t, int>;
  struct Family {
    std::set<Rank> by_rank;
    std::set<std::pair<std::int64_t, Rank>> by_size;
    bool awaits_scouts = false;
  };
  /// Why a job is asked for.
  enum class Role : std::uint8_t { front, scout, for_group };

  [[nodiscard]] static FamilyKey family_of(const JobLane& lane);
  /// The only way to change a lane, since its place in every index depends on its state.
  void update(JobLane key, const std::function<void(Lane&)>& change);
  void ask_in(JobLane key, size_t wanted, Role role);
  void fill_front();
  void show_each_group();
  void send_scouts();
  void recall_oldest_scouts();

  Hooks hooks_;
  Limits limits_;
  std::map<JobLane, Lane> lanes_;
  std::map<JobId, JobLane> asked_;
  /// The lanes that could have another job in the front.
  std::set<Rank> wanting_;
  /// The same by group, and how many jobs of each group are asked for. Neither has empty entries.
  std::map<GroupKey, std::set<Rank>> wanting_by_group_;
  std::map<GroupKey, size_t> asked_by_group_;
  std::set<JobId> for_groups_;
  /// The priority of each job in the front.
  std::multiset<int> front_;
  std::map<FamilyKey, Family> families_;
  std::deque<FamilyKey> awaiting_scouts_;
  /// The oldest comes first.
  std::deque<JobId> scouts_;
  std::set<JobLane> at_limit_;
  std::set<std::pair<Time, JobLane>> paused_;
  Time next_turn_ = kNever;
  bool has_news_ = false;
};

}  // namespace berth
