#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "queue/store/job_store.hpp"

namespace berth {
namespace {

using enum JobState;
using Action = ActOnJobs::Action;

struct Queue {
  Queue() {
    store->on_committed = [this](const std::vector<JobEvent>& news) {
      events.insert(events.end(), news.begin(), news.end());
    };
  }

  JobRange submit(std::uint64_t count, std::vector<Dependency> after = {}, std::int64_t step = 1) {
    Submission sweep{{.command = {.arguments = {"true"}}, .folder = "/"}, {{1, step, count}}};
    sweep.after = std::move(after);
    return store->add({++token, std::move(sweep)}).value();
  }
  void end(JobId id, JobState state) const {
    StoredJob stored = store->jobs.get(id);
    stored.job.state = state;
    ++stored.job.attempts;
    stored.job.latest.started_ms = stored.job.latest.ended_ms = 1;
    store->attempts.keep_end_of(stored.job);
    store->save(stored);
  }
  [[nodiscard]] JobState state_of(JobId id) const { return store->jobs.get(id).job.state; }

  std::unique_ptr<JobStore> store = JobStore::open(":memory:").value();
  std::vector<JobEvent> events;
  Token token = 0;
};

TEST(JobStore, ADependencyQueuesOrFailsAWholeChain) {
  Queue queue;
  const JobRange sweep = queue.submit(2);
  const JobRange second = queue.submit(1, {{{1, 1}}, {{2, 2}}});
  const JobRange third = queue.submit(1, {{second}});
  const JobRange tidy = queue.submit(1, {{sweep, true}});
  queue.end(1, succeeded);
  EXPECT_EQ(queue.state_of(second.first), blocked);
  queue.end(2, failed);
  EXPECT_EQ(queue.state_of(third.first), failed);
  EXPECT_EQ(queue.state_of(tidy.first), queued);
  EXPECT_EQ(queue.store->apply({Action::retry, {JobRange()}, kUnsuccessful}), 3U);
  queue.end(2, succeeded);
  EXPECT_EQ(queue.state_of(second.first), queued);
  EXPECT_EQ(queue.state_of(third.first), blocked);
}

TEST(JobStore, EveryAttemptIsKeptUntilItsJobIsCleaned) {
  Queue queue;
  std::ignore = queue.submit(1);
  queue.end(1, failed);
  queue.store->apply({Action::retry, {{1, 1}}});
  queue.end(1, succeeded);
  const Job job = queue.store->jobs.get(1).job;
  const std::vector<EndedAttempt> earlier = queue.store->attempts.earlier_than(job);
  ASSERT_EQ(earlier.size(), 1U);
  EXPECT_TRUE(earlier[0].number == 1 && earlier[0].state == failed);
  queue.store->apply({Action::clean, {{1, 1}}});
  EXPECT_TRUE(queue.store->attempts.earlier_than(job).empty());
}

TEST(JobStore, ARollbackLeavesNoTrace) {
  Queue queue;
  std::ignore = queue.submit(100);
  queue.store->commit();
  EXPECT_EQ(queue.store->jobs.count(any_of(queued)), 100U);
  queue.store->apply({Action::cancel, {{1, 50}}});
  queue.store->roll_back();
  queue.store->commit();
  EXPECT_EQ(queue.store->jobs.count(any_of(queued)), 100U);
  EXPECT_EQ(queue.events.size(), 1U);
}

void change_at_random(Queue& queue, JobId last) {
  const auto any = [](JobId least, JobId most) {
    return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
  };
  const JobId first = any(1, last);
  const JobRange range{first, any(0, 1) == 0 ? first : any(first, last)};
  const auto action = static_cast<Action>(any(0, 5));
  if (action != Action::clean) {
    queue.store->apply(
        {action,
         {range},
         kAnyState,
         {},
         action == Action::change ? std::optional(static_cast<int>(any(0, 1))) : std::nullopt});
  } else if (queue.state_of(first) == queued) {
    queue.end(first, any(0, 1) == 0 ? failed : succeeded);
  }
}

TEST(JobStore, TheEventsTheCountsAndTheListingsAllAgreeWithTheRows) {
  EXPECT_TRUE(rc::check([](bool newest_first) {
    Queue queue;
    const JobRange first = queue.submit(150, {}, 3);
    const JobId last = queue.submit(100, {{{first.first, first.first + 1}, true}}).last;
    for (int step = 0; step < 6; ++step) {
      std::ignore = queue.store->jobs.count(kAnyState);
      std::ignore = queue.store->jobs.list({{JobRange()}});
      change_at_random(queue, last);
    }
    queue.store->commit();
    std::map<JobId, std::optional<JobState>> replayed;
    for (const JobEvent& event : queue.events) {
      for (JobId id = event.jobs.first; id <= event.jobs.last; ++id)
        RC_ASSERT(std::exchange(replayed[id], event.to) == event.from);
    }
    Tally listed;
    for (const ListedJob& row : queue.store->jobs.list({{JobRange()}, kAnyState, 1000, newest_first})) {
      for (JobId id = row.id; id <= row.last_id; ++id) {
        const Job job = queue.store->jobs.get(id).job;
        RC_ASSERT(replayed.at(id) == job.state && row.state == job.state && row.priority == job.priority);
        RC_ASSERT(job.index == *row.index + static_cast<std::int64_t>(id - row.id) * row.index_step);
        ++listed[job.state];
      }
    }
    RC_ASSERT(listed == queue.store->jobs.tally({JobRange()}) && listed.of(kAnyState) == last);
  }));
}

}  // namespace
}  // namespace berth
