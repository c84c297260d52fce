// Drives the scheduler through random arrivals, exits and faults, then heals the faults and demands progress.
//
//   simulation [EVENTS [FIRST_SEED]]
//
// A failure prints its seed; `simulation 1 SEED` repeats that run alone.
#include <cstdio>
#include <functional>
#include <random>

#include "base/text.hpp"
#include "checker.hpp"
#include "pacing.hpp"
#include "preemption_checker.hpp"

namespace berth::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLongestGrace = 3s;
constexpr int kMaxPreemptions = 2;

struct Tally {
  std::map<std::string_view, size_t> by_kind;
  size_t events = 0;
};

class Run {
 public:
  Run(std::uint64_t seed, Tally& tally)
      : random_(seed),
        tally_(tally),
        steady_(seed % 3 == 0),
        preempts_(seed % 2 == 0),
        has_groups_(seed % 5 < 3),
        paces_(!steady_ && seed % 7 < 3) {
    world_.policy = {pick<std::uint32_t>({0, 1, 4, 4, 50}), steady_ ? kForever : 60s,
                     pick({Placement::spread, Placement::pack}), preempts_ ? kLongestGrace : 0s};
    if (paces_) world_.policy.settle_time = 1s;
    world_.device_policy = {pick<Bytes>({0, 512 * kMiB}), pick({1.0, 1.0, 0.9}),
                            pick<Bytes>({0, 0, 2 * kGiB}), kGiB, pick<std::uint32_t>({0, 0, 0, 3})};
    const bool has_ram = chance(50);
    world_.cards.resize(between(1, 4) + (has_ram ? 1 : 0), {24 * kGiB, 300 * kMiB});
    if (has_ram) world_.ram = world_.cards.size() - 1;
    if (!steady_ && chance(50)) world_.quotas = {any_quota(), {{1, any_quota()}}};
    for (World::Card& card : world_.cards) {
      if (!steady_) card = {pick<Bytes>({16, 24, 80}) * kGiB, between(66, 869) * kMiB, 0, 0, 0, chance(20)};
    }
    checker_.emplace(world_, steady_);
    preemption_checker_.emplace(world_, steady_);
    restart();
  }

  void run() {
    const Time faults_end = world_.now + 10min;
    repeat(1500ms, faults_end, "arrivals", [this] { arrive(); });
    if (!steady_) {
      repeat(20s, faults_end, "foreign changes", [this] { change_foreign_use(); });
      repeat(15s, faults_end, "withdrawals", [this] { withdraw(); });
      repeat(60s, faults_end, "card faults", [this] { any_card().failing = chance(40); });
      repeat(90s, faults_end, "changes of health", [this] { change_health(); });
      repeat(90s, faults_end, "changes of the gate", [this] { set_gate(chance(30)); });
      repeat(120s, faults_end, "changes of compute mode", [this] {
        any_card().compute_mode =
            pick({ComputeMode::shared, ComputeMode::exclusive_process, ComputeMode::prohibited});
      });
      repeat(150s, faults_end, "restarts", [this] { restart(); });
      if (chance(50)) repeat(40s, faults_end, "bookings", [this] { book(); });
    }
    at(faults_end, "healings", [this] { heal(); });
    tick();
    while (world_.now <= faults_end || !world_.waiting.empty() || !world_.jobs.empty()) {
      if (world_.now > faults_end + 3h)
        throw Violation(world_.waiting.empty()
                            ? "a job never ends"
                            : formatted("L{} is never served", world_.waiting.begin()->first));
      auto next = agenda_.extract(agenda_.begin());
      world_.now = next.key();
      next.mapped()();
      decide();
    }
    tally_.by_kind["protections"] += checker_->protections_seen();
    tally_.by_kind["turns between groups"] += checker_->turns_judged();
  }

 private:
  std::uint64_t between(std::uint64_t least, std::uint64_t most) {
    return least + random_() % (most - least + 1);
  }
  bool chance(std::uint64_t percent) { return random_() % 100 < percent; }
  Duration up_to(Duration most) { return Duration(between(0, most.count())); }
  World::Card& any_card() { return world_.cards[between(0, world_.cards.size() - 1)]; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, choices.size() - 1)];
  }

  Quota any_quota() {
    return {pick({kUnlimited, 12 * kGiB, 40 * kGiB}), pick({kUnlimited, 16 * kGiB}),
            pick<std::uint64_t>({kUnlimited, 1, 2}), pick<std::uint64_t>({kUnlimited, 1, 3})};
  }

  void count(std::string_view kind) {
    ++tally_.by_kind[kind];
    ++tally_.events;
  }
  void at(Time time, std::string_view kind, std::function<void()> action) {
    agenda_.emplace(time, [this, kind, action = std::move(action)] {
      count(kind);
      action();
    });
  }
  void repeat(Duration mean_gap, Time until, std::string_view kind, const std::function<void()>& action) {
    for (Time time = world_.now; (time += up_to(2 * mean_gap)) < until;) at(time, kind, action);
  }

  void arrive() {
    if (world_.waiting.size() >= 40) return;
    Request request{.id = ++last_id_, .priority = pick({0, 0, 0, 1, -1}), .arrived = world_.now};
    Terms& terms = request.terms;
    terms.uid = static_cast<Uid>(between(1, 3));
    if (has_groups_) terms.group = pick<GroupKey>({0, 1, 1, 1, 2, 3});
    terms.size = Size::of_bytes(between(1, pick({4, 8, 8, 22, 90}) * 1024) * kMiB);
    if (chance(12)) terms.size = Size::of_share(pick<Share>({250'000, 500'000, kWholeShare}));
    terms.exclusive = terms.size == Size() || chance(2);
    terms.service = !steady_ && chance(3);
    if (chance(40)) terms.time_limit = 1s + up_to(20s);
    request.device_count = pick<std::uint32_t>({1, 1, 1, 1, 1, 1, 2, 3});
    if (chance(20)) request.allowed = between(1, 15);
    request.ignores_gate = chance(10);
    terms.preemptible = preempts_ && chance(50);
    if (terms.preemptible) terms.preempt_grace = up_to(kLongestGrace);
    if (world_.ram && chance(40)) request.ram = pick<Bytes>({1, 4, 4, 10, 19, 30}) * kGiB;
    if (paces_ && chance(70)) terms.pace = any_pace();
    submit(request);
  }

  // A job with a kind says nothing of its load, and has to be measured.
  Pace any_pace() {
    Pace pace{true, pick<std::uint32_t>({0, 0, 0, 2}), 0, between(0, kLoadsOfKinds.size())};
    if (pace.kind == 0) pace.expected.load_percent = static_cast<std::uint32_t>(between(1, 100));
    return pace;
  }

  void submit(Request request) {
    request.rest_of_sweep = request.terms.pace.kind == 0 ? 0 : request.id % 4;
    if (scheduler_.submit(request)) {
      world_.waiting[request.id] = request;
    } else {
      checker_->check_refusal(request);
      world_.waiting.erase(request.id);
    }
  }

  void withdraw() {
    if (world_.waiting.empty()) return;
    const auto waiter =
        std::next(world_.waiting.begin(), static_cast<int>(between(0, world_.waiting.size() - 1)));
    scheduler_.withdraw(waiter->first);
    world_.waiting.erase(waiter);
  }

  // Bookings of one card never overlap here, so none clashes.
  void book() {
    const auto device = static_cast<DeviceSlot>(between(0, world_.cards.size() - (world_.ram ? 2 : 1)));
    Time starts = world_.now + up_to(30s);
    for (const Booking& other : world_.bookings)
      starts = std::max(starts, other.bytes_on(device) > 0 ? other.ends : starts);
    const auto owner = chance(80) ? std::optional(static_cast<Uid>(between(1, 3))) : std::nullopt;
    world_.bookings.push_back({++last_id_,
                               owner,
                               {{device, between(1, 10) * kGiB}},
                               !owner || chance(30),
                               starts,
                               starts + 1s + up_to(20s)});
    scheduler_.set_bookings(world_.bookings);
  }

  // The job ends within its grace, and is queued again with its age.
  void preempt(LeaseId id) {
    ++tally_.by_kind["preemptions"];
    World::Job& job = world_.jobs.at(id);
    job.is_leaving = true;
    Request again = started_as_.at(id);
    again.id = ++last_id_;
    world_.requeued.insert(again.id);
    preemptions_[again.id] = preemptions_[id] + 1;
    again.terms.preemptible = preemptions_[again.id] < kMaxPreemptions;
    at(world_.now + up_to(job.lease.terms.preempt_grace), "exits of preempted jobs", [this, id, again] {
      exit(id);
      submit(again);
    });
  }

  // A server's offer changes as its requests come and go.
  void change_offer(LeaseId id) {
    const auto job = world_.jobs.find(id);
    if (job == world_.jobs.end() || job->second.is_leaving) return;
    job->second.lease.offer =
        WayOffer{pick({Way::stop_unused, Way::stop_idle, Way::stop_busy}), {}, world_.now};
    scheduler_.set_offer(id, job->second.lease.offer);
  }

  void stop_server(LeaseId id) {
    ++tally_.by_kind["stops of servers"];
    world_.jobs.at(id).is_leaving = true;
    at(world_.now + up_to(kLongestGrace), "exits of servers", [this, id] { exit(id); });
  }

  void change_foreign_use() {
    World::Card& card = any_card();
    card.foreign = chance(50) ? 0 : between(0, card.total / 2);
    card.graphics = between(0, 600 * kMiB);
  }

  void change_health() {
    World::Card& card = any_card();
    if (world_.ram && &card == &world_.cards.back()) return;
    card.health = {chance(20) ? std::optional("a fault") : std::nullopt, chance(20)};
    tell_health();
  }

  void tell_health() {
    for (DeviceSlot device = 0; device < world_.cards.size(); ++device)
      scheduler_.set_health(device, world_.cards[device].health);
  }

  void set_gate(bool closed) {
    world_.gate_closed = closed;
    scheduler_.set_gate_closed(closed);
  }

  void heal() {
    healed_ = true;
    for (World::Card& card : world_.cards) {
      card.failing = false;
      card.foreign = card.graphics = 0;
      card.health.resume();
      if (card.compute_mode == ComputeMode::prohibited) card.compute_mode = ComputeMode::shared;
    }
    tell_health();
    set_gate(false);
  }

  // As the broker does: leases come back from the store, waiters reconnect, and readings under way are lost.
  void restart() {
    ++life_;
    scheduler_ = Scheduler(world_.policy);
    checker_->on_restart();
    for (size_t index = 0; index < world_.cards.size(); ++index)
      scheduler_.add_device(Ledger("card", world_.device_policy));
    if (world_.ram) scheduler_.set_ram_device(*world_.ram);
    scheduler_.set_quotas(world_.quotas);
    tell_health();
    set_gate(world_.gate_closed);
    scheduler_.set_bookings(world_.bookings);
    for (const auto& [id, job] : world_.jobs) {
      scheduler_.restore(job.lease);
      if (job.is_leaving) scheduler_.set_course(id, Course::leaves);
    }
    std::vector<Request> returning;
    returning.reserve(world_.waiting.size());
    for (const auto& [id, request] : world_.waiting) returning.push_back(request);
    std::ranges::shuffle(returning, random_);
    for (const Request& request : returning) submit(request);
  }

  // Slower than a reading stays fresh, so that grants must ask for readings of their own.
  void tick() {
    for (DeviceSlot device = 0; device < world_.cards.size(); ++device) {
      if (!scheduler_.ledgers()[device].is_reading()) begin_reading(device);
    }
    for (DeviceSlot device = 0; paces_ && device < world_.cards.size(); ++device)
      scheduler_.record_loads(device, look_at_loads(world_, device), world_.now);
    if (paces_) scheduler_.record_host(look_at_host(world_, 1500ms), world_.now);
    agenda_.emplace(world_.now + 1500ms, [this] { tick(); });
  }

  // The card is looked at when the reading begins, so a slow one brings old news.
  void begin_reading(DeviceSlot device) {
    scheduler_.begin_reading(device, world_.now);
    checker_->on_reading_begun(device);
    const bool slow = !steady_ && !healed_ && chance(3);
    auto reading = world_.cards[device].failing ? std::nullopt : std::optional(world_.look_at(device));
    at(world_.now + up_to(slow ? 1900ms : 30ms), slow ? "stale readings" : "readings",
       [this, device, reading, life = life_]() mutable {
         if (life != life_) return;
         checker_->on_reading_ended(device, reading);
         if (!reading) return scheduler_.record_failure(device, world_.now);
         std::erase_if(reading->leases, [&](const auto& use) { return !world_.jobs.contains(use.lease); });
         scheduler_.record(device, *reading, world_.now);
       });
  }

  void start(const PlacedLease& lease) {
    started_as_[lease.id] = world_.waiting.extract(lease.id).mapped();
    world_.jobs[lease.id] = {lease};
    const Bytes size = std::ranges::min(lease.holds, {}, &Hold::bytes).bytes;
    const Duration length =
        lease.terms.service ? up_to(3min) : up_to(std::min<Duration>(lease.terms.time_limit, 15s));
    for (int step = 0; step < 2; ++step) {
      const bool overruns = !steady_ && chance(4);
      at(world_.now + up_to(length), overruns ? "overruns" : "allocations",
         [this, id = lease.id, used = overruns ? size + between(1, size) : between(0, size),
          ram_used = overruns ? 2 * lease.ram : between(0, lease.ram)] {
           if (!world_.jobs.contains(id)) return;
           world_.jobs[id].used = used;
           world_.jobs[id].ram_used = ram_used;
         });
    }
    for (int step = preempts_ && !lease.terms.preemptible && chance(30) ? 2 : 0; step > 0; --step)
      at(world_.now + up_to(length), "offers of servers", [this, id = lease.id] { change_offer(id); });
    at(world_.now + length, "exits", [this, id = lease.id] { exit(id); });
  }

  void exit(LeaseId id) {
    if (started_as_.erase(id) == 0) return;
    const World::Job job = world_.jobs.extract(id).mapped();
    scheduler_.release(id, world_.now);
    checker_->on_release(job.lease);
    if (steady_ || !chance(15)) return;
    for (const Hold& hold : job.lease.holds) {
      World::Card& card = world_.cards[hold.device];
      card.departing += job.used;
      at(world_.now + up_to(3s), "late frees", [&card, bytes = job.used] { card.departing -= bytes; });
    }
  }

  void decide() {
    for (DeviceSlot device = 0; device < world_.cards.size(); ++device) {
      if (scheduler_.needs_reading(device, world_.now)) begin_reading(device);
    }
    Decisions decisions;
    scheduler_.schedule(world_.now, decisions);
    for (const auto& [id, error] : decisions.refused)
      checker_->check_refusal(world_.waiting.extract(id).mapped());
    for (const LeaseId id : decisions.granted) {
      const PlacedLease& lease = *scheduler_.lease(id);
      checker_->check_grant(lease);
      preemption_checker_->check_grant(lease);
      if (lease.terms.pace.is_paced && !claimed_.contains(id)) check_paced_grant(world_, lease);
      if (lease.terms.pace.is_paced) ++tally_.by_kind["paced grants"];
      ++tally_.by_kind["grants"];
      if (lease.ram > 0) ++tally_.by_kind["grants with host memory"];
      if (world_.quotas != Quotas()) ++tally_.by_kind["grants under quotas"];
      start(lease);
    }
    std::map<LeaseId, PlacedLease> claims;
    for (const auto& [id, request] : world_.waiting) {
      if (const PlacedLease* claim = scheduler_.lease(id)) claims[id] = *claim;
    }
    for (const auto& [id, claim] : claims) claimed_.insert(id);
    preemption_checker_->check_preemptions(decisions.making_way, claims, !scheduler_.protections().empty());
    for (const MakingWay& planned : decisions.making_way)
      stops_server(planned.giver.way) ? stop_server(planned.giver.id) : preempt(planned.giver.id);
    if (std::ranges::all_of(scheduler_.ledgers(), &Ledger::has_been_read))
      preemption_checker_->check_bookings_are_clear();
    checker_->check_protections(scheduler_.protections(), claims);
    if (scheduler_.waiting_count() != world_.waiting.size()) throw Violation("a request was lost");
    if (const Time deadline = scheduler_.next_deadline(world_.now);
        deadline != kNever && !agenda_.contains(deadline)) {
      agenda_.emplace(deadline, [] {});
    }
  }

  std::mt19937_64 random_;
  Tally& tally_;
  bool steady_;
  bool preempts_;
  bool has_groups_;
  bool paces_;
  bool healed_ = false;
  World world_;
  Scheduler scheduler_;
  std::optional<Checker> checker_;
  std::optional<PreemptionChecker> preemption_checker_;
  /// The request of each running job, and how often the job behind each request has been preempted.
  std::map<LeaseId, Request> started_as_;
  std::map<LeaseId, int> preemptions_;
  /// The requests that have had a claim, and so were promised their start before it came.
  std::set<LeaseId> claimed_;
  std::multimap<Time, std::function<void()>> agenda_;
  LeaseId last_id_ = 0;
  int life_ = 0;
};

}  // namespace
}  // namespace berth::sim

int main(int count, char** words) {
  using namespace berth;
  const auto argument = [&](int index, size_t otherwise) {
    return index < count ? to_integer<size_t>(words[index]).value_or(otherwise) : otherwise;
  };
  sim::Tally tally;
  size_t seed = argument(2, 1);
  try {
    for (; tally.events < argument(1, 5'000'000); ++seed) sim::Run(seed, tally).run();
  } catch (const std::exception& error) {
    std::printf("seed %zu: %s\n", seed, error.what());
    return 1;
  }
  std::printf("%zu events in %zu runs, with no violation\n", tally.events, seed - argument(2, 1));
  for (const auto& [kind, number] : tally.by_kind)
    std::printf("%10zu %s\n", number, std::string(kind).c_str());
  return 0;
}
