#include "broker/broker.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include "base/text.hpp"
#include "broker/waiting/start_watch.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/signals.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// So that an upgrade takes effect by itself, and nothing is left running for a user who has gone.
constexpr Duration kIdleExit = 15min;
constexpr Duration kStatusPatience = kDriverTimeout + 300ms;
constexpr size_t kMaxQuestions = 16'384;
constexpr Duration kOtherBrokersCheck = 10s;

}  // namespace

Broker::Broker(Setup setup)
    : paths_(std::move(setup.paths)),
      ends_when_idle_(setup.ends_when_idle),
      config_file_(std::move(setup.config)),
      config_(config_file_.config()),
      history_(paths_.state_folder),
      scheduler_(config_.scheduler),
      devices_(scheduler_, config_),
      leases_(loop_, scheduler_, devices_, std::move(setup.store), setup.stored.next_id),
      server_(
          loop_, std::move(setup.listener),
          {[this](const Client& client, ClientMessage message) { on_message(client, std::move(message)); },
           [this](ClientId client) {
             room_.on_client_closed(client);
             leases_.on_client_closed(client);
             events_.on_client_closed(client);
             gate_.on_client_closed(client);
             backlogs_.erase(client);
             std::erase_if(deferred_, [&](const auto& entry) { return entry.first.id == client; });
           }}),
      room_(config_, devices_, leases_, server_, tally_,
            {[this](const Ticket& ticket, Time now) { return reporter_.waiting(ticket, now); },
             [this](const Holding& holding, const Ticket& ticket) {
               pending_grants_.push_back({holding.record.id, ticket.client, ticket.request.token,
                                          ticket.phases, ticket.request.resizes != 0});
             },
             [this](LeaseId id) { on_demand_.on_ended(id); }, [this](Time now) { return gate_.check(now); }}),
      monitor_(loop_, config_, scheduler_, devices_, leases_),
      events_(config_, server_),
      pressure_(config_, devices_, leases_, server_, events_, tally_),
      health_(config_, devices_, leases_, room_, events_, std::move(setup.stored.health)),
      gate_(loop_, config_, devices_, leases_, monitor_, room_, events_),
      on_demand_(config_, devices_, leases_, room_, server_, events_),
      reporter_(devices_, leases_, room_, pressure_, gate_) {
  scheduler_.set_quotas(config_.quotas);
  connect_parts();
  if (setup.stored.set_aside) {
    damage_notice_ = formatted(
        "the lease store was damaged, and was moved to {}; running jobs' leases were rebuilt, but fences, "
        "drains and leases from `berth reserve` were lost",
        quote(*setup.stored.set_aside));
    log_line(*damage_notice_);
  }
  restore(std::move(setup.stored.leases));
  recovery_.emplace(leases_, paths_.socket, damage_notice_.has_value(), monotonic_now());
  watch_for_the_end();
}

void Broker::connect_parts() {
  leases_.on_release = [this](const Holding& holding) {
    room_.on_lease_ended(holding);
    on_demand_.on_ended(holding.record.id);
    const Time now = monotonic_now();
    history_.add(holding, now);
    if (!events_.has_listeners()) return;
    const std::string age = format_duration(now - holding.record.started);
    Event event =
        lease_event("released", holding.record,
                    formatted("was released after {}{}", age,
                              holding.peak ? ", with a peak of " + format_bytes(*holding.peak) : ""));
    event.used_bytes = holding.peak;
    event.budget_bytes = holding.record.devices.at(0).bytes;
    events_.publish(std::move(event));
  };
  monitor_.on_devices_changed = [this] {
    health_.adopt_new_devices();
    room_.match_devices_again();
  };
  monitor_.on_reading = [this](DeviceSlot slot, const Snapshot& snapshot, Time now) {
    health_.on_reading(slot, snapshot);
    room_.on_reading(now - monitor_.reading_began(slot));
    pressure_.on_reading(slot, monitor_.reading_began(slot));
    on_demand_.on_reading();
    gate_.on_reading(slot, snapshot, now);
  };
  monitor_.on_reachability = [this](DeviceSlot slot) {
    const Device& device = devices_[slot];
    const bool lost = !device.problem.empty();
    if (lost) room_.take_back_offers();
    if (lost) health_.on_unreachable(slot);
    events_.publish({lost ? "unreachable" : "reachable",
                     device.label() + (lost ? " is unreachable: " + device.problem : " answers again"),
                     device.info.id});
  };
  monitor_.on_fault = [this](const Fault& fault) { health_.on_fault(fault); };
  monitor_.on_failed_wait = [this](const Error& error) { health_.on_failed_wait(error); };
  monitor_.on_tick = [this](Time now) {
    room_.pause_stopped_protectors(now);
    room_.report_new_reasons(now);
    if (check_starts(leases_, config_.settle_time, now)) has_news_ = true;
    if (leases_.check_processes(now)) has_news_ = true;
    on_demand_.on_tick(now);
  };
}

void Broker::restore(std::vector<LeaseRecord> records) {
  for (LeaseRecord& record : records) {
    if (auto restored = leases_.restore(std::move(record), 0); !restored) log_line(restored.error().message);
  }
}

// With its socket or lock removed, the next client would start a second broker. Ending lets that one take
// over.
void Broker::watch_for_the_end() {
  signals_.emplace(loop_, open_signal_reader(signal_set({SIGTERM, SIGINT})), [this] { running_ = false; });
  Fd changes(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  if (!changes || inotify_add_watch(changes.get(), paths_.runtime_folder.c_str(),
                                    IN_DELETE | IN_MOVED_FROM | IN_MOVE_SELF) < 0) {
    return log_line(system_failure("watch " + paths_.runtime_folder).value().message);
  }
  folder_changes_.emplace(loop_, std::move(changes), [this] {
    LineBuffer().fill_from(folder_changes_->descriptor());
    if (!exists(paths_.socket) || !exists(paths_.lock())) running_ = false;
  });
}

void Broker::run() {
  for (;;) {
    const Time now = monotonic_now();
    turn(now);
    if (server_.flush(now)) has_news_ = true;
    // After the answers, which must not wait for it.
    if (!store_problem_.empty() || !leases_.has_unerased()) history_.flush();
    if (!running_) break;
    loop_.run_once(std::exchange(has_news_, false) ? now : next_deadline(now));
  }
  gate_.close();
  leases_.close(monotonic_now());
  history_.flush();
}

void Broker::turn(Time now) {
  leases_.follow(now);
  monitor_.expire(now);
  const bool recovered = recovery_->is_over(now);
  if (recovered) {
    for (auto& [client, request] : std::exchange(deferred_, {})) on_message(client, std::move(request));
  }
  gate_.advance(now);
  const bool can_match = recovered && running_ && monitor_.is_ready();
  if (can_match) room_.match_devices();
  room_.advance(now, can_match && monitor_.knows_health(now));
  const bool interested = !leases_.all().empty() || !room_.all().empty() || !questions_.empty() ||
                          events_.has_watchers() || config_.gate.enabled;
  monitor_.advance(now, interested);
  record_and_announce(now);
  answer_questions(now);

  idle_since_ = interested || server_.connection_count() > 0 ? kNever : std::min(idle_since_, now);
  if (ends_when_idle_ && idle_since_ != kNever && now >= idle_since_ + kIdleExit) running_ = false;
}

Time Broker::next_deadline(Time now) const {
  return std::min({leases_.next_deadline(), recovery_->next_deadline(), monitor_.next_deadline(now),
                   gate_.next_deadline(), room_.next_deadline(now), scheduler_.next_deadline(now),
                   server_.next_deadline(),
                   questions_.empty() ? kNever : questions_.front().asked + kStatusPatience,
                   ends_when_idle_ && idle_since_ != kNever ? idle_since_ + kIdleExit : kNever});
}

void Broker::reload_config() {
  const std::optional<Config> before = config_file_.reload();
  if (!before) return;
  scheduler_.set_policy(config_.scheduler);
  scheduler_.set_quotas(config_.quotas);
  devices_.apply_config();
  if (before->devices == config_.devices && before->ram_capacity == config_.ram_capacity) return;
  monitor_.find_devices_again();
  knows_sizes_ = false;
}

void Broker::record_and_announce(Time now) {
  const bool is_timed = std::ranges::any_of(
      pending_grants_, [](const PendingGrant& grant) { return grant.phases.has_value(); });
  const Time began = is_timed ? monotonic_now() : Time();
  const Result<> stored = leases_.commit(now, std::exchange(must_commit_, false));
  const std::string problem = stored ? "" : stored.error().message;
  if (std::exchange(store_problem_, problem) != problem && !stored) log_line(problem);

  for (PendingGrant& grant : std::exchange(pending_grants_, {})) {
    Holding* holding = leases_.find(grant.id);
    if (holding == nullptr) continue;
    if (grant.phases) grant.phases->store.add(monotonic_now() - began);
    if (!stored && !grant.is_resize) {
      refuse_request(grant.client, grant.token, stored.error());
      leases_.finish(*holding, now);
      continue;
    }
    announce_grant(*holding, grant, now);
  }
}

void Broker::announce_grant(const Holding& holding, const PendingGrant& grant, Time now) {
  server_.send(grant.client,
               Granted{holding.record, config_.kill_grace, mount_namespace_, notices(now), grant.phases});
  if (!events_.has_listeners()) return;
  std::vector<std::string> labels;
  for (const Holding::Use& use : holding.uses) labels.push_back(devices_[use.device].label());
  const Bytes bytes = holding.record.devices.at(0).bytes;
  Event event = lease_event("granted", holding.record,
                            formatted("was {} {} on {}", grant.is_resize ? "resized to" : "granted",
                                      format_bytes(bytes), join(labels, ", ")));
  event.budget_bytes = bytes;
  events_.publish(std::move(event));
}

std::vector<std::string> Broker::notices(Time now) {
  std::vector<std::string> notices;
  bool has_gpus = false;
  for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
    const Device& device = devices_[slot];
    if (device.present && device.info.is_default_pool) {
      notices.emplace_back(config_.devices.use_gpus
                               ? "no GPU found, so host memory (pool \"host\") is shared instead"
                               : "use_gpus is off, so host memory (pool \"host\") is shared instead");
    }
    has_gpus = has_gpus || (device.present && !device.info.is_pool());
  }
  if (has_gpus && now - other_brokers_checked_ >= kOtherBrokersCheck) {
    other_brokers_checked_ = now;
    other_brokers_ = warn_of_other_brokers(paths_.socket);
  }
  if (has_gpus && other_brokers_) notices.push_back(*other_brokers_);
  return notices;
}

BrokerStatus Broker::about() const {
  return {getpid(), geteuid(), BERTH_VERSION, paths_.socket, paths_.config, started_ms_};
}

Result<> Broker::answer_after_reading(Time now, std::function<void(Time)> answer) {
  if (questions_.size() >= kMaxQuestions)
    return fail(ErrorCode::queue_full, "the broker has too many unanswered questions; try again later");
  reload_config();
  monitor_.refresh(now);
  questions_.push_back({now, std::move(answer)});
  return {};
}

void Broker::answer_questions(Time now) {
  const auto unanswerable = std::ranges::find_if(questions_, [&](const Question& question) {
    return now < question.asked + kStatusPatience && !monitor_.has_looked_since(question.asked);
  });
  for (auto question = questions_.begin(); question != unanswerable; ++question) question->answer(now);
  if (unanswerable != questions_.begin()) has_news_ = true;
  questions_.erase(questions_.begin(), unanswerable);
  status_line_ = std::string();
  status_line_.shrink_to_fit();
}

const std::string& Broker::status_line(Time now, size_t max_waiting) {
  if (std::exchange(status_line_max_waiting_, max_waiting) == max_waiting && !status_line_.empty())
    return status_line_;
  StatusReply reply{reporter_.status(now, max_waiting)};
  reply.status.backlog = backlog_by_user();
  reply.status.counters = tally_.counters();
  reply.status.pressure_warning = config_.pressure.warning();
  reply.status.pressure_critical = config_.pressure.critical();
  reply.status.broker = about();
  auto& notes = reply.status.notices = notices(now);
  if (!monitor_.is_ready()) notes.emplace_back("the GPU driver has not answered yet");
  if (devices_.gpu_problem()) notes.push_back(devices_.gpu_problem()->message);
  if (damage_notice_) notes.push_back(*damage_notice_);
  if (!store_problem_.empty()) notes.push_back(store_problem_);
  // Not the line itself, which may hold a secret: the status is shown to everyone, and over HTTP.
  if (const auto& problem = config_file_.problem()) {
    notes.push_back(
        formatted("new requests are refused: the config has an error ({}); `berth doctor` shows it",
                  problem->message.substr(0, problem->message.find(": "))));
  }
  reply.status.config_ok = !config_file_.problem();
  reply.status.driver_ok = monitor_.is_ready() && !devices_.gpu_problem();
  return status_line_ = encode(BrokerMessage(std::move(reply)));
}

}  // namespace berth
