#include "programs/slurm/attempt.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "os/clock.hpp"
#include "os/signals.hpp"
#include "os/spawn.hpp"
#include "os/stream.hpp"
#include "programs/slurm/commands.hpp"
#include "programs/slurm/node.hpp"
#include "slurm/verdict.hpp"
#include "ui/console.hpp"

namespace berth::slurm {
namespace {

using namespace std::chrono_literals;

sigset_t batch_signals() { return signal_set({SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}); }

// Slurm's clock runs during the wait, so that may take only a little of the job's time.
Duration wait_on_node(const Submission& submission) {
  const Duration limit = submission.time_limit;
  if (limit == kForever) return submission.node_wait;
  const Duration rounding = std::chrono::ceil<std::chrono::minutes>(limit) - limit;
  return std::min(submission.node_wait, std::max(limit / 10, rounding));
}

// Exactly, which format_size and format_duration are not.
std::string exact_size(Size size) {
  return size.unit == Size::Unit::bytes ? formatted("{}B", size.amount)
                                        : formatted("{}.{:04}%", size.amount / 10'000, size.amount % 10'000);
}
std::string exact_duration(Duration duration) {
  return formatted("{}ms", std::chrono::ceil<std::chrono::milliseconds>(duration).count());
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
void join_system_broker(Environment& environment, std::vector<std::string>& options) {
  const Paths system = system_paths_of_node();
  if (own_paths().allocation.empty() || !exists(system.runtime_folder)) return;
  const std::vector<DeviceStatus> seen = status_of(own_paths()).value_or(Status{}).devices;
  const std::vector<DeviceStatus> known = status_of(system).value_or(Status{}).devices;
  const bool is_amd = std::ranges::count(seen, "amd", &DeviceStatus::kind) > 0;
  const char* variable = is_amd ? "ROCR_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
  const std::string given = environment.get(variable).value_or("");
  std::vector<std::string> uuids;
  bool is_renumbered = false;
  for (const std::string_view name : split(given, ',')) {
    const auto card = std::ranges::find_if(seen, [&](const DeviceStatus& device) {
      return device.id == name || device.index == to_integer<std::uint32_t>(name);
    });
    if (card == seen.end() || (!card->id.starts_with("GPU-") && card->kind != "mig")) return;
    uuids.push_back(card->id);
    const auto same = std::ranges::find(known, card->id, &DeviceStatus::id);
    is_renumbered = is_renumbered || same == known.end() || same->index != card->index;
  }
  if (is_amd) environment.unset("CUDA_VISIBLE_DEVICES");
  environment.set(variable, join(uuids, ","));
  environment.set("BERTH_SOCKET", system.socket);
  if (is_renumbered) options.emplace_back("--visible-as=uuid");
}

// The report is one flat object, written by this same berth.
std::string_view report_field(std::string_view report, std::string_view name) {
  const std::string key = formatted("\"{}\":", name);
  const size_t at = report.find(key);
  if (at == std::string_view::npos) return "";
  std::string_view value = report.substr(at + key.size());
  if (value.starts_with('"')) value.remove_prefix(1);
  return value.substr(0, value.find_first_of("\",}"));
}

std::optional<Error> last_refusal(std::string_view output) {
  constexpr std::string_view kStart = "berth: ";
  std::optional<Error> refusal;
  for (std::string_view line : split(output, '\n')) {
    if (!line.starts_with(kStart)) continue;
    line.remove_prefix(kStart.size());
    const size_t colon = line.find(": ");
    if (const auto code =
            colon == std::string_view::npos ? std::nullopt : parse_error_code(line.substr(0, colon)))
      refusal = Error{*code, printable(line.substr(colon + 2), 400)};
  }
  return refusal;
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

int Attempt::exit_code() const {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

Environment environment_on_node(const Submission& submission) {
  Environment environment;
  environment.entries() = submission.environment;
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

Result<Attempt> make_attempt(const Folder& folder, const Submission& submission, const Member& member,
                             Size size, BatchSignals& signals) {
  const std::string berth = sibling_program("berth");
  const std::string report_path = formatted("{}/{}.report", folder.path(), member.index);
  Environment environment = Environment::inherited();
  std::vector<std::string> words{berth,
                                 "run",
                                 "--quiet",
                                 "--name=" + submission.name,
                                 "--report=" + report_path,
                                 formatted("--gpus={}", submission.need.gpus),
                                 "--timeout=" + exact_duration(wait_on_node(submission))};
  if (size != Size()) words.push_back("--vram=" + exact_size(size));
  if (submission.need.exclusive) words.emplace_back("--exclusive");
  if (submission.time_limit != kForever)
    words.push_back("--time-limit=" + exact_duration(submission.time_limit));
  join_system_broker(environment, words);
  words.insert(words.end(), submission.run_options.begin(), submission.run_options.end());
  words.insert(words.end(), {"--", sibling_program("berth-slurm"), "slurm", "start", folder.path(),
                             std::to_string(member.index), std::to_string(member.round)});
  std::vector<std::string> command = submission.arguments_of(member.index);
  if (submission.is_array) fill_in(command, "{array_index}", std::to_string(member.index));
  words.insert(words.end(), command.begin(), command.end());

  unlink(report_path.c_str());
  const auto log_start = static_cast<std::uint64_t>(std::max<off_t>(lseek(STDOUT_FILENO, 0, SEEK_END), 0));
  const auto child = spawn(
      {.program = berth, .arguments = words, .environment = std::move(environment), .reset_signals = true});
  if (!child) return fail(ErrorCode::system, "cannot run {}: {}", quote(berth), errno_text(child.error()));
  if (signals.ask_for_an_end()) kill(*child, SIGTERM);
  Attempt attempt{signals.wait_for(*child)};
  const std::string report = read_file(report_path).value_or("");
  unlink(report_path.c_str());
  attempt.ended_by = report_field(report, "ended_by");
  attempt.peak = to_integer<Bytes>(report_field(report, "peak_bytes"));
  attempt.overran = report_field(report, "overrun") == "true";
  if (attempt.succeeded()) return attempt;
  const std::string tail = read_tail(folder.log(member.index), log_start, kOutputTailBytes);
  attempt.told_of_out_of_memory = tells_of_out_of_memory(tail);
  attempt.refusal = last_refusal(tail);
  return attempt;
}

Result<int> start_command(Arguments arguments) {
  if (arguments.size() <= 4)
    return fail(ErrorCode::invalid, "`berth slurm start` is for berth's own use; see `berth submit --slurm`");
  const Folder folder(arguments[1]);
  const Member member{.index = to_integer<std::uint32_t>(arguments[2]).value_or(0),
                      .round = to_integer<std::uint32_t>(arguments[3]).value_or(0)};
  auto record = folder.record(member.index).value_or(std::nullopt);
  if (!record) return fail(ErrorCode::not_found, "its record in {} cannot be read", printable(folder.path()));
  const std::vector<std::string> command(arguments.begin() + 4, arguments.end());
  const auto program = find_program(command[0]);
  if (!program) return explain(program.error());
  folder.refresh();
  if (folder.marked_ms(Folder::cancellation(member)))
    return fail(ErrorCode::cancelled, "it was cancelled while it waited");

  const Record unstarted = *record;
  record->stage = Record::Stage::running;
  record->explain("", "");
  record->started_ms = now_ms();
  record->granted_bytes = to_integer<Bytes>(setting("BERTH_VRAM_BYTES").value_or(""));
  record->peak_bytes.reset();
  ++record->runs;
  // Unless this is on the disk first, it could be run twice.
  if (auto written = folder.write(member.index, *record); !written) return fail(std::move(written.error()));
  if (is_held_here(folder, member.index, record->batch)) {
    if (auto undone = folder.write(member.index, unstarted); !undone) return fail(std::move(undone.error()));
    return fail(ErrorCode::cancelled, "it was held while it waited");
  }
  if (record->runs > 1) say(formatted("attempt {} starts on {}", record->runs, record->node));
  setenv("BERTH_ATTEMPT", std::to_string(record->runs).c_str(), 1);
  execvp(program->c_str(), pointers_to(command).data());
  return explain(cannot_run(command[0], errno));
}

}  // namespace berth::slurm
