#include "slurm/tools.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "job/command.hpp"
#include "os/capture.hpp"
#include "os/clock.hpp"
#include "os/signals.hpp"
#include "os/spawn.hpp"

namespace berth::slurm {
namespace {

constexpr size_t kMaxToolOutputBytes = 256U << 20U;
// Text formats, since the schema of --json changes with every release. Free text comes last.
constexpr const char* kQueueFormat =
    "--Format=ArrayJobID:|,ArrayTaskID:|,State:|,NodeList:|,tres-per-node:|,RestartCnt:|,exit_code:|,"
    "Comment:|,Reason:|,WorkDir:";

// These would change what the tools print or select, or contradict the options that berth gives.
bool would_mislead_tools(std::string_view entry) {
  return std::ranges::any_of(
      std::array{"SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_", "SBATCH_WAIT=", "SBATCH_GRES=", "SBATCH_GPUS",
                 "SBATCH_ARRAY_INX=", "SBATCH_NO_REQUEUE=", "SBATCH_ERROR=", "SBATCH_INPUT="},
      [&](std::string_view start) { return entry.starts_with(start); });
}

std::string contents_of(const Fd& file) {
  return read_file(formatted("/proc/self/fd/{}", file.get()), kMaxToolOutputBytes).value_or("");
}

std::string in_one_line(std::string_view complaint, const std::string& tool) {
  std::vector<std::string> lines;
  for (std::string_view line : split(complaint, '\n')) {
    for (const std::string& noise : {tool + ": ", std::string("error: ")}) {
      if (line.starts_with(noise)) line.remove_prefix(noise.size());
    }
    if (!trim(line).empty() && std::ranges::count(lines, trim(line)) == 0) lines.emplace_back(trim(line));
  }
  return printable(join(lines, "; "), 400);
}

// Slurm prints a raw wait status up to 22.05, and `status:signal` from 23.02 on.
int wait_status_in(std::string_view exit_code) {
  const size_t colon = exit_code.find(':');
  const int first = to_integer<int>(exit_code.substr(0, colon)).value_or(0);
  if (colon == std::string_view::npos) return first;
  const int signal = to_integer<std::uint8_t>(exit_code.substr(colon + 1)).value_or(0);
  return signal != 0 ? W_EXITCODE(0, signal) : W_EXITCODE(first & 0xFF, 0);
}

}  // namespace

std::string QueueRow::id() const { return task ? formatted("{}_{}", job, *task) : job; }

bool QueueRow::has_ended() const {
  return std::ranges::count(std::array{"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL",
                                       "BOOT_FAIL", "PREEMPTED", "DEADLINE", "OUT_OF_MEMORY"},
                            state) > 0;
}

bool tells_of_no_answer(std::string_view complaint) {
  const std::string text = lowercase(complaint);
  return std::ranges::any_of(std::array{"unable to contact", "timed out", "zero bytes", "communication",
                                        "connection", "standby mode", "unexpected message", "temporarily",
                                        "protocol authentication", "transport endpoint"},
                             [&](std::string_view mark) { return text.find(mark) != std::string::npos; });
}

std::vector<QueueRow> parse_queue(std::string_view output) {
  std::vector<QueueRow> rows;
  for (const std::string_view line : split(output, '\n')) {
    const auto cells = split(line, '|');
    if (cells.size() < 9 || !to_integer<std::uint32_t>(cells[0])) continue;
    rows.push_back({std::string(cells[0]), to_integer<std::uint32_t>(cells[1]), printable(cells[2]),
                    printable(cells[3]), printable(cells[4]), to_integer<std::uint32_t>(cells[5]).value_or(0),
                    wait_status_in(cells[6]), std::string(cells[7]), printable(trim(cells[8]), 200),
                    std::string(trim(cells.back().substr(cells.back().rfind('/') + 1)))});
  }
  return rows;
}

Tools::Tools(Environment environment, Duration timeout)
    : environment_(std::move(environment)), timeout_(timeout) {
  std::erase_if(environment_.entries(), would_mislead_tools);
}

Result<std::string> Tools::run(const std::vector<std::string>& arguments) const {
  const std::string& tool = arguments.at(0);
  const auto program = find_program(tool, environment_.get("PATH"));
  if (!program)
    return fail(ErrorCode::not_found, "Slurm's {} is not on PATH; run this on a host of the cluster", tool);
  const Fd input = input_from("");
  const Fd output(memfd_create("output", MFD_CLOEXEC));
  const Fd errors(memfd_create("errors", MFD_CLOEXEC));
  if (!output || !errors) return system_failure("make room for the output of " + tool);
  // A job that requeues itself is sent TERM, its children too, while it still has calls to make.
  const auto child = spawn({.program = *program,
                            .arguments = arguments,
                            .environment = environment_,
                            .blocked_signals = signal_set({SIGTERM}),
                            .reset_signals = true,
                            .own_process_group = true,
                            .ends_with_parent = true,
                            .input = input.get(),
                            .output = output.get(),
                            .errors = errors.get()});
  if (!child) return fail(ErrorCode::system, "cannot run {}: {}", quote(*program), errno_text(child.error()));
  const auto status = wait_for_child(*child, monotonic_now() + timeout_);
  if (status == 0) return contents_of(output);

  std::string complaint = status ? in_one_line(contents_of(errors), tool)
                                 : formatted("no answer in {}", format_duration(timeout_));
  if (complaint.empty()) complaint = describe_wait_status(*status);
  if (complaint.find("configuration source") != std::string::npos)
    return fail(ErrorCode::not_found,
                "{} finds no slurm.conf; run this on a host of the cluster, or set SLURM_CONF", tool);
  if (!status || WIFSIGNALED(*status) || tells_of_no_answer(complaint))
    return fail(ErrorCode::unavailable, "Slurm's controller is down or slow ({}: {})", tool, complaint);
  return fail(ErrorCode::invalid, "Slurm refused ({}: {})", tool, complaint);
}

Result<std::vector<QueueRow>> Tools::queue(const std::vector<std::string>& filter) const {
  std::vector<std::string> arguments{"squeue",  "--noheader",   "--all",
                                     "--array", "--states=all", kQueueFormat};
  arguments.insert(arguments.end(), filter.begin(), filter.end());
  return run(arguments).map(parse_queue);
}

Result<std::optional<QueueRow>> Tools::job(const std::string& id) const {
  auto rows = queue({"--jobs=" + id});
  if (!rows && rows.error().message.find("Invalid job id") != std::string::npos) return std::nullopt;
  if (!rows) return fail(std::move(rows.error()));
  const auto found = std::ranges::find(*rows, id, &QueueRow::id);
  if (found == rows->end()) return std::nullopt;
  return std::move(*found);
}

Result<> Tools::update_job(const std::string& id, const std::string& change) const {
  return run({"scontrol", "update", "JobId=" + id, change}).map([](const std::string&) {});
}

Result<std::string> Tools::site_setting(std::string_view name) const {
  Tools with_plain_times = *this;
  with_plain_times.environment_.set("SLURM_TIME_FORMAT", "%s");
  const auto config = with_plain_times.run({"scontrol", "show", "config"});
  if (!config) return fail(config.error());
  const std::string_view rest = text_after(*config, formatted("{} ", name)).value_or("");
  if (rest.starts_with('=')) return std::string(trim(rest.substr(1)));
  return fail(ErrorCode::not_found, "`scontrol show config` does not show {}", name);
}

}  // namespace berth::slurm
