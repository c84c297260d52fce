#include <unistd.h>

#include <array>

#include "os/environment.hpp"
#include "os/file.hpp"
#include "programs/slurm/commands.hpp"
#include "slurm/follow.hpp"
#include "ui/console.hpp"
#include "ui/program.hpp"

namespace berth::slurm {
namespace {

constexpr std::string_view kOverview =
    "Usage: berth slurm gres|health [OPTIONS]\n\n"
    "For the administrator of a Slurm cluster, on each node:\n\n"
    "  gres    print this node's lines for gres.conf and slurm.conf\n"
    "  health  drain this node while a GPU is faulty or has leaked memory\n\n"
    "Users need neither: see `berth submit --slurm`.\n";

// For the runner: briefs on stdin, and news on stdout.
Result<int> follow_command() {
  Briefs given;
  if (!from_fields(read_file("/dev/stdin", 1U << 30U).value_or("?"), given))
    return fail(ErrorCode::invalid, "`berth slurm follow` is for berth's own use; see `berth jobs`");
  return print(to_fields(follow(given.briefs))).map([] { return 0; });
}

Result<int> dispatch(Arguments arguments) {
  // Slurm gives a HealthCheckProgram no arguments.
  std::string health = "health";
  std::array as_health{health.data()};
  if (arguments.empty() && setting("SLURMD_NODENAME") && !setting("SLURM_JOB_ID"))
    return health_command(as_health);
  if (!arguments.empty() && std::string_view(arguments[0]) == "slurm") arguments = arguments.subspan(1);
  if (arguments.empty()) {
    write_all(STDERR_FILENO, kOverview);
    return kExitRefused;
  }
  const std::string_view word = arguments[0];
  if (word == "--help" || word == "-h") return print(kOverview).map([] { return 0; });
  if (word == "--version") return print("berth-slurm " BERTH_VERSION "\n").map([] { return 0; });
  if (word == "gres") return gres_command(arguments);
  if (word == "health") return health_command(arguments);
  if (word == "member") return member_command(arguments);
  if (word == "start") return start_command(arguments);
  if (word == "watch") return watch_command(arguments);
  if (word == "follow") return follow_command();
  return fail(ErrorCode::invalid, "{} is not something that `berth slurm` does; use gres or health",
              quote(word));
}

}  // namespace
}  // namespace berth::slurm

int main(int count, char** words) { return berth::run_program(count, words, berth::slurm::dispatch); }
