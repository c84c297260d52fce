// Talks to the MPS control daemon, through NVIDIA's own client.
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "berth/mps.hpp"
#include "os/capture.hpp"
#include "os/clock.hpp"
#include "os/process.hpp"
#include "os/users.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr Duration kAnswerTime = 2s;
// For all of a job's clients; each first finishes the kernels that it has launched.
constexpr Duration kTerminationTime = 10s;

// The numbers that the daemon answers with.
Result<std::vector<int>> ask_daemon(const std::string& pipe_directory, const std::string& command,
                                    Duration timeout) {
  Environment environment = Environment::inherited();
  environment.set("CUDA_MPS_PIPE_DIRECTORY", pipe_directory);
  const auto answer = capture({"nvidia-cuda-mps-control"}, std::move(environment), command + '\n', timeout);
  if (!answer) return fail(answer.error());
  const std::string_view text = trim(answer->output);
  std::vector<int> numbers;
  bool understood = answer->wait_status == 0;
  for (const std::string_view line : split(text, '\n')) {
    if (const auto number = to_integer<int>(trim(line))) numbers.push_back(*number);
    understood = understood && (text.empty() || to_integer<int>(trim(line)));
  }
  if (!understood) return fail(ErrorCode::system, "nvidia-cuda-mps-control says {}", quote(text));
  return numbers;
}

bool serves_every_user(pid_t server) {
  const pid_t daemon = read_process(server).value_or(Process{}).parent;
  return read_file(formatted("/proc/{}/cmdline", daemon)).value_or("").find("-multiuser-server") !=
         std::string::npos;
}

}  // namespace

std::string mps_pipe_directory() { return setting("CUDA_MPS_PIPE_DIRECTORY").value_or("/tmp/nvidia-mps"); }

Result<> check_mps_daemon(const std::string& pipe_directory) {
  const auto servers = ask_daemon(pipe_directory, "get_server_list", kAnswerTime);
  if (!servers) {
    return fail(
        ErrorCode::unavailable,
        "no MPS control daemon answers at {} ({}), so the limits would silently not apply; start one with "
        "`nvidia-cuda-mps-control -d`, or set CUDA_MPS_PIPE_DIRECTORY",
        quote(pipe_directory), servers.error().message);
  }
  for (const pid_t server : *servers) {
    const auto owner = owner_of(server);
    if (!owner || *owner == getuid() || serves_every_user(server)) continue;
    // A server stays after its last client has gone, and the daemon replaces it when another user connects.
    const auto clients = ask_daemon(pipe_directory, formatted("get_client_list {}", server), kAnswerTime);
    if (clients && clients->empty()) continue;
    return fail(ErrorCode::denied,
                "the MPS server at {} (pid {}) belongs to another user, {}, and this job would hang "
                "until that user's jobs end; run without MPS",
                quote(pipe_directory), server, user_in_words(*owner));
  }
  return {};
}

Result<> terminate_mps_clients(const std::string& pipe_directory, const std::vector<int>& pids) {
  const Time deadline = monotonic_now() + kTerminationTime;
  const auto servers = ask_daemon(pipe_directory, "get_server_list", kAnswerTime);
  if (!servers) return fail(servers.error());
  Result<> outcome;
  for (const int server : *servers) {
    const auto clients = ask_daemon(pipe_directory, formatted("get_client_list {}", server), kAnswerTime);
    if (!clients) outcome = fail(clients.error());
    for (const int client : clients.value_or(std::vector<int>())) {
      if (std::ranges::count(pids, client) == 0) continue;
      // Success is the printed 0, not the exit status.
      const auto answer = ask_daemon(pipe_directory, formatted("terminate_client {} {}", server, client),
                                     deadline - monotonic_now());
      if (!answer) outcome = fail(answer.error());
      if (answer && *answer != std::vector{0})
        outcome = fail(ErrorCode::system, "the daemon would not terminate pid {}", client);
    }
  }
  return outcome;
}

}  // namespace berth
