#include "programs/serve/server_job.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/text.hpp"
#include "job/log_reading.hpp"
#include "job/served.hpp"
#include "keeper/front.hpp"
#include "os/capture.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "os/stream.hpp"
#include "programs/serve/tcp.hpp"
#include "protocol/lines.hpp"
#include "queue/queue_paths.hpp"

namespace berth {
namespace {

constexpr Bytes kMaxServerLogBytes = 32 * kMiB;

// The limit that this process was started with.
const rlimit& given_descriptor_limit() {
  static const rlimit kGiven = [] {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit;
  }();
  return kGiven;
}

// `role` is the value of kServedVariable.
Result<pid_t> spawn_berth_run(const ServerLaunch& launch, const std::string& role, int input, int output) {
  const Fd folder(open(launch.folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return system_failure("enter " + quote(launch.folder));
  Spawn run{.program = sibling_program("berth"),
            .arguments = {"berth", "run", "--name=" + launch.name, "--timeout=none"},
            .environment = Environment::inherited(),
            .reset_signals = true,
            // Ctrl-C is then for `berth serve` alone, which first lets the requests finish.
            .own_process_group = true,
            .input = input,
            .output = output,
            .errors = output,
            .before_exec = [&, limit = given_descriptor_limit()] {
              return fchdir(folder.get()) == 0 && setrlimit(RLIMIT_NOFILE, &limit) == 0;
            }};
  run.arguments.insert(run.arguments.end(), launch.options.begin(), launch.options.end());
  run.arguments.emplace_back("--");
  run.arguments.insert(run.arguments.end(), launch.command.begin(), launch.command.end());
  run.environment.set(kServedVariable, role);
  run.environment.set(kCallerVariable, std::to_string(getpid()));
  run.environment.set("PWD", launch.folder);
  const auto pid = spawn(run);
  if (pid) return *pid;
  return fail(ErrorCode::system, "cannot run {} in {}: {}", run.program, quote(launch.folder),
              errno_text(pid.error()));
}

std::string last_line_of(std::string_view text) {
  text = trim(text);
  return printable(text.substr(text.rfind('\n') + 1), 400);
}

Result<Port> port_for(const ServerLaunch& launch) {
  if (const auto fixed = static_cast<std::uint16_t>(launch.port); fixed != 0) {
    // The server's requests would otherwise go to that other program.
    if (is_listened_on(fixed))
      return fail(ErrorCode::busy, "another program listens on its port {}; end that, or choose another port",
                  fixed);
    return Port{fixed};
  }
  auto port = claim_free_port();
  if (!port)
    return fail(ErrorCode::system, "no port from 20000 to 32767 is free; end some programs that listen");
  // The claim must not pass to the servers that are started later.
  fcntl(port->claim.get(), F_SETFD, FD_CLOEXEC);
  return std::move(*port);
}

}  // namespace

Result<> check_launch(const ServerLaunch& launch) {
  auto pipe = make_pipe();
  const auto pid = pipe.and_then([&](const Pipe& ends) {
    return spawn_berth_run(launch, std::string(kServedCheckOnly), -1, ends.writer.get());
  });
  if (!pid) return fail(pid.error());
  pipe->writer.reset();
  fcntl(pipe->reader.get(), F_SETFL, 0);
  std::string line = last_line_of(read_all(pipe->reader.get(), kOutputTailBytes).value_or(""));
  pipe->reader.reset();
  int status = 0;
  waitpid(*pid, &status, 0);
  if (status == 0) return {};
  for (const std::string_view prefix : {"berth: ", "invalid: "}) {
    if (line.starts_with(prefix)) line.erase(0, prefix.size());
  }
  return fail(Error{ErrorCode::invalid,
                    line.empty() ? "`berth run` ended with " + describe_wait_status(status) : line});
}

void raise_descriptor_limit() {
  const rlimit raised{given_descriptor_limit().rlim_max, given_descriptor_limit().rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
}

ServerJob::ServerJob(std::string log, Port port)
    : log_(std::move(log)), trimmer_(log_, kMaxServerLogBytes), port_(std::move(port)) {}

Result<std::unique_ptr<ServerJob>> ServerJob::start(EventLoop& loop, const ServerLaunch& launch) {
  const QueuePaths paths = queue_paths();
  auto port = make_folder(paths.servers_folder()).and_then([&] { return port_for(launch); });
  if (!port) return fail(std::move(port.error()));
  auto job = std::make_unique<ServerJob>(paths.log_of_server(launch.name), std::move(*port));
  const Fd log(open(job->log_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!log) return system_failure("open the log " + quote(job->log_));
  job->log_start_ = static_cast<std::uint64_t>(lseek(log.get(), 0, SEEK_END));

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0)
    return system_failure("make a socket");
  const Fd theirs(ends[1]);
  job->channel_.emplace(loop, Fd(ends[0]), [started = job.get()] { started->read_news(); });
  return spawn_berth_run(launch, std::to_string(job->port()), theirs.get(), log.get()).map([&](pid_t pid) {
    job->pid_ = pid;
    return std::move(job);
  });
}

void ServerJob::read_news() {
  for (auto fill = LineBuffer::Fill::data; channel_ && fill == LineBuffer::Fill::data;) {
    fill = news_.fill_from(channel_->descriptor());
    if (fill == LineBuffer::Fill::ended) channel_.reset();
    while (const auto line = news_.next_line()) {
      const BrokerMessage message = decode_broker_message(*line).value_or(Unknown{});
      if (const auto* waiting = std::get_if<Waiting>(&message)) {
        waiting_ = *waiting;
      } else if (const auto* granted = std::get_if<Granted>(&message)) {
        token_ = granted->lease.token;
      } else if (const auto* refused = std::get_if<Refused>(&message)) {
        refusal_ = refused->error;
      }
    }
  }
}

std::string ServerJob::last_words() const {
  const std::string tail = read_tail(log_, log_start_, kOutputTailBytes);
  const std::string error = last_error_in(tail);
  return error.empty() ? last_line_of(tail) : error;
}

void ServerJob::note_ready() {
  if (channel_) send(channel_->descriptor(), "\n", 1, MSG_NOSIGNAL);
}

// The child is not reaped yet, so its pid cannot be another's.
void ServerJob::stop() const {
  if (pid_ == 0) return;
  kill(pid_, SIGTERM);
  kill(pid_, SIGCONT);
}

std::optional<int> ServerJob::reap() {
  int status = 0;
  if (pid_ == 0 || waitpid(pid_, &status, WNOHANG) != pid_) return std::nullopt;
  pid_ = 0;
  read_news();
  return status;
}

}  // namespace berth
