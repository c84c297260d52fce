#include <unistd.h>

#include <array>
#include <cstring>

#include "base/text.hpp"
#include "keeper/containers.hpp"
#include "os/stream.hpp"
#include "os/title.hpp"
#include "programs/berth/commands.hpp"
#include "ui/completion.hpp"
#include "ui/console.hpp"
#include "ui/program.hpp"

namespace berth {
namespace {

constexpr size_t kMaxReadArgumentBytes = 64U << 20U;

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  Result<int> (*run)(Arguments) = nullptr;
  /// Else the program that does it: their libraries would slow the start of every `berth run`.
  std::string_view program;
};

constexpr auto kSubcommands = std::to_array<Subcommand>({
    {"run", "wait until the memory is free, reserve it, and run a command", run_command},
    {"status", "show who holds what, and who waits", status_command},
    {"cancel", "end jobs, or withdraw requests", cancel_command},
    {"submit", "queue a command or a sweep, to run while you are away", submit_command},
    {"jobs", "list your submitted jobs", jobs_command},
    {"logs", "show or follow the output of a submitted job or a server", logs_command},
    {"wait", "wait for submitted jobs, and fail if one did", wait_command},
    {"hold", "keep queued jobs from starting", hold_command},
    {"resume", "let held jobs start", resume_command},
    {"retry", "queue jobs again that did not succeed", retry_command},
    {"requeue", "preempt a running job by hand, and queue it again", requeue_command},
    {"change", "give a waiting job another priority or size", change_command},
    {"clean", "forget jobs that have succeeded, and remove their logs", clean_command},
    {"serve", "start servers when requests come, and stop them when their memory is wanted", nullptr,
     "berth-serve"},
    {"reserve", "hold memory with no command, now or from a later time", reserve_command},
    {"renew", "give a reservation more time", renew_command},
    {"release", "give back a reservation, or what a job left behind", release_command},
    {"device", "drain a device, or resume one that is drained or fenced", device_command},
    {"events", "follow grants, pressure and faults as they happen", events_command},
    {"gate", "say whether the desktop has left the GPU free, or switch that by hand", gate_command},
    {"history", "list the jobs that have ended, with their outcomes and use", history_command},
    {"usage", "add up who reserved and used how much", usage_command},
    {"top", "watch the devices, leases and waiters live", nullptr, "berth-top"},
    {"web", "serve a read-only dashboard, and metrics", nullptr, "berth-web"},
    {"metrics", "print the Prometheus metrics", nullptr, "berth-web"},
    {"doctor", "check the set-up, and say how to mend it", nullptr, "berth-doctor"},
    {"slurm", "describe this node to Slurm, or check its health", nullptr, "berth-slurm"},
    {"replay", "replay a trace of jobs on any number of cards", nullptr, "berth-replay"},
    {"broker", "start or stop the broker", broker_command},
    {"runner", "start or stop the runner of your submitted jobs", runner_command},
});

// What other tools call the same jobs. Their spelling is often closest to a command that does something else.
constexpr auto kOtherNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"rm", "cancel"},          {"remove", "cancel"},     {"delete", "cancel"},   {"stop", "cancel"},
    {"kill", "cancel"},        {"scancel", "cancel"},    {"ls", "jobs"},         {"list", "jobs"},
    {"queue", "jobs"},         {"squeue", "jobs"},       {"ps", "status"},       {"info", "status"},
    {"sinfo", "status"},       {"sacct", "history"},     {"sreport", "usage"},   {"sbatch", "submit"},
    {"add", "submit"},         {"srun", "run"},          {"exec", "run"},        {"tail", "logs"},
    {"drain", "device drain"}, {"book", "reserve --at"}, {"preempt", "requeue"},
});

std::optional<std::string> guess_command(std::string_view word, const std::vector<std::string>& names) {
  if (word.starts_with("--")) return "run " + printable(word, 40);
  for (const auto& [other, own] : kOtherNames) {
    if (word == other) return std::string(own);
  }
  return closest(word, names);
}

CommandHelp overview() {
  CommandHelp help{
      "berth COMMAND [OPTIONS]",
      "Lets jobs share GPUs without running out of memory:\n\n  berth run --vram 8G -- python train.py\n\n"
      "`berth COMMAND --help` lists a command's options.",
      {{"version", "", "print the version"}}};
  for (const Subcommand& command : kSubcommands) help.subcommands.push_back({command.name, command.summary});
  return help;
}

Result<int> dispatch(Arguments arguments);

// For the Python package, whose lists of values can be longer than Linux lets an argument be. Each argument
// ends with a zero byte.
Result<int> dispatch_arguments_from_input() {
  auto text = read_all(STDIN_FILENO, kMaxReadArgumentBytes + 1);
  if (!text) return system_failure("read the arguments");
  if (text->size() > kMaxReadArgumentBytes)
    return fail(ErrorCode::invalid, "the arguments are over 64 MiB; give the values or the jobs in parts");
  std::vector<char*> words;
  for (size_t start = 0; start < text->size(); start += std::strlen(words.back()) + 1)
    words.push_back(&(*text)[start]);
  return dispatch(words);
}

Result<int> dispatch(Arguments arguments) {
  if (arguments.empty()) {
    write_all(STDERR_FILENO, overview().text());
    return kExitRefused;
  }
  const std::string_view word = arguments[0];
  if (word == "help" && arguments.size() > 1) {
    std::string help = "--help";
    std::array rewritten{arguments[1], help.data()};
    return dispatch(rewritten);
  }
  if (word == "--read-arguments") return dispatch_arguments_from_input();
  if (word == kCompletionOption) {
    if (arguments.size() <= 2 || std::string_view(arguments[1]) == "help")
      return print(complete(overview(), arguments.subspan(1))).map([] { return 0; });
    // Each command completes its own words.
    std::swap(arguments[0], arguments[1]);
    return dispatch(arguments);
  }
  if (word == "help" || word.starts_with('-')) {
    if (const std::string help = help_asked_by(word == "help" ? "--help" : word, overview()); !help.empty())
      return print(help).map([] { return 0; });
  }
  if (word == "--version") return print("berth " BERTH_VERSION "\n").map([] { return 0; });
  // Their arguments can hold secrets, such as HF_TOKEN=..., and `ps` shows those to every user.
  if (word == "run" || word == "submit") set_title(formatted("berth {}", word));
  std::vector<std::string> names;
  for (const Subcommand& command : kSubcommands) {
    if (command.name == word)
      return command.run != nullptr ? command.run(arguments) : hand_over(command.program, arguments);
    names.emplace_back(command.name);
  }
  const auto guess = guess_command(word, names);
  return fail(ErrorCode::invalid, "{} is not a command; {}", quote(word),
              guess ? formatted("did you mean `berth {}`?", *guess) : "see `berth --help`");
}

}  // namespace
}  // namespace berth

int main(int count, char** words) {
  if (count > 0 && berth::is_engine_stand_in(words[0])) return berth::run_as_engine({words, words + count});
  return berth::run_program(count, words, berth::dispatch);
}
