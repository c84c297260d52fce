#include "client/broker_session.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/text.hpp"
#include "client/broker_start.hpp"
#include "os/clock.hpp"

namespace berth {

using namespace std::chrono_literals;

void BrokerSession::watch_with(EventLoop& loop, EventLoop::Handler on_readable) {
  loop_ = &loop;
  on_readable_ = std::move(on_readable);
}

bool BrokerSession::may_start() const {
  return starts_ == Starts::when_needed && paths_.starts_by_itself() && !was_stopped_ &&
         (!was_connected_ || may_restart_broker(paths_));
}

Error BrokerSession::broker_is_down() const {
  const char* remedy = paths_.starts_by_itself()              ? "run `berth broker start`"
                       : paths_.scope == Paths::Scope::system ? "ask an administrator to start it"
                                                              : "start it, or unset BERTH_SOCKET";
  return {ErrorCode::timed_out, formatted("no broker is running at {}; {}", quote(paths_.socket), remedy)};
}

// It succeeds without a connection while a broker is being started.
Result<> BrokerSession::try_once() {
  if (start_report_) {
    if (!wait_readable(start_report_.get(), kLongAgo)) return {};
    if (auto report = read_broker_report(std::exchange(start_report_, {}).get()); !report) return report;
  }
  auto link = BrokerLink::try_connect(paths_);
  if (!link) return fail(std::move(link.error()));
  if (!*link) {
    if (!may_start()) return fail(broker_is_down());
    return launch_broker(paths_).map([&](Fd report) { start_report_ = std::move(report); });
  }
  if (may_start() && is_outdated_broker(paths_, (*link)->descriptor())) {
    constexpr int kMaxReplacements = 5;
    if (++replacements_ > kMaxReplacements) {
      return fail(ErrorCode::invalid, "the berthd that starts here is older than this berth, " BERTH_VERSION
                                      "; install them together");
    }
    return replace_broker(paths_, (*link)->descriptor()).map([&](Fd report) {
      start_report_ = std::move(report);
    });
  }
  replacements_ = 0;
  if (loop_ != nullptr) {
    Fd copy(fcntl((*link)->descriptor(), F_DUPFD_CLOEXEC, 0));
    if (!copy) return system_failure("watch the broker's connection");
    watch_ = std::make_unique<EventLoop::Watch>(*loop_, std::move(copy), on_readable_);
  }
  link_ = std::move(*link);
  was_connected_ = true;
  return {};
}

bool BrokerSession::connect() {
  const Result<> tried = try_once();
  // An earlier failure stands while the next start is under way, so that it can be seen.
  if (!tried) problem_ = tried.error();
  if (link_) problem_.reset();
  pause_ = std::clamp<Duration>(2 * pause_, 1ms, 1s);
  next_try_ = monotonic_now() + (start_report_ ? std::min<Duration>(pause_, 20ms) : pause_);
  return link_.has_value();
}

bool BrokerSession::advance(Time now) {
  if (!link_) return now >= next_try_ && connect();
  link_->flush();
  return false;
}

Time BrokerSession::next_deadline() const {
  if (!link_) return next_try_;
  return link_->unsent_bytes() > 0 ? monotonic_now() + 5ms : kNever;
}

void BrokerSession::tell(const ClientMessage& message) {
  // A broker that has left this much unread is stopped, and learns all again on the next connection.
  constexpr size_t kMaxUnsentBytes = 16U << 20U;
  if (!link_) return;
  link_->post(message);
  if (link_->unsent_bytes() > kMaxUnsentBytes) hang_up_until(monotonic_now() + 1s);
}

std::optional<BrokerMessage> BrokerSession::receive() {
  if (!link_) return std::nullopt;
  auto message = link_->receive(kLongAgo);
  if (!message) {
    problem_ = std::move(message.error());
    hang_up_until(monotonic_now() + pause_);
  }
  if (!message || !*message) return std::nullopt;
  // Connecting proves nothing, since that also works with a broker on its way out.
  was_stopped_ = std::holds_alternative<Stopping>(**message);
  if (!was_stopped_ && !std::holds_alternative<Refused>(**message)) pause_ = {};
  return std::move(*message);
}

void BrokerSession::hang_up_until(Time next_try) {
  std::ignore = take_link();
  next_try_ = next_try;
}

std::optional<BrokerLink> BrokerSession::take_link() {
  watch_.reset();
  return std::exchange(link_, std::nullopt);
}

Result<BrokerLink> BrokerSession::next_link(Time deadline, int interrupt) {
  if (paths_.starts_by_itself()) deadline = monotonic_now() + kBrokerTimeout;
  for (Duration pause = 1ms;; pause = std::min<Duration>(2 * pause, 100ms)) {
    if (interrupt >= 0 && wait_readable(interrupt, kLongAgo)) return wait_was_stopped();
    const Result<> tried = try_once();
    if (link_) return *take_link();
    if (!tried && tried.error().code != ErrorCode::timed_out) return fail(tried.error());
    if (!tried && paths_.starts_by_itself()) {
      return fail(ErrorCode::closed, "the broker's folder {} was removed; run the command again",
                  quote(paths_.runtime_folder));
    }
    if (monotonic_now() >= deadline) return tried ? broker_is_stuck() : fail(tried.error());
    std::ignore =
        wait_readable(start_report_.get(), start_report_ ? deadline : monotonic_now() + pause, interrupt);
  }
}

Result<BrokerLink> connect_briefly(const Paths& paths) {
  auto link = BrokerSession(paths).next_link(monotonic_now() + 1s);
  if (!link && link.error().code == ErrorCode::timed_out) link.error().code = ErrorCode::unavailable;
  return link;
}

Result<Status> fetch_status(const GetStatus& question, const Paths& paths) {
  return ask_broker<StatusReply>(question, paths).map([](StatusReply reply) {
    return std::move(reply.status);
  });
}

}  // namespace berth
