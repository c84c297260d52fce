#include "programs/doctor/examination.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/text.hpp"
#include "os/capture.hpp"
#include "os/clock.hpp"
#include "os/spawn.hpp"
#include "protocol/line_buffer.hpp"

namespace berth {
namespace {

// A check sends lines of fields between tabs, which printable text never holds: a kind, then a Finding's.
constexpr std::string_view kFound = "found";
constexpr std::string_view kSuspect = "suspect";
constexpr std::string_view kLastLine = "finished";
constexpr size_t kMaxFieldCharacters = 1000;

void send_finding(int pipe, std::string_view kind, const Finding& finding) {
  const auto field = [](std::string_view text) { return printable(text, kMaxFieldCharacters); };
  write_all(pipe, formatted("{}\t{}\t{}\t{}\t{}\t{}\n", kind, static_cast<int>(finding.topic),
                            static_cast<int>(finding.level), field(finding.message), field(finding.remedy),
                            field(finding.quotation)));
}

Finding finding_in(const std::vector<std::string_view>& fields) {
  return {static_cast<Topic>(to_integer<int>(fields.at(1)).value_or(0)),
          static_cast<Level>(to_integer<int>(fields.at(2)).value_or(0)), std::string(fields.at(3)),
          std::string(fields.at(4)), std::string(fields.at(5))};
}

[[noreturn]] void run_in_child(const Check& check, int pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A process that is stuck in a driver cannot be killed, and must not hold the doctor's output open.
  close_all_except({pipe});
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  const Chart chart(pipe);
  try {
    check.run(chart);
  } catch (const std::exception& error) {
    chart.problem(check.topic, formatted("the check failed: {}", error.what()), "report this as a bug");
  }
  write_all(pipe, formatted("{}\n", kLastLine));
  _exit(0);
}

struct RunningCheck {
  pid_t pid = 0;
  Fd pipe;
  Finding suspect;
};

// False if it did not finish.
bool collect(RunningCheck& check, Time deadline, Duration timeout, std::vector<Finding>& findings) {
  LineBuffer input;
  bool ended = false;
  while (!ended && wait_readable(check.pipe.get(), deadline)) {
    ended = input.fill_from(check.pipe.get()) == LineBuffer::Fill::ended;
    while (const auto line = input.next_line()) {
      if (*line == kLastLine) return true;
      const auto fields = split(*line, '\t');
      (fields.at(0) == kSuspect ? check.suspect : findings.emplace_back()) = finding_in(fields);
    }
  }
  // It has not been reaped, so the pid is still its own.
  kill(check.pid, SIGKILL);
  int status = 0;
  if (ended) waitpid(check.pid, &status, 0);
  check.suspect.message += ended ? formatted(" crashed the check ({})", describe_wait_status(status))
                                 : formatted(" has not answered in {}", format_duration(timeout));
  findings.push_back(std::move(check.suspect));
  return false;
}

}  // namespace

void Chart::add(const Finding& finding) const { send_finding(pipe_, kFound, finding); }

void Chart::ok(Topic topic, std::string message) const { add({topic, Level::ok, std::move(message)}); }

void Chart::warning(Topic topic, std::string message, std::string remedy) const {
  add({topic, Level::warning, std::move(message), std::move(remedy)});
}

void Chart::problem(Topic topic, std::string message, std::string remedy) const {
  add({topic, Level::problem, std::move(message), std::move(remedy)});
}

void Chart::rely_on(Topic topic, std::string who, std::string remedy) const {
  send_finding(pipe_, kSuspect, {topic, Level::problem, std::move(who), std::move(remedy)});
}

Result<Examination> examine(const std::vector<Check>& checks, Duration timeout) {
  signal(SIGCHLD, SIG_DFL);
  std::vector<RunningCheck> running;
  for (const Check& check : checks) {
    auto pipe = make_pipe();
    if (!pipe) return fail(std::move(pipe.error()));
    const pid_t child = fork();
    if (child < 0) return system_failure("start a check");
    if (child == 0) run_in_child(check, pipe->writer.get());
    running.push_back({child,
                       std::move(pipe->reader),
                       {check.topic, Level::problem, "the system",
                        "look for a file system that hangs, or raise --timeout on a busy machine"}});
  }
  Examination examination;
  const Time deadline = after(monotonic_now(), timeout);
  for (RunningCheck& check : running) {
    if (!collect(check, deadline, timeout, examination.findings)) examination.all_finished = false;
  }
  return examination;
}

}  // namespace berth
