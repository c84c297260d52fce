#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/text.hpp"
#include "job/served.hpp"
#include "os/clock.hpp"
#include "os/own_files.hpp"
#include "os/stream.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/job_reader.hpp"
#include "programs/berth/job_selection.hpp"
#include "programs/berth/job_views.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

// By looking, since inotify does not see what another host writes.
constexpr Duration kLogInterval = std::chrono::milliseconds(100);

constexpr size_t kMaxLogsFollowed = 500;

// A lease's id becomes the number of its job.
Result<std::vector<std::string>> with_job_numbers(std::vector<std::string> words) {
  const auto leases = take_lease_ids(words);
  if (!leases) return fail(leases.error());
  for (const LeaseId lease : *leases) {
    const auto job = job_of_lease(lease);
    if (!job) return fail(job.error());
    if (!*job) {
      return fail(ErrorCode::not_found,
                  "{} is not a job that you submitted, so it has no log here; see `berth jobs`",
                  format_lease_id(lease));
    }
    words.push_back(std::to_string(**job));
  }
  return words;
}

// Leaves the file at the start of its last `count` lines.
void seek_to_last_lines(int file, std::uint64_t count) {
  std::string block(64U << 10U, '\0');
  const off_t size = lseek(file, 0, SEEK_END);
  // A newline at the very end closes the last line, and begins no other.
  for (off_t end = size - 1; count > 0 && end > 0;) {
    const off_t begin = std::max<off_t>(end - std::ssize(block), 0);
    for (ssize_t at = pread(file, block.data(), static_cast<size_t>(end - begin), begin); at-- > 0;) {
      if (block[static_cast<size_t>(at)] == '\n' && --count == 0) {
        lseek(file, begin + at + 1, SEEK_SET);
        return;
      }
    }
    end = begin;
  }
  if (count > 0) lseek(file, 0, SEEK_SET);
}

/// A progress bar draws its line again and again, each time after a carriage return. This keeps the last
/// state.
class RedrawFilter {
 public:
  /// Returns the part of the text so far that cannot be drawn over any more.
  [[nodiscard]] std::string pass(std::string_view text) {
    // No terminal has lines as long as this, and it bounds the memory.
    constexpr size_t kLongestState = 64U << 10U;
    std::string settled;
    for (const char letter : text) {
      if (state_.ends_with('\r') && letter != '\r' && letter != '\n') state_.clear();
      state_ += letter;
      if (letter == '\n' || state_.size() > kLongestState) settled += take_rest();
    }
    return settled;
  }
  [[nodiscard]] std::string take_rest() { return std::exchange(state_, {}); }

 private:
  std::string state_;
};

/// Prints the logs of several jobs, and says whose the next lines are whenever that changes.
class LogPrinter {
 public:
  [[nodiscard]] Result<> print_from(const std::string& title, std::string_view text) {
    const bool is_another = !title.empty() && std::exchange(title_, title) != title;
    const std::string heading = is_another ? formatted("{}==> {} <==\n", separator_, title) : "";
    separator_ = text.ends_with('\n') ? "\n" : "\n\n";
    return print(heading).and_then([&] { return print(text); });
  }

 private:
  std::string title_;
  std::string_view separator_;
};

class LogReader {
 public:
  /// `title` is empty for the only log.
  LogReader(std::string path, std::string title, std::optional<std::uint64_t> last_lines, LogPrinter& printer)
      : path_(std::move(path)), title_(std::move(title)), last_lines_(last_lines), printer_(&printer) {}

  [[nodiscard]] bool has_found_it() const { return static_cast<bool>(file_); }

  /// For a job that has not run, whose --output file may have what another wrote.
  void wait_for_start_of(JobId job) {
    awaited_ = job;
    last_lines_.reset();
  }
  /// `has_news` says that jobs have changed their states since the last call.
  Result<> look_for_start(RunnerLink& runner, bool has_news) {
    if (!awaited_ || !(has_news || is_starting_)) return {};
    return runner.ask<JobDetails>(DescribeJob{*awaited_}).map([&](const JobDetails& details) {
      is_starting_ = details.is_starting;
      if (!details.log_is_anothers) awaited_.reset();
    });
  }

  /// Prints what is new.
  Result<> catch_up() {
    if (awaited_) return {};
    // Opening it is what makes NFS show all that another host has written.
    Fd opened(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    // Of a log that is yet to begin, nothing is left out.
    const auto last_lines = std::exchange(last_lines_, std::nullopt);
    if (!opened && !file_) return errno == ENOENT ? Result<>() : system_failure("read " + path_);
    if (opened && identity_of(opened.get()) != identity_of(file_.get())) {
      if (auto rest = file_ ? print_the_rest() : Result<>(); !rest) return rest;
      file_ = std::move(opened);
      last_printed_.clear();
      if (last_lines) return print_last_lines(*last_lines);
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

  Result<> print_last_lines(std::uint64_t count) {
    seek_to_last_lines(file_.get(), count);
    RedrawFilter filter;
    return print_the_rest(&filter).and_then([&] { return print_text(filter.take_rest()); });
  }

  Result<> print_the_rest(RedrawFilter* filter = nullptr) {
    constexpr size_t kRemembered = 256;
    for (;;) {
      const auto chunk = read_all(file_.get(), 64U << 10U);
      if (!chunk) return system_failure("read " + path_);
      if (chunk->empty()) return {};
      last_printed_ = chunk->substr(less(chunk->size(), kRemembered));
      if (auto printed = print_text(filter != nullptr ? filter->pass(*chunk) : *chunk); !printed)
        return printed;
    }
  }

  Result<> print_text(std::string_view text) {
    return text.empty() ? Result<>() : printer_->print_from(title_, text);
  }

  std::string path_;
  std::string title_;
  std::optional<std::uint64_t> last_lines_;
  LogPrinter* printer_;
  std::optional<JobId> awaited_;
  bool is_starting_ = false;
  Fd file_;
  std::string last_printed_;
};

Result<> follow_logs(RunnerLink& runner, const JobRanges& jobs, std::vector<LogReader>& logs) {
  // The first connection carries only the counts from now on.
  RunnerLink for_questions;
  bool has_news = true;
  for (auto count = runner.ask<JobCount>(CountJobs{jobs, true});;) {
    if (!count) return fail(std::move(count.error()));
    // After the count, so that nothing that a job wrote before its end is missed.
    for (LogReader& log : logs) {
      const Result<> looked = log.look_for_start(for_questions, has_news);
      if (auto printed = looked.and_then([&] { return log.catch_up(); }); !printed) return printed;
    }
    if (count->tally.of(kUnfinished) == 0) return {};
    auto next = runner.next_count(monotonic_now() + kLogInterval);
    if (!next) return fail(std::move(next.error()));
    has_news = next->has_value();
    if (*next) count = std::move(**next);
  }
}

// A server comes and goes, so following its log ends only with Ctrl-C.
Result<> show_servers_log(const std::string& path, std::optional<std::uint64_t> last_lines, bool follows) {
  LogPrinter printer;
  LogReader log(path, "", last_lines, printer);
  for (;; std::this_thread::sleep_for(kLogInterval)) {
    if (auto printed = log.catch_up(); !printed || !follows) return printed;
  }
}

Result<int> logs_of_server(const std::string& name, bool only_path, std::optional<std::uint64_t> last_lines,
                           bool follows) {
  const std::string path = queue_paths().log_of_server(name);
  if (!exists(path)) {
    return fail(
        ErrorCode::not_found,
        "{} is no job's number, and no server of that name has run; see `berth jobs` or `berth status`",
        quote(name));
  }
  return (only_path ? print(path + '\n') : show_servers_log(path, last_lines, follows)).map([] { return 0; });
}

}  // namespace

Result<int> logs_command(Arguments arguments) {
  Options options(
      "logs [OPTIONS] ID... | SERVER",
      "Prints what submitted jobs, or a server of `berth serve`, wrote to their standard output and error.");
  options.operands({"JOB"});
  bool follows = false;
  bool only_path = false;
  std::optional<std::uint64_t> last_lines;
  options.flag("follow", "go on printing until the jobs have ended", follows);
  options.short_form('f');
  options.option(
      "tail", "N", "print only the last N lines of each, and a progress bar as it ended",
      [&](std::string_view text) { return whole_number_into(last_lines.emplace(), 0, 1'000'000'000)(text); });
  options.short_form('n');
  options.flag("path", "print where the logs are instead", only_path);
  JobSelection selection(options, "every job of yours");
  const auto given = options.parse(arguments, 0, kAnyNumber);
  if (given && given->size() == 1 && is_server_name(given->front()) && !parse_lease_id(given->front()))
    return logs_of_server(given->front(), only_path, last_lines, follows);
  const auto jobs = given.and_then(with_job_numbers).and_then([&](const auto& words) {
    return selection.require(arguments, words);
  });
  RunnerLink runner;
  const auto count =
      jobs.and_then([&](const JobRanges& chosen) { return runner.ask<JobCount>(CountJobs{chosen}); });
  if (!count) return fail(count.error());
  const bool is_one = !selection.is_given() && jobs->size() == 1 && jobs->front().count() == 1;
  if (follows && !only_path && count->tally.of(selection.states() & kUnfinished) > kMaxLogsFollowed)
    return fail(ErrorCode::invalid, "over {} logs cannot be followed at once; add --state running",
                kMaxLogsFollowed);
  if (is_one && follows && count->tally.of(kUnstarted) > 0)
    say(formatted("job {} has not started yet", jobs->front().first));

  JobReader reader(runner, *count);
  LogPrinter printer;
  JobRanges followed_jobs;
  std::vector<LogReader> followed;
  bool has_found_any = only_path;
  const auto show = [&](const ListedJob& job) {
    return runner.ask<JobDetails>(DescribeJob{job.id}).and_then([&](const JobDetails& details) {
      if (only_path) return print(details.log + "\n");
      if (details.log_replaced_by) {
        has_found_any = true;
        say(formatted("the log of job {} is gone: job {} has written to {} since", job.id,
                      *details.log_replaced_by, printable(details.log)));
        return Result<>();
      }
      const std::string title = formatted("job {} ({}){}{}", job.id, full_name(job),
                                          job.params.empty() ? "" : " ", describe(job.params));
      LogReader log(details.log, is_one ? "" : printable(title), last_lines, printer);
      if (details.log_is_anothers) log.wait_for_start_of(job.id);
      Result<> printed = log.catch_up();
      has_found_any = has_found_any || log.has_found_it();
      if (follows && is_in(job.state, kUnfinished)) {
        append_job(followed_jobs, job.id);
        followed.push_back(std::move(log));
      }
      return printed;
    });
  };
  const auto shown = reader.for_each_row({*jobs, selection.states()}, [&](ListedJob& row) {
    const bool has_no_log =
        row.attempts == 0 && !row.in_slurm && !only_path && !(follows && is_in(row.state, kUnfinished));
    return has_no_log && !is_one ? Result<>() : reader.for_each_member(std::move(row), show);
  });
  if (auto done = shown && !followed.empty() ? follow_logs(runner, followed_jobs, followed) : shown; !done)
    return fail(done.error());
  if (has_found_any || std::ranges::any_of(followed, &LogReader::has_found_it)) return 0;
  say(is_one
          ? formatted("job {0} has not run, so it has no log; `berth jobs {0}` says why", jobs->front().first)
          : "none of these jobs has run, so there is no log; `berth jobs` says why");
  return 0;
}

}  // namespace berth
