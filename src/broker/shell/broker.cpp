#include "broker/shell/broker.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include "base/text.hpp"
#include "broker/guards/gatekeeper.hpp"
#include "broker/leases/recovery.hpp"
#include "broker/turn.hpp"
#include "broker/views/status_view.hpp"
#include "os/capture.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/signals.hpp"

namespace berth {
namespace {

// So that nothing is left running for a user who has gone.
constexpr Duration kIdleExit = std::chrono::minutes(15);
constexpr Duration kFileCheckInterval = std::chrono::milliseconds(100);

// The kernel lists a socket under its path even after the file has been removed.
bool has_living_predecessor(const std::string& socket) {
  constexpr std::string_view kListening = " 00010000 ";
  const std::string sockets = read_file("/proc/net/unix", 16U << 20U).value_or("");
  return std::ranges::count_if(split(sockets, '\n'), [&](std::string_view line) {
           return line.ends_with(' ' + socket) && line.find(kListening) != std::string_view::npos;
         }) > 1;
}

BrokerIdentity identity_for(const BrokerSetup& setup) {
  return {setup.paths,       read_process(getpid()).value_or(Process{}).id,
          geteuid(),         monotonic_now(),
          mount_namespace(), pid_namespace(getpid()),
          boot_id(),         setup.stored.may_lack_leases && has_living_predecessor(setup.paths.socket)};
}

}  // namespace

Broker::Broker(BrokerSetup setup)
    : ends_when_idle_(setup.ends_when_idle),
      config_file_(std::move(setup.config)),
      store_(std::move(setup.store)),
      server_(loop_, std::move(setup.listener),
              {[this](const Client& client, ClientMessage message) {
                 on_client_message(client, std::move(message));
               },
               [this](ClientId client) {
                 enter_core();
                 on_client_closed(core_, client);
               }}),
      host_(loop_, server_, [this](ProcessId process) { on_process_ended(core_, process); }),
      core_(identity_for(setup), config_file_.config(), host_, store_) {
  enter_core();
  core_.config_problem = config_file_.problem();
  recover(core_, std::move(setup.stored));
  watch_for_the_end();
}

void Broker::enter_core() {
  core_.now = monotonic_now();
  core_.epoch = core_.now - std::chrono::system_clock::now().time_since_epoch();
  host_.forget_census();
}

void Broker::reload_config() {
  next_config_look_ = core_.now + std::chrono::seconds(1);
  const std::optional<Config> before = config_file_.reload();
  core_.config_problem = config_file_.problem();
  if (!before) return;
  set_config(core_, config_file_.config());
  if (before->devices != core_.config.devices || before->ram_capacity != core_.config.ram_capacity)
    monitor_.find_devices_again();
}

void Broker::on_client_message(const Client& client, ClientMessage message) {
  enter_core();
  // The end of a lease depends on no setting, and is half of all the messages.
  if (!std::holds_alternative<Finish>(message)) reload_config();
  if (const auto* request = std::get_if<Acquire>(&message); request != nullptr && request->extras.job != 0)
    server_.be_patient_with(client.id);
  const auto ask_history = [&](const auto& question) {
    if constexpr (requires { history_desk_.handle(client, question); }) {
      // The history must have the leases that have ended in this turn.
      for (EndedLease& lease : std::exchange(core_.out.history, {}))
        history_.add(std::move(lease), core_.now);
      if (auto queued = history_desk_.handle(client, question); !queued)
        core_.out.send(client.id, Refused{0, std::move(queued.error())});
      return true;
    }
    return false;
  };
  if (!std::visit(ask_history, message)) on_message(core_, client, std::move(message));
}

void Broker::turn() {
  enter_core();
  // An edit may let a waiter start, and no client need say anything after it.
  if (!core_.room.tickets.empty() && core_.now >= next_config_look_) reload_config();
  host_.advance(core_.now);
  monitor_.before_turn();
  board_.before_turn();
  decide(core_);
  const Time decided = monotonic_now();
  const Duration deciding = decided - core_.now;
  monitor_.after_turn();
  keep_probe_running();
  board_.exchange();
  conclude_turn(core_);
  for (auto& [client, message] : core_.out.messages) {
    auto* granted = std::get_if<Granted>(&message);
    if (granted == nullptr || !granted->phases) continue;
    granted->phases->decide.add(deciding);
    granted->phases->store.add(monotonic_now() - decided);
  }
  empty_outbox();
  answer_status_askers();
  const bool is_in_use =
      core_.readings.is_anyone_interested || server_.connection_count() > 0 || board_.has_bookings();
  idle_since_ = is_in_use || !ends_when_idle_ ? kNever : std::min(idle_since_, core_.now);
  if (idle_since_ != kNever && core_.now >= idle_since_ + kIdleExit) core_.is_stopping = true;
}

void Broker::keep_probe_running() {
  const std::optional<ProbeProcess::Setup>& wanted = core_.gate.probe;
  if (!wanted) return probe_.reset();
  if (!probe_ || probe_->setup() != *wanted) {
    probe_.emplace(loop_, *wanted, [this](const GateSample& sample) {
      enter_core();
      on_gate_sample(core_, sample);
    });
  }
  probe_->advance(core_.now);
  core_.gate.note = probe_->note();
}

void Broker::empty_outbox() {
  Outbox& out = core_.out;
  for (const auto& [client, message] : out.messages) {
    if (server_.is_connected(client)) server_.send(client, message);
  }
  out.messages.clear();
  for (const std::string& line : std::exchange(out.log_lines, {})) log_line(line);
  for (const Event& event : std::exchange(out.events, {})) event_commands_.run_for(event);
  for (EndedLease& lease : std::exchange(out.history, {})) history_.add(std::move(lease), core_.now);
  if (!core_.day.empty()) history_.keep_the_day(core_.now);
  if (std::exchange(out.wants_runner, false)) start_runner();
  for (const auto& asker : std::exchange(out.status_askers, {})) status_askers_.push_back(asker);
}

void Broker::answer_status_askers() {
  // The rest are answered in the next turns, so that grants go on between long answers.
  constexpr Duration kTimeForAnswers = std::chrono::milliseconds(20);
  const Time began = monotonic_now();
  std::optional<std::pair<StatusAsker, std::string>> last;
  for (; !status_askers_.empty() && monotonic_now() < began + kTimeForAnswers; status_askers_.pop_front()) {
    const auto [client, uid, question] = status_askers_.front();
    if (!server_.is_connected(client)) continue;
    if (!last || last->first.uid != uid || last->first.question != question)
      last = {status_askers_.front(), encode(StatusReply{status_of(core_, question, uid)})};
    server_.send_line(client, last->second);
  }
}

void Broker::start_runner() {
  if (!runner_starter_) runner_starter_.emplace();
  runner_starter_->run([] {
    const auto started = capture({sibling_program("berth"), "runner", "start"}, Environment::inherited(), "",
                                 std::chrono::seconds(30));
    if (!started) log_line(started.error().message);
  });
}

void Broker::check_own_files(Time now) {
  files_checked_ = now;
  own_files_.keep_fresh(now);
  if (is_displaced_ || own_files_.are_all_own()) return;
  is_displaced_ = true;
  core_.is_stopping = true;
}

void Broker::watch_for_the_end() {
  for (const std::string& path : {core_.self.paths.socket, core_.self.paths.lock(), core_.self.paths.store()})
    own_files_.claim(path);
  signals_.emplace(loop_, open_signal_reader(signal_set({SIGTERM, SIGINT})),
                   [this] { core_.is_stopping = true; });
  Fd changes(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  if (!changes || inotify_add_watch(changes.get(), core_.self.paths.runtime_folder.c_str(),
                                    IN_DELETE | IN_MOVED_TO | IN_MOVED_FROM | IN_MOVE_SELF) < 0) {
    return log_line(system_failure("watch " + core_.self.paths.runtime_folder).value().message);
  }
  folder_changes_.emplace(loop_, std::move(changes), [this] {
    LineBuffer().fill_from(folder_changes_->descriptor());
    check_own_files(monotonic_now());
  });
}

void Broker::run() {
  for (;;) {
    const Time began = monotonic_now();
    // inotify may be unavailable, and it does not watch the store's folder.
    if (began - files_checked_ > kFileCheckInterval) check_own_files(began);
    turn();
    // If this process was stopped during the turn, another broker may have granted the same memory since.
    if (const Time later = monotonic_now(); later - began > kFileCheckInterval) check_own_files(later);
    if (is_displaced_) break;
    if (server_.flush(core_.now)) core_.has_news = true;
    // After the answers, which must not wait for it.
    if (!core_.store_problem.empty() || !core_.leases.has_unerased()) history_.advance(core_.now);
    if (core_.is_stopping) break;
    loop_.run_once(next_turn());
  }
  probe_.reset();
  // The entry may be that of the next broker by now.
  if (!is_displaced_) board_.close();
  const Paths& paths = core_.self.paths;
  auto saved = core_.leases.commit_for_the_last_time(store_, monotonic_now());
  if (saved && is_missing(paths.store()) && exists(paths.state_folder)) saved = store_.write_again();
  if (!saved) log_line(saved.error().message);
  store_.close();
  history_.close();
}

Time Broker::next_turn() const {
  if (!status_askers_.empty() || !core_.out.status_askers.empty() || !core_.out.messages.empty())
    return core_.now;
  return std::min({next_deadline(core_), host_.next_deadline(), monitor_.next_deadline(),
                   board_.next_deadline(), probe_ ? probe_->next_deadline() : kNever, server_.next_deadline(),
                   own_files_.next_refresh(), core_.leases.has_unerased() ? kNever : history_.next_deadline(),
                   idle_since_ == kNever ? kNever : idle_since_ + kIdleExit});
}

}  // namespace berth
