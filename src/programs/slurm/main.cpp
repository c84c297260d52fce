#include <unistd.h>

#include <array>

#include "base/text.hpp"
#include "job/shell_line.hpp"
#include "os/environment.hpp"
#include "os/file.hpp"
#include "programs/slurm/commands.hpp"
#include "slurm/fields.hpp"
#include "slurm/follow.hpp"
#include "ui/completion.hpp"
#include "ui/console.hpp"
#include "ui/program.hpp"

namespace berth::slurm {
namespace {

CommandHelp overview() {
  return {
      "berth slurm gres|health [OPTIONS]",
      "Serves the administrator of a Slurm cluster, on each node. Users need only `berth submit --slurm`.",
      {},
      {{"gres", "print this node's lines for gres.conf and slurm.conf"},
       {"health", "drain this node while a GPU is faulty or has leaked memory"}}};
}

// For the runner: briefs on stdin, and news on stdout.
Result<int> follow_command() {
  const auto given = unpack<Briefs>(read_file("/dev/stdin", 1U << 30U).value_or(""));
  if (given && given->version == BERTH_VERSION)
    return print(pack(follow(given->briefs))).map([] { return 0; });
  return fail(ErrorCode::invalid,
              "the runner is of another version of berth; any command about jobs replaces it");
}

Result<int> dispatch(Arguments arguments) {
  // Slurm gives a HealthCheckProgram no arguments.
  std::string health = "health";
  std::array as_health{health.data()};
  if (arguments.empty() && setting("SLURMD_NODENAME") && !setting("SLURM_JOB_ID"))
    return health_command(as_health);
  if (!arguments.empty() && std::string_view(arguments[0]) == "slurm") arguments = arguments.subspan(1);
  if (arguments.empty()) {
    write_all(STDERR_FILENO, overview().text());
    return kExitRefused;
  }
  if (arguments[0] == kCompletionOption) {
    if (arguments.size() <= 2 || !is_among(arguments[1], {"gres", "health"}))
      return print(complete(overview(), arguments.subspan(1))).map([] { return 0; });
    std::swap(arguments[0], arguments[1]);
  }
  const std::string_view word = arguments[0];
  if (const std::string help = help_asked_by(word, overview()); !help.empty())
    return print(help).map([] { return 0; });
  if (word == "--version") return print("berth-slurm " BERTH_VERSION "\n").map([] { return 0; });
  if (word == "gres") return gres_command(arguments);
  if (word == "health") return health_command(arguments);
  if (word == "member") return member_command(arguments);
  if (word == "watch") return watch_command(arguments);
  if (word == "follow") return follow_command();
  return fail(ErrorCode::invalid, "{} is not something that `berth slurm` does; use gres or health",
              quote(word));
}

}  // namespace
}  // namespace berth::slurm

int main(int count, char** words) { return berth::run_program(count, words, berth::slurm::dispatch); }
