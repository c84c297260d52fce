#include "queue/runner/notifier.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.hpp"
#include "os/capture.hpp"
#include "os/log.hpp"
#include "os/spawn.hpp"
#include "queue/fields.hpp"

namespace berth {
namespace {

// The next command starts after this long. An event's command is then ended, and an --on-done one runs on.
constexpr Duration kLongestTurn = std::chrono::seconds(30);
constexpr std::uint64_t kMaxDueEvents = 10'000;

std::vector<std::string> with_variables(std::vector<std::string> entries, const Variables& variables) {
  Environment environment(std::move(entries));
  environment.apply(variables);
  return std::move(environment.entries());
}

}  // namespace

void Notifier::note_events(const std::vector<JobEvent>& events) {
  std::map<JobId, JobRange> may_be_done;
  for (const JobEvent& event : events) {
    if (!is_in(event.to, kFinished)) continue;
    add_event_commands(event);
    for (const JobRange& members : store_.submissions.with_on_done(event.jobs))
      may_be_done[members.first] = members;
  }
  for (const auto& [submission, members] : may_be_done) {
    if (!store_.jobs.first_in(members, kUnfinished)) add_on_done(members);
  }
}

// A job's data goes only to the environment and to stdin: never into a command line, where it could become
// code.
void Notifier::add_event_commands(const JobEvent& event) {
  for (const EventCommand& entry : config_.event_commands) {
    const auto stored = std::ranges::count(entry.kinds, EventKind::job_ended) == 0
                            ? std::nullopt
                            : store_.jobs.find(event.jobs.first);
    if (!stored) continue;
    if (store_.notices.count() >= kMaxDueEvents) {
      if (!std::exchange(has_told_of_backlog_, true))
        log_line("the on_event commands are 10,000 events behind, and miss some");
      return;
    }
    const Job& job = stored->job;
    const JobSpec spec = store_.submissions.spec_of(job);
    const std::string name =
        spec.request.name == job.name ? display_name(job.name, job.index) : spec.request.name;
    const std::string message = printable(
        formatted("{} {} ({}) {}{}{}{}{}", event.jobs.count() == 1 ? "job" : "jobs", format_jobs(event.jobs),
                  name, to_string(event.to), job.latest.detail.empty() ? "" : ": ", job.latest.detail,
                  job.latest.last_error.empty() ? "" : ": ", job.latest.last_error));
    const std::string json = json_object([&](FieldWriter& field) {
      field("event", EventKind::job_ended)("time_ms", wall_now_ms())("message", message)("name", name)(
          "uid", getuid());
      field("job", event.jobs.first)("last_job", event.jobs.last)("to", event.to)("exit_code",
                                                                                  job.latest.exit_code);
      field("reason", job.latest.reason)("last_error", job.latest.last_error);
    });
    const Variables variables{{"BERTH_EVENT", std::string(to_string(EventKind::job_ended))},
                              {"BERTH_EVENT_MESSAGE", message},
                              {"BERTH_EVENT_NAME", name},
                              {"BERTH_EVENT_JOB", format_jobs(event.jobs)},
                              {"BERTH_EVENT_TO", std::string(to_string(event.to))}};
    store_.notices.add({new_token(""), entry.command, spec.folder,
                        with_variables(spec.environment, variables), spec.umask, json + '\n'});
    may_have_more_ = true;
  }
}

void Notifier::add_on_done(JobRange members) {
  const auto sweep = store_.submissions.get(members.first);
  const Tally tally = store_.jobs.tally({members});
  const std::vector<MixedCode> mixed = store_.search.mixed_code({members});
  const std::string message = formatted("{} ({}): {}{}", sweep->request.name, format_jobs(members),
                                        tally.describe(), mixed.empty() ? "" : "; " + mixed[0].describe());
  Variables variables{{"BERTH_JOBS", format_jobs(members)},
                      {"BERTH_NAME", sweep->request.name},
                      {"BERTH_MESSAGE", message},
                      {"BERTH_MIXED_CODE", mixed.empty() ? "0" : "1"},
                      {"BERTH_TOTAL", std::to_string(tally.of(kAnyState))}};
  const std::string json = json_object([&](FieldWriter& field) {
    field("jobs", format_jobs(members))("name", sweep->request.name)("message", message)("total",
                                                                                         tally.of(kAnyState));
    for (const auto& [state, variable] : {std::pair(JobState::succeeded, "BERTH_SUCCEEDED"),
                                          {JobState::failed, "BERTH_FAILED"},
                                          {JobState::cancelled, "BERTH_CANCELLED"},
                                          {JobState::lost, "BERTH_LOST"}}) {
      field(to_string(state), tally.of(any_of(state)));
      variables.push_back({variable, std::to_string(tally.of(any_of(state)))});
    }
    field("errors", store_.search.group_errors({members}))("mixed_code", !mixed.empty());
  });
  store_.notices.add({new_token(""), shell_command(sweep->on_done, sweep->command.shell), sweep->folder,
                      with_variables(sweep->environment, variables), sweep->umask, json + '\n', true});
  may_have_more_ = true;
}

void Notifier::advance(Time now) {
  if (running_ != 0 && now >= turn_ends_) {
    if (!is_on_done_) kill(-running_, SIGKILL);
    if (!is_on_done_) log_line("an on_event command was ended, since it took over 30s");
    running_ = 0;
  }
  if (running_ != 0 || !may_have_more_ || now < retry_at_) return;
  const auto due = store_.notices.first();
  may_have_more_ = due.has_value();
  if (!due) return;
  // The command's own process makes this file, so a later runner can tell whether it has been started.
  const std::string marker = formatted("{}/started-{:x}", paths_.folder, due->token);
  if (!due->arguments.empty() && is_missing(marker) && !start(*due, marker, now)) {
    retry_at_ = now + std::chrono::seconds(2);
    return;
  }
  store_.notices.remove_first();
  store_.commit();
  unlink(marker.c_str());
}

bool Notifier::start(const DueCommand& due, const std::string& marker, Time now) {
  const Fd input = input_from(due.input);
  Spawn command{.arguments = due.arguments, .own_process_group = true, .input = input.get()};
  command.environment.entries() = due.environment;
  command.program =
      find_program(due.arguments[0], command.environment.get("PATH")).value_or(due.arguments[0]);
  command.before_exec = [&] {
    // A notice is still worth sending if the job's folder has gone.
    std::ignore = chdir(due.folder.c_str());
    umask(due.umask);
    return static_cast<bool>(Fd(open(marker.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)));
  };
  const auto pid = input ? spawn(command) : tl::unexpected(EAGAIN);
  if (!pid && is_shortage(pid.error())) {
    unlink(marker.c_str());
    return false;
  }
  if (!pid)
    log_line("an on_event or --on-done command did not start: " +
             cannot_run(due.arguments[0], pid.error()).message);
  running_ = pid.value_or(0);
  is_on_done_ = due.is_on_done;
  running_for_ = command.environment.get(due.is_on_done ? "BERTH_JOBS" : "BERTH_EVENT_JOB").value_or("");
  turn_ends_ = now + kLongestTurn;
  return true;
}

void Notifier::note_exit(pid_t pid, int wait_status) {
  if (pid != running_) return;
  running_ = 0;
  if (wait_status != 0)
    log_line(formatted("an {} command for job {} failed with {}", is_on_done_ ? "--on-done" : "on_event",
                       running_for_, describe_wait_status(wait_status)));
}

}  // namespace berth
