#include "programs/slurm/attempt.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "client/lease_wait.hpp"
#include "job/fields.hpp"
#include "keeper/foreign_servers.hpp"
#include "keeper/front.hpp"
#include "os/clock.hpp"
#include "os/signals.hpp"
#include "slurm/verdict.hpp"
#include "ui/console.hpp"

namespace berth::slurm {
namespace {

sigset_t batch_signals() { return signal_set({SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}); }

// Slurm's clock runs during the wait, so that may take only a little of the job's time.
Duration wait_on_node(const Submission& submission) {
  const Duration limit = submission.request.terms.time_limit;
  if (limit == kForever) return submission.node_wait;
  const Duration rounding = std::chrono::ceil<std::chrono::minutes>(limit) - limit;
  return std::min(submission.node_wait, std::max(limit / 10, rounding));
}

// BERTH_HOME says where a job's files are, and does not excuse it from the node's broker.
Paths system_paths_of_node() {
  const auto home = setting("BERTH_HOME");
  unsetenv("BERTH_HOME");
  Paths system = system_paths();
  if (home) setenv("BERTH_HOME", home->c_str(), 1);
  return system;
}

// Where the node has a system broker, the job joins it: that one knows the other jobs on the card, and its
// faults. It may number the cards differently, if Slurm hides the others from this job; so they are named to
// it by UUID, which the job's own broker can tell.
void join_system_broker(Command& command) {
  const Paths system = system_paths_of_node();
  if (own_paths().allocation.empty() || !exists(system.runtime_folder)) return;
  const std::vector<DeviceStatus> seen = fetch_status({}, own_paths()).value_or(Status{}).devices;
  const std::vector<DeviceStatus> known = fetch_status({}, system).value_or(Status{}).devices;
  const bool is_amd = std::ranges::count(seen, DeviceKind::amd, &DeviceStatus::kind) > 0;
  const char* variable = is_amd ? "ROCR_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
  const std::string given = setting(variable).value_or("");
  std::vector<std::string> uuids;
  bool is_renumbered = false;
  for (const std::string_view name : split(given, ',')) {
    const auto card = std::ranges::find_if(seen, [&](const DeviceStatus& device) {
      return device.id == name || device.index == to_integer<std::uint32_t>(name);
    });
    if (card == seen.end() || (!card->id.starts_with("GPU-") && card->kind != DeviceKind::mig)) return;
    uuids.push_back(card->id);
    const auto same = std::ranges::find(known, card->id, &DeviceStatus::id);
    is_renumbered = is_renumbered || same == known.end() || same->index != card->index;
  }
  if (is_amd) unsetenv("CUDA_VISIBLE_DEVICES");
  setenv(variable, join(uuids, ",").c_str(), 1);
  setenv("BERTH_SOCKET", system.socket.c_str(), 1);
  if (is_renumbered && command.visible_as == VisibleAs::automatic) command.visible_as = VisibleAs::uuid;
}

JobSpec spec_on_node(const Submission& submission, const Record& record) {
  JobSpec spec = static_cast<const JobSpec&>(submission);
  spec.command.shell = find_shell();
  spec.command.measured = true;
  if (spec.needs_lease()) join_system_broker(spec.command);
  Acquire& request = spec.request;
  record.fill_in(request, record.asked);
  request.timeout = wait_on_node(submission);
  // Slurm has fixed its share of the card.
  request.up_to_quota = request.takes_leftovers = request.extras.fits_itself = false;
  // Slurm has reserved the host memory.
  request.ram_bytes = 0;
  add_inherited_limits(request);
  return spec;
}

// The start must be on the disk before the command runs, or it could be run twice.
Result<> record_start(const Folder& folder, const Member& member, const Record& unstarted,
                      const LeaseRecord& lease) {
  folder.refresh();
  if (folder.marked_ms(Folder::cancellation(member)))
    return fail(ErrorCode::cancelled, "it was cancelled while it waited");
  Record record = unstarted;
  record.stage = Record::Stage::running;
  record.begin_attempt(lease);
  record.latest.explain(Cause::none, "");
  record.latest.devices = unstarted.latest.devices;
  static_cast<Observations&>(record.latest) = static_cast<const Observations&>(unstarted.latest);
  if (auto written = folder.write(member.index, record); !written) return written;
  if (is_held_here(folder, member.index, record.batch)) {
    if (auto undone = folder.write(member.index, unstarted); !undone) return undone;
    return fail(ErrorCode::cancelled, "it was held while it waited");
  }
  if (record.attempts > 1) say(formatted("attempt {} starts on {}", record.attempts, record.node));
  return {};
}

bool lacks_a_card(Acquire request, const Paths& paths) {
  request.terms.size = Size::of_bytes(1);
  request.ram_bytes = 0;
  request.check_only = true;
  return request.gpus > 1 && !ask_broker<Done>(request, paths);
}

Result<Outcome> run_as_front(const Folder& folder, const Member& member, const Record& record, JobSpec spec,
                             const AttemptFacts& facts) {
  const Paths paths = client_paths();
  spec.request.token = new_token(paths.socket);
  Front front(paths, spec, facts, say);
  ForeignServers servers(say);
  WaitObserver observer;
  observer.on_sent = [&](BrokerLink& link) {
    servers.on_new_connection();
    return front.prepare_keeper(link, spec.request.token);
  };
  observer.on_message = [&](BrokerLink& link, const BrokerMessage* message) {
    return servers.on_message(link, message);
  };
  auto admission =
      spec.needs_lease() ? wait_for_lease(paths, spec.request, observer) : front.prepare_without_lease();
  if (!admission) {
    // Slurm chose as many cards as were asked for. If the broker finds fewer, that is this node's fault.
    if (admission.error().code == ErrorCode::never_fits && lacks_a_card(spec.request, paths))
      admission.error().code = ErrorCode::no_device;
    return fail(std::move(admission.error()));
  }
  // A signal from here on is for the command, and must not leave a start recorded that never happened.
  set_signal_mask(all_signals());
  if (auto recorded = record_start(folder, member, record, admission->granted.lease); !recorded) {
    admission->link.tell(Finish{admission->granted.lease.id, Cause::cannot_run});
    return fail(std::move(recorded.error()));
  }
  return front.run(std::move(admission->link), admission->granted, true);
}

}  // namespace

BatchSignals::BatchSignals() {
  std::signal(SIGCHLD, SIG_DFL);
  set_signal_mask(batch_signals());
  reader_ = open_signal_reader(batch_signals());
}

void BatchSignals::take(pid_t child) {
  while (const auto signal = read_signal(reader_.get())) {
    if (signal->number == SIGTERM) is_ending_ = true;
    if (signal->number != SIGCHLD && child != 0) kill(child, signal->number);
  }
}

int BatchSignals::wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (wait_readable(reader_.get(), kNever)) take(child);
  }
  return status;
}

void BatchSignals::pause(Duration length) {
  for (const Time end = monotonic_now() + length; !ask_for_an_end() && wait_readable(reader_.get(), end);) {
  }
}

bool BatchSignals::ask_for_an_end() {
  take(0);
  return is_ending_;
}

Environment environment_on_node(const Submission& submission) {
  Environment environment(submission.environment);
  const Environment from_slurm = Environment::inherited();
  for (const std::string_view entry : from_slurm.entries()) {
    const std::string_view name = entry.substr(0, entry.find('='));
    // These are the doing of the batch script's shell.
    if (name == entry ||
        std::ranges::count(std::array{"PWD", "OLDPWD", "SHLVL", "_", "IFS", "OPTIND"}, name) > 0)
      continue;
    environment.set(name, entry.substr(name.size() + 1));
  }
  return environment;
}

bool is_held_here(const Folder& folder, std::uint32_t index, std::uint32_t batch) {
  const auto restarts = to_integer<std::uint32_t>(setting("SLURM_RESTART_COUNT").value_or("")).value_or(0);
  folder.refresh();
  return folder.marked_ms(hold_on_node(index, batch, restarts)).has_value();
}

Result<Outcome> make_attempt(const Folder& folder, const Submission& submission, const Member& member,
                             const Record& record, BatchSignals& signals) {
  const std::string report_path = formatted("{}/{}.report", folder.path(), member.index);
  const AttemptFacts facts{member.job,
                           record.attempts + 1,
                           submission.is_array ? std::optional<std::int64_t>(member.index) : std::nullopt,
                           formatted("{}/{}.result.json", folder.path(), member.index),
                           {},
                           {},
                           submission.output.empty() ? folder.log(member.index) : submission.output,
                           false,
                           static_cast<const Observations&>(record.latest)};
  const auto remove_files = [&] {
    unlink(report_path.c_str());
    unlink(facts.result_path->c_str());
  };
  remove_files();
  const auto log_start = static_cast<std::uint64_t>(std::max<off_t>(lseek(STDOUT_FILENO, 0, SEEK_END), 0));
  // A front takes every signal for its command, and this process has to see Slurm's signals for itself.
  const pid_t child = fork();
  if (child < 0) return system_failure("start the job");
  if (child == 0) {
    for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
    set_signal_mask(signal_set({}));
    const auto outcome = run_as_front(folder, member, record, spec_on_node(submission, record), facts);
    const int status = outcome ? outcome->exit_status() : report(outcome.error());
    const Fd file(open(report_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    write_all(file.get(), pack(outcome ? *outcome
                                       : Outcome{.wait_status = W_EXITCODE(status, 0),
                                                 .refusal = outcome.error().code,
                                                 .why = outcome.error().message}));
    _exit(status);
  }
  if (signals.ask_for_an_end()) kill(child, SIGTERM);
  const Outcome unreported{.wait_status = signals.wait_for(child)};
  Outcome outcome = unpack<Outcome>(read_file(report_path).value_or("")).value_or(unreported);
  outcome.read_result(*facts.result_path);
  outcome.read_log(facts.log, log_start);
  remove_files();
  return outcome;
}

}  // namespace berth::slurm
