// Runs the real cores of several users' brokers on one board, under simulated jobs, with crashes, stops and a
// full disk. Then the faults end, and every job must finish.
//
//   broker_simulation [EVENTS [FIRST_SEED]]
//
// A failure prints its seed; `broker_simulation 1 SEED` repeats that run alone, and prints its messages.

#include <algorithm>
#include <cstdio>
#include <list>

#include "base/text.hpp"
#include "simulated_serve.hpp"

namespace berth::broker_sim {
namespace {

using namespace std::chrono_literals;
using State = SimulatedJob::State;

// The default headroom is promised to nobody.
constexpr Bytes kCapacity = Machine::kCardBytes - 512 * kMiB;

class Run {
 public:
  Run(std::uint64_t seed, std::map<std::string_view, size_t>& tally, bool is_traced)
      : machine_(seed, tally), is_calm_(seed % 2 == 0) {
    machine_.is_traced = is_traced;
    machine_.cards = machine_.between(1, 2);
    Config config;
    config.scheduler.max_preempt_grace = SimulatedJob::kGrace;
    machine_.hides_processes = machine_.chance(30);
    for (auto uid = static_cast<Uid>(machine_.chance(25) ? 1 : machine_.between(2, 4)); uid > 0; --uid)
      brokers_.emplace_back(machine_, uid, config);
  }

  void run() {
    const Time faults_end = machine_.now + 90s;
    repeat(3s, faults_end, [this] {
      // Jobs that arrive at the same moment make the brokers race.
      for (std::uint64_t count = machine_.chance(25) ? 3 : 1; count > 0; --count) arrive();
    });
    if (is_calm_ && brokers_.size() > 1 && machine_.chance(40))
      machine_.at(machine_.now, [this, faults_end] { stream(faults_end); });
    repeat(8s, faults_end, [this] {
      if (!jobs_.empty()) jobs_.back().stop_for(machine_.up_to(40s));
    });
    for (auto count = machine_.chance(50) ? machine_.between(1, 3) : 0; count > 0; --count) {
      SimulatedServe& serve = serves_.emplace_back(machine_, any_of(brokers_), jobs_, faults_end);
      repeat(machine_.chance(50) ? 150ms : 8000ms, faults_end, [&serve] { serve.take_request(); });
    }
    repeat(3s, faults_end, [this] { ask_for_status(); });
    if (!is_calm_) {
      repeat(8s, faults_end, [this] {
        // Growth is allowed even if it cannot be stored, since a refusal would surely harm its job.
        if (SimulatedBroker& broker = any_of(brokers_);
            broker.core() == nullptr || broker.core()->store_problem.empty())
          broker.crash();
      });
      repeat(20s, faults_end, [this] { any_of(brokers_).stop_for(machine_.up_to(5s)); });
      repeat(20s, faults_end, [this] { fill_disk(any_of(brokers_).store); });
      repeat(10s, faults_end, [this] {
        if (!jobs_.empty()) any_of(jobs_).kill_keeper();
      });
    }
    while (machine_.step()) {
      check_promises();
      if (is_calm_ && machine_.now >= next_check_) {
        next_check_ = machine_.now + 50ms;
        check_that_nothing_idles();
        check_turns();
      }
      if (machine_.now > faults_end + 10min) break;
    }
    for (const SimulatedJob& job : jobs_) {
      if (job.state() != State::is_done)
        throw Violation(formatted("L{} of uid {} is never served", job.id(), job.wish().uid));
    }
    if (std::ranges::any_of(serves_, &SimulatedServe::has_requests))
      throw Violation("a request to a server starves");
    for (SimulatedBroker& broker : brokers_) {
      if (broker.core() != nullptr && !broker.core()->leases.all().empty())
        throw Violation(formatted("L{} outlives its job", broker.core()->leases.all().begin()->first));
    }
  }

 private:
  template <typename T>
  T& any_of(std::list<T>& all) {
    return *std::next(all.begin(), static_cast<int>(machine_.between(0, all.size() - 1)));
  }

  void repeat(Duration mean_gap, Time until, const std::function<void()>& action) {
    for (Time time = machine_.now; (time += machine_.up_to(2 * mean_gap)) < until;) machine_.at(time, action);
  }

  void arrive() {
    SimulatedBroker& broker = any_of(brokers_);
    SimulatedJob::Wish wish{broker.uid(), machine_.between(1, machine_.chance(40) ? 22 : 8) * kGiB, 1,
                            100ms + machine_.up_to(6s)};
    const std::uint64_t kind = machine_.between(1, 10);
    wish.is_preemptible = kind <= 2;
    wish.is_server = kind == 3;
    wish.is_greedy = kind == 4 || kind == 5;
    if (wish.is_preemptible || wish.is_server) wish.length *= 4;
    if (kind == 6) wish.gpus = static_cast<std::uint32_t>(machine_.cards);
    jobs_.emplace_back(machine_, broker, wish);
  }

  // One user always has small jobs waiting, which must not keep another's large job from starting.
  void stream(Time until) {
    SimulatedBroker& broker = brokers_.front();
    const auto waits_there = [&](const SimulatedJob& job) {
      return job.state() == State::waits && job.wish().uid == broker.uid();
    };
    if (std::ranges::count_if(jobs_, waits_there) < 3)
      jobs_.emplace_back(machine_, broker,
                         SimulatedJob::Wish{broker.uid(), 5 * kGiB, 1, 1s + machine_.up_to(2s)});
    if (machine_.now < until) machine_.at(machine_.now + 200ms, [this, until] { stream(until); });
  }

  // Between two starts of a user who has an ordinary job waiting all the while, the others start only so
  // many.
  void check_turns() {
    constexpr size_t kMostPasses = 40;
    size_t starts = 0;
    for (const SimulatedJob& job : jobs_) starts += job.starts();
    for (const SimulatedBroker& broker : brokers_) {
      size_t own_starts = 0;
      bool waits = false;
      for (const SimulatedJob& job : jobs_) {
        if (job.wish().uid != broker.uid()) continue;
        own_starts += job.starts();
        waits = waits || (job.state() == State::waits && !job.is_stopped() && !job.wish().is_preemptible);
      }
      // A server never ends as far as a broker knows, so nothing is kept for a job that needs its memory.
      // A long job that has used up its preemptions has to be waited for too, while others fill the gaps.
      const bool is_held_up = std::ranges::any_of(jobs_, [](const SimulatedJob& job) {
        return job.state() == State::runs &&
               (job.wish().is_server || (job.wish().is_preemptible && !job.can_make_way()));
      });
      auto& [own_before, all_before] = last_turns_[broker.uid()];
      if (!waits || is_held_up || own_starts != own_before)
        std::tie(own_before, all_before) = std::pair(own_starts, starts);
      if (starts > all_before + kMostPasses) throw Violation(formatted("uid {} starves", broker.uid()));
    }
  }

  void fill_disk(MemoryStore& store) {
    store.is_full = true;
    machine_.within(2s, [&store] { store.is_full = false; });
  }

  // The views run on whatever state the broker is in, and must not trip over it.
  void ask_for_status() {
    SimulatedBroker& broker = any_of(brokers_);
    const auto client = std::make_shared<ClientId>();
    *client = broker.connect(broker.uid(), {},
                             [&broker, client](const auto& /*answer*/) { broker.hang_up(*client); });
    broker.send(*client, GetStatus{});
  }

  // The first rule of berth: what the jobs have been promised is there for them, whoever owns them.
  void check_promises() const {
    for (size_t card = 0; card < machine_.cards; ++card) {
      Bytes promised = 0;
      for (const SimulatedJob& job : jobs_) promised += job.promised_on(card);
      if (promised > kCapacity)
        throw Violation(formatted("{} is promised of card {}", format_bytes(promised), card));
    }
  }

  // While the brokers are well, an ordinary job does not wait long on a host where all that runs could make
  // way for it. So a stopped waiter holds nothing, and no plan is made in vain.
  void check_that_nothing_idles() {
    const auto is_in_the_way = [](const SimulatedJob& job) {
      return job.state() == State::runs && !job.can_make_way();
    };
    if (std::ranges::any_of(jobs_, is_in_the_way)) last_in_use_ = machine_.now;
    for (const SimulatedJob& job : jobs_) {
      if (job.state() == State::waits && !job.is_stopped() && !job.wish().is_preemptible &&
          machine_.now > std::max(job.waits_since(), last_in_use_) + 2 * SimulatedJob::kGrace + 3s)
        throw Violation(
            formatted("L{} of uid {} waits although nothing is in its way", job.id(), job.wish().uid));
    }
  }

  Machine machine_;
  /// No broker, keeper or disk fails, so that waits can be judged too.
  bool is_calm_;
  std::list<SimulatedBroker> brokers_;
  std::list<SimulatedJob> jobs_;
  std::list<SimulatedServe> serves_;
  Time next_check_ = kLongAgo;
  Time last_in_use_ = kLongAgo;
  /// By user: how many jobs they, and all users, had started when that user last started one or had none
  /// waiting.
  std::map<Uid, std::pair<size_t, size_t>> last_turns_;
};

}  // namespace
}  // namespace berth::broker_sim

int main(int count, char** words) {
  using namespace berth;
  const auto argument = [&](int index, size_t otherwise) {
    return index < count ? to_integer<size_t>(words[index]).value_or(otherwise) : otherwise;
  };
  std::map<std::string_view, size_t> tally;
  size_t seed = argument(2, 1);
  try {
    for (; tally["events"] < argument(1, 3'000'000); ++seed)
      broker_sim::Run(seed, tally, argument(1, 0) == 1).run();
  } catch (const std::exception& error) {
    std::printf("seed %zu: %s\n", seed, error.what());
    return 1;
  }
  std::printf("%zu runs, with no violation\n", seed - argument(2, 1));
  for (const auto& [kind, number] : tally) std::printf("%10zu %s\n", number, std::string(kind).c_str());
  return 0;
}
