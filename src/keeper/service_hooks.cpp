#include "keeper/service_hooks.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr Duration kReadyInterval = 250ms;

}  // namespace

ServiceHooks::ServiceHooks(const Command& command, const Environment& environment, const LeaseRecord& lease,
                           Tether& tether, const Tell& tell, std::function<bool()> on_unloaded)
    : command_(command),
      environment_(environment),
      tether_(tether),
      tell_(tell),
      on_unloaded_(std::move(on_unloaded)) {
  if (command.ready.empty()) return;
  next_ready_check_ = kLongAgo;
  ready_by_ = after(lease.started, lease.extras.ready_timeout);
}

void ServiceHooks::on_demand(const Demand& demand, Time now) {
  if (command_.on_demand.empty()) return tether_.report_freed("could not be run, as the job has none");
  freeing_.emplace(shell_command(command_.on_demand, command_.shell), environment_, demand.timeout, now);
}

void ServiceHooks::note_exit(pid_t pid, int wait_status) {
  if (ready_) ready_->note_exit(pid, wait_status);
  if (freeing_) freeing_->note_exit(pid, wait_status);
}

void ServiceHooks::check_readiness(Time now) {
  if (!ready_ && now >= next_ready_check_)
    ready_.emplace(shell_command(command_.ready, command_.shell), environment_, ready_by_ - now, now);
  if (!ready_ || !ready_->poll(now)) return;
  const bool passed = ready_->poll(now)->has_value();
  ready_.reset();
  next_ready_check_ = passed || now >= ready_by_ ? kNever : now + kReadyInterval;
  if (passed) tether_.report_ready();
  if (!passed && now >= ready_by_)
    tell_(Remark{"the --ready command has not passed in time, so other jobs may start now"});
}

void ServiceHooks::advance(Time now) {
  check_readiness(now);
  if (!freeing_ || !freeing_->poll(now)) return;
  Result<> outcome = *freeing_->poll(now);
  if (outcome && !on_unloaded_()) outcome = fail(ErrorCode::busy, "has run, but the server is loading again");
  freeing_.reset();
  tether_.report_freed(outcome ? std::nullopt : std::optional(outcome.error().message));
  tell_(Remark{"for a waiting job, the --on-demand command " +
               (outcome ? "has run" : outcome.error().message)});
}

Time ServiceHooks::next_deadline() const {
  return std::min(ready_ ? ready_->deadline() : next_ready_check_, freeing_ ? freeing_->deadline() : kNever);
}

void ServiceHooks::stop() {
  next_ready_check_ = kNever;
  ready_.reset();
  if (freeing_) tether_.report_freed("was cut short, as its job is ending");
  freeing_.reset();
}

}  // namespace berth
