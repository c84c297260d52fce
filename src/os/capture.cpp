#include "os/capture.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/spawn.hpp"

namespace berth {

Fd input_from(std::string_view text) {
  Fd file(memfd_create("input", MFD_CLOEXEC));
  if (!write_all(file.get(), text) || lseek(file.get(), 0, SEEK_SET) != 0)
    return Fd(open("/dev/null", O_RDONLY | O_CLOEXEC));
  return file;
}

Result<Pipe> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return system_failure("make a pipe");
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

std::optional<int> wait_for_child(pid_t child, Time deadline) {
  int status = 0;
  const auto ends_by = [&](Time time) {
    // The child has nearly always exited, or is about to, so the first pauses are short.
    for (Duration pause = std::chrono::microseconds(50); waitpid(child, &status, WNOHANG) == 0;) {
      if (monotonic_now() >= time) return false;
      std::this_thread::sleep_for(pause);
      pause = std::min<Duration>(2 * pause, std::chrono::milliseconds(1));
    }
    return true;
  };
  if (ends_by(deadline)) return status;
  kill(-child, SIGKILL);
  // A process that is stuck in a driver outlives even this signal.
  ends_by(monotonic_now() + std::chrono::seconds(2));
  return std::nullopt;
}

Result<Captured> capture(const std::vector<std::string>& arguments, Environment environment,
                         std::string_view input, Duration timeout, CaptureScope scope) {
  auto pipe = make_pipe();
  if (!pipe) return fail(std::move(pipe.error()));
  const Fd source = input_from(input);
  const Fd nowhere(scope.has_errors ? -1 : open("/dev/null", O_WRONLY | O_CLOEXEC));
  const auto child = spawn({.program = arguments.at(0),
                            .arguments = arguments,
                            .environment = std::move(environment),
                            .reset_signals = true,
                            .own_process_group = true,
                            .input = source.get(),
                            .output = pipe->writer.get(),
                            .errors = scope.has_errors ? pipe->writer.get() : nowhere.get()});
  if (!child)
    return fail(ErrorCode::system, "cannot run {}: {}", quote(arguments[0]), errno_text(child.error()));
  pipe->writer.reset();

  Captured captured;
  const Time deadline = after(monotonic_now(), timeout);
  std::array<char, 4096> chunk{};
  while (captured.output.size() < scope.max_bytes && monotonic_now() < deadline &&
         wait_readable(pipe->reader.get(), deadline)) {
    const ssize_t count = read(pipe->reader.get(), chunk.data(), chunk.size());
    if (count == 0) break;
    if (count > 0) captured.output.append(chunk.data(), static_cast<size_t>(count));
  }
  pipe->reader.reset();
  const auto status = wait_for_child(*child, deadline);
  if (!status)
    return fail(ErrorCode::timed_out, "{} did not finish in {}", quote(arguments[0]),
                format_duration(timeout));
  captured.wait_status = *status;
  return captured;
}

}  // namespace berth
