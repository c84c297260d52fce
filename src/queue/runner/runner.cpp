#include "queue/runner/runner.hpp"

#include <unistd.h>

#include <algorithm>

#include "os/log.hpp"
#include "os/signals.hpp"
#include "os/socket.hpp"

namespace berth {

namespace {

constexpr Duration kIdleLife = std::chrono::seconds(10);
constexpr Duration kCheckInterval = std::chrono::seconds(1);
constexpr Duration kPauseAfterFailure = std::chrono::seconds(2);
constexpr Duration kCommitDelay = std::chrono::milliseconds(5);

}  // namespace

Runner::Runner(QueuePaths paths, std::unique_ptr<JobStore> store, Fd lock, Fd listener)
    : paths_(std::move(paths)),
      lock_(std::move(lock)),
      store_(std::move(store)),
      signals_(loop_, open_signal_reader(signal_set({SIGCHLD, SIGTERM, SIGINT})), [this] { on_signals(); }),
      server_(loop_, std::move(listener)),
      slurm_(loop_, *store_,
             [this](RunnerServer::ClientId client, const SlurmSeen& seen) { server_.send(client, seen); }) {
  for (const std::string& path : {paths_.socket, paths_.lock(), paths_.store()}) own_files_.claim(path);
  store_->on_committed = [this](const std::vector<JobEvent>& events) { on_committed(events); };
  store_->before_commit = [this](const std::vector<JobEvent>& events) { notifier_.note_events(events); };
  dispatcher_.on_stray_exit = [this](pid_t pid, int status) { notifier_.note_exit(pid, status); };
  reload_config();
}

void Runner::reload_config() {
  config_.reload();
  dispatcher_.max_log_size = config_.get().max_log_size;
}

void Runner::run() {
  while (is_serving_) {
    attempt([&] {
      loop_.run_once(next_deadline());
      take_turn(monotonic_now());
    });
    while (const auto incoming = server_.next_request()) answer(*incoming);
    const Time now = monotonic_now();
    if (!followers_.empty()) followers_.tell(handler_.problem(), dispatcher_.warning(), now);
    if (now >= next_check_) check_purpose(now);
  }
  if (!store_->has_changes()) attempt([&] { reporter_.report_now(); });
  // Left behind, it would tell keepers that this runner was killed.
  if (own_files_.is_own(paths_.socket)) unlink(paths_.socket.c_str());
}

void Runner::take_turn(Time now) {
  if (now < resumes_) return;
  dispatcher_.take_news(now);
  slurm_.take_news(now);
  if (store_->has_changes())
    commit_due_ = std::min(commit_due_, dispatcher_.awaits_commit() ? now : now + kCommitDelay);
  if (now >= commit_due_) store_->commit();
  problem_.clear();
  dispatcher_.ask_for_more(now);
  if (!store_->has_changes()) slurm_.advance(now, !followers_.empty());
  if (!store_->has_changes()) notifier_.advance(now);
  if (!store_->has_changes()) reporter_.advance(now);
}

Time Runner::next_deadline() const {
  // Changes that have no commit due were made after the last turn's commit.
  const Time store_due =
      store_->has_changes()
          ? (commit_due_ == kNever ? kLongAgo : commit_due_)
          : std::max(std::min({slurm_.next_deadline(), notifier_.next_deadline(), reporter_.next_deadline()}),
                     resumes_);
  return std::min({dispatcher_.next_deadline(), store_due, followers_.next_deadline(), next_check_});
}

void Runner::on_signals() {
  while (const auto signal = read_signal(signals_.descriptor())) {
    if (signal->number != SIGCHLD) is_serving_ = false;
  }
  dispatcher_.reap();
}

void Runner::on_committed(const std::vector<JobEvent>& events) {
  commit_due_ = kNever;
  followers_.on_committed(events);
  reporter_.on_committed(events);
  dispatcher_.on_committed(events);
  for (const JobEvent& event : events) {
    if (is_in(event.to, kFinished)) slurm_.note_ended(event.jobs);
  }
}

bool Runner::attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const std::runtime_error& failure) {
    problem_ = failure.what();
    if (std::exchange(last_logged_, problem_) != problem_) log_line(problem_);
    resumes_ = monotonic_now() + kPauseAfterFailure;
    commit_due_ = kNever;
    store_->roll_back();
    slurm_.answer_all(problem_);
    dispatcher_.start_afresh_at(resumes_);
    notifier_.look_again();
    problem_ += dispatcher_.largest_running_log();
    return false;
  }
}

void Runner::answer(const RunnerServer::Incoming& incoming) {
  // The client then asks the next runner, whose store it will be able to find again.
  if (!own_files_.is_own(paths_.store())) {
    is_serving_ = false;
    return;
  }
  const auto handle = [&]<typename Request>(const Request& request) {
    if constexpr (std::is_same_v<Request, AskSlurm>) {
      slurm_.ask(incoming.client, request, monotonic_now());
      if (!problem_.empty()) slurm_.answer_all(problem_);
    } else {
      auto reply = handler_.handle(request);
      if constexpr (std::is_same_v<Request, CountJobs>) {
        if (reply && request.follow) followers_.add(incoming.client, request.jobs, *reply);
      }
      server_.send(incoming.client,
                   reply ? RunnerReply(std::move(*reply)) : RunnerReply(std::move(reply.error())));
    }
  };
  if (std::holds_alternative<Submit>(incoming.request)) reload_config();
  attempt([&] { store_->commit(); });
  if (!attempt([&] { std::visit(handle, incoming.request); }))
    server_.send(incoming.client, Error{ErrorCode::system, problem_});
}

void Runner::check_purpose(Time now) {
  next_check_ = now + kCheckInterval;
  dispatcher_.tidy_up(now);
  reload_config();
  if (server_.has_clients() || dispatcher_.has_work() || slurm_.has_work() || notifier_.has_work() ||
      store_->has_changes())
    last_busy_ = now;
  own_files_.keep_fresh(now);
  if (now - last_busy_ >= kIdleLife || !mend_own_files()) is_serving_ = false;
}

bool Runner::mend_own_files() {
  if (own_files_.are_all_own()) return true;
  // The end of a Slurm job removes the folder of the daemons that are private to it.
  if (!own_files_.is_own(paths_.store()) || !own_paths().allocation.empty()) return false;
  if (!own_files_.is_own(paths_.lock())) {
    Result<Fd> lock = take_runner_lock(paths_);
    if (!lock) return true;
    // Another runner has been started, and waits for the store.
    if (!*lock) return false;
    lock_ = std::move(*lock);
    own_files_.claim(paths_.lock());
  }
  if (own_files_.is_own(paths_.socket)) return true;
  if (Result<Fd> listener = listen_at(paths_.socket, 0600)) {
    server_.listen_with(std::move(*listener));
    own_files_.claim(paths_.socket);
  }
  return true;
}

}  // namespace berth
