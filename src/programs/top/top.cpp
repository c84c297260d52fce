#include "programs/top/top.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "os/capture.hpp"
#include "os/clock.hpp"
#include "os/signals.hpp"
#include "os/spawn.hpp"
#include "os/worker.hpp"
#include "programs/top/usage_screen.hpp"
#include "ui/console.hpp"
#include "ui/usage_view.hpp"

namespace berth {
namespace {

constexpr std::uint32_t kWaitersAtATime = 200;
constexpr std::uint32_t kMostWaiters = 1000;
// A cancel of a job with no keeper lasts the whole kill_grace.
constexpr Duration kCommandPatience = std::chrono::minutes(10);
constexpr size_t kLongestPriority = 8;
constexpr Key kRedraw = key_of('\f');

// Of `berth: code: message`, the message.
std::string complaint_in(const Captured& ran) {
  std::string_view line = split(trim(ran.output), '\n').back();
  if (line.starts_with("berth: ")) line.remove_prefix(7);
  const size_t colon = line.find(": ");
  if (colon != std::string_view::npos && parse_error_code(line.substr(0, colon)))
    line.remove_prefix(colon + 2);
  return line.empty() ? "berth failed with " + describe_wait_status(ran.wait_status) : std::string(line);
}

}  // namespace

Top::Top(EventLoop& loop, Terminal& terminal, Duration interval)
    : loop_(loop),
      terminal_(terminal),
      overview_(interval),
      feed_(
          loop, interval,
          [this](Result<Status> status, Time now) {
            overview_.update(std::move(status), now);
            if (log_) log_->refresh();
            is_stale_ = true;
          },
          // It needs no events, but the broker answers a watcher without reading the devices again.
          [](const Event&) {}) {}

void Top::on_resize() {
  Terminal::start_afresh();
  is_stale_ = true;
}

void Top::advance(Time now) {
  list_enough_waiters();
  feed_.advance(now);
  usage_line_.advance(now);
  if (!std::exchange(is_stale_, false)) return;
  const Surface surface = terminal_.surface();
  if (shows_usage_) return terminal_.draw(usage_screen(usage_, overview_.status(), surface));
  terminal_.draw(log_ ? log_->render(surface) : overview_.render(surface, remark(), now));
}

// A long queue is listed only as far as the user has scrolled into it.
void Top::list_enough_waiters() {
  const size_t place = less(overview_.cursor().row(), overview_.status().leases.size());
  const size_t batches = (place + kWaitersAtATime / 2) / kWaitersAtATime + 1;
  const auto wanted = static_cast<std::uint32_t>(std::min<size_t>(batches * kWaitersAtATime, kMostWaiters));
  if (std::exchange(waiters_listed_, wanted) < wanted) feed_.refresh();
  feed_.list_waiters(wanted);
}

void Top::show_usage() {
  shows_usage_ = true;
  if (usage_line_.is_busy()) return;
  const auto take = [this](Result<BrokerMessage> answer) {
    usage_ = reply_as<UsageSums>(std::move(answer)).map([](UsageSums sums) {
      name_the_keys(sums.rows, UsageKey::user);
      return std::move(sums.rows);
    });
    is_stale_ = true;
  };
  usage_line_.ask(last_week(), take, monotonic_now());
}

void Top::on_key(Key key) {
  is_stale_ = true;
  if (key == kRedraw) return on_resize();
  if (question_) return on_answer_key(key);
  told_.reset();
  if (shows_usage_) {
    shows_usage_ = key != key_of('q') && key != key_of('u') && key != Key::escape;
    return;
  }
  if (!log_) return on_overview_key(key);
  if (key == key_of('q') || key == key_of('l') || key == Key::escape) return log_.reset();
  log_->on_key(key, terminal_.surface());
}

void Top::on_overview_key(Key key) {
  const Status& status = overview_.status();
  Cursor& cursor = overview_.cursor();
  const auto page = static_cast<std::ptrdiff_t>(terminal_.surface().rows / 3);
  const auto all = static_cast<std::ptrdiff_t>(status.leases.size() + status.waiting.size());
  if (key == key_of('q')) is_done_ = true;
  if (key == Key::up || key == key_of('k')) cursor.move_by(-1, status);
  if (key == Key::down || key == key_of('j')) cursor.move_by(1, status);
  if (key == Key::page_up) cursor.move_by(-page, status);
  if (key == Key::page_down) cursor.move_by(page, status);
  if (key == Key::home || key == key_of('g')) cursor.move_by(-all, status);
  if (key == Key::end || key == key_of('G')) cursor.move_by(all, status);
  if (key == Key::tab) cursor.switch_table(status);
  if (key == key_of('u')) show_usage();
  if (key == key_of('d')) overview_.show_next_devices();
  if (key != key_of('c') && key != key_of('p') && key != key_of('l') && key != Key::enter) return;
  if (!overview_.is_live()) return tell("That needs the broker.", kCaution);
  const auto subject = selected();
  if (!subject) return tell("There is no job to do that to.", kCaution);
  act(key, *subject);
}

std::optional<Top::Subject> Top::selected() {
  const auto subject_of = [](const auto& row) {
    const std::string id = format_lease_id(row.id);
    return Subject{id, formatted("{} {}", id, cut_to_width(row.name, 30)), row.uid, row.job.has_value()};
  };
  if (const LeaseStatus* lease = overview_.cursor().lease(overview_.status())) return subject_of(*lease);
  const WaiterStatus* waiter = overview_.cursor().waiter(overview_.status());
  if (waiter == nullptr) return std::nullopt;
  Subject subject = subject_of(*waiter);
  subject.priority = waiter->priority;
  return subject;
}

void Top::act(Key key, const Subject& subject) {
  if (key == key_of('c')) {
    question_ = Question{Question::Kind::cancel, subject};
  } else if (key != key_of('p')) {
    open_log(subject);
  } else if (subject.priority) {
    question_ = Question{Question::Kind::priority, subject};
  } else {
    tell(subject.title + " has started already. Priority only orders the queue.", kCaution);
  }
}

void Top::open_log(const Subject& subject) {
  if (!subject.is_submitted) {
    return tell(subject.title +
                    " has no log: its output goes to wherever it was started. Jobs from "
                    "`berth submit` have one.",
                kCaution);
  }
  if (subject.uid != geteuid())
    return tell(formatted("The log of {} is {}'s own.", subject.title, user_name(subject.uid)), kCaution);
  run_berth({"logs", "--path", subject.id}, [this, title = subject.title](std::string_view output) {
    if (question_) return;
    log_.emplace(title, std::string(split(output, '\n').back()));
    log_->refresh();
  });
}

// A job's number means something only to its owner, so these name the lease.
void Top::on_answer_key(Key key) {
  const Subject subject = question_->subject;
  if (question_->kind == Question::Kind::cancel) {
    question_.reset();
    if (key != key_of('y') && key != key_of('Y')) return tell(subject.title + " was left alone.", {});
    tell(formatted("Cancelling {}...", subject.title), {});
    return run_berth({"cancel", "--no-wait", subject.id}, [this, subject](std::string_view) {
      tell("Cancelled " + subject.title + '.', {Ink::green});
    });
  }
  std::string& typed = question_->typed;
  const bool is_digit = key >= key_of('0') && key <= key_of('9');
  if ((is_digit || (key == key_of('-') && typed.empty())) && typed.size() < kLongestPriority)
    typed += static_cast<char>(key);
  if (key == Key::backspace && !typed.empty()) typed.pop_back();
  if (key != Key::enter && key != Key::escape && key != key_of('q')) return;
  const std::string priority = key == Key::enter ? typed : "";
  question_.reset();
  if (priority.empty()) return;
  run_berth({"change", subject.id, "--priority", priority}, [this, priority](std::string_view) {
    tell(formatted("Its priority is now {}.", priority), {Ink::green});
  });
}

void Top::run_berth(std::vector<std::string> arguments, std::function<void(std::string_view)> on_success) {
  arguments.insert(arguments.begin(), sibling_program("berth"));
  const auto show = [this, on_success = std::move(on_success)](const Result<Captured>& ran) {
    feed_.refresh();
    is_stale_ = true;
    if (ran && ran->wait_status == 0) return on_success(trim(ran->output));
    tell(ran ? complaint_in(*ran) : ran.error().message, {Ink::red});
  };
  // ncurses handles Ctrl-Z, and must do so on this thread.
  const BlockedSignals blocked;
  Worker().run([arguments = std::move(arguments), show, mailbox = loop_.mailbox()] {
    mailbox->post(
        [show, ran = capture(arguments, Environment::inherited(), "", kCommandPatience)] { show(ran); });
  });
}

void Top::tell(std::string text, Pen pen) { told_ = FootLine{std::move(text), pen}; }

std::optional<FootLine> Top::remark() const {
  if (!question_) return told_;
  const Subject& subject = question_->subject;
  constexpr Pen kAsking{Ink::yellow, true};
  if (question_->kind == Question::Kind::priority) {
    return FootLine{formatted("Priority of {} (now {}; higher goes first; Esc keeps it): {}_", subject.title,
                              subject.priority.value_or(0), question_->typed),
                    kAsking};
  }
  return FootLine{formatted("Cancel {} of {}? {} [y/N]", subject.title, user_name(subject.uid),
                            subject.priority ? "It leaves the queue." : "Its processes are ended."),
                  kAsking};
}

}  // namespace berth
