#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/own_files.hpp"
#include "os/stream.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_choice.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

// By looking, since inotify does not see what another host writes.
constexpr Duration kLogInterval = std::chrono::milliseconds(100);

Result<JobId> one_job(std::vector<std::string> words) {
  const std::string word = words[0];
  const auto leases = take_lease_ids(words);
  if (!leases) return fail(leases.error());
  if (!leases->empty()) {
    return job_of_lease(leases->front()).and_then([&](std::optional<JobId> job) -> Result<JobId> {
      if (job) return *job;
      return fail(ErrorCode::not_found,
                  "{} is not a job that you submitted, so it has no log here; see `berth jobs`",
                  format_lease_id(leases->front()));
    });
  }
  return parse_jobs(words).and_then([&](const JobRanges& jobs) -> Result<JobId> {
    if (jobs.size() == 1 && jobs[0].count() == 1) return jobs[0].first;
    return fail(ErrorCode::invalid, "{} is several jobs; name one, like {}", quote(word), jobs[0].first);
  });
}

class LogReader {
 public:
  explicit LogReader(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] bool has_found_it() const { return static_cast<bool>(file_); }

  /// Prints what is new.
  Result<> catch_up() {
    // Opening it is what makes NFS show all that another host has written.
    Fd opened(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
    if (!opened && !file_) return errno == ENOENT ? Result<>() : system_failure("read " + path_);
    if (opened && identity_of(opened.get()) != identity_of(file_.get())) {
      if (auto rest = file_ ? print_the_rest() : Result<>(); !rest) return rest;
      file_ = std::move(opened);
      last_printed_.clear();
    }
    if (was_emptied()) lseek(file_.get(), 0, SEEK_SET);
    return print_the_rest();
  }

 private:
  // It may have grown past its old length since, so its length alone does not tell.
  bool was_emptied() {
    std::string there(last_printed_.size(), '\0');
    const off_t end = lseek(file_.get(), 0, SEEK_CUR);
    if (pread(file_.get(), there.data(), there.size(), end - std::ssize(there)) == std::ssize(there) &&
        there == last_printed_)
      return false;
    last_printed_.clear();
    return true;
  }

  Result<> print_the_rest() {
    constexpr size_t kRemembered = 256;
    for (;;) {
      const auto chunk = read_all(file_.get(), 64U << 10U);
      if (!chunk) return system_failure("read " + path_);
      if (chunk->empty()) return {};
      last_printed_ = chunk->substr(less(chunk->size(), kRemembered));
      if (auto printed = print(*chunk); !printed) return printed;
    }
  }

  std::string path_;
  Fd file_;
  std::string last_printed_;
};

}  // namespace

Result<int> logs_command(Arguments arguments) {
  Options options("logs [OPTIONS] ID", "Prints what a submitted job wrote to its standard output and error.");
  options.operands({"JOB"});
  bool follows = false;
  bool only_path = false;
  options.flag("follow", "go on printing until the job has ended", follows);
  options.short_form('f');
  options.flag("path", "print where the log is instead", only_path);
  const auto job = options.parse(arguments, 1, 1).and_then(one_job);
  if (!job) return fail(job.error());
  RunnerLink runner;
  const auto details = runner.ask<JobDetails>(DescribeJob{*job});
  if (!details) return fail(details.error());
  if (only_path) return print(details->log + "\n").map([] { return 0; });

  auto count = runner.ask<JobCount>(CountJobs{{{*job, *job}}, follows});
  if (!count) return fail(std::move(count.error()));
  LogReader log(details->log);
  if (follows && count->tally.of(kUnstarted) > 0) say(formatted("job {} has not started yet", *job));
  for (;;) {
    // After the count, so that nothing that it wrote before its end is missed.
    if (auto printed = log.catch_up(); !printed) return fail(std::move(printed.error()));
    if (!follows || count->tally.of(kUnfinished) == 0) break;
    auto next = runner.next_count(monotonic_now() + kLogInterval);
    if (!next) return fail(std::move(next.error()));
    if (*next) count = std::move(**next);
  }
  if (!log.has_found_it())
    say(formatted("job {0} has not run, so it has no log; `berth jobs {0}` says why", *job));
  return 0;
}

}  // namespace berth
