#include "broker/shell/sampler.hpp"

#include <algorithm>

#include "os/clock.hpp"
#include "scheduler/ledger.hpp"

namespace berth {
namespace {

// An event ends a wait at once; this only bounds how long the driver is kept once nobody is interested.
constexpr Duration kFaultWait = std::chrono::seconds(1);
constexpr Duration kLongestTimeout = std::chrono::seconds(20);
// A reading makes more calls once there are leases, and more again when it checks the device's health.
constexpr int kTimeoutPerReadingTime = 6;

// The last owner of a driver closes it, which can block; so it must not be the loop.
template <typename T>
void drop_on(Worker& worker, std::shared_ptr<T> owned) {
  if (owned) worker.run([owned = std::move(owned)] {});
}

Failure no_answer(Duration timeout) {
  return fail(ErrorCode::no_device, "the driver has not answered in {}", format_duration(timeout));
}

}  // namespace

void Sampler::discover(DeviceSettings settings) {
  if (!finder_) finder_ = std::make_unique<Finder>();
  discovering_ = true;
  finder_->worker.run([this, mailbox = mailbox_, finder = finder_->finder, settings = std::move(settings)] {
    mailbox->post([this, found = finder->find(settings)]() mutable {
      discovering_ = false;
      finder_has_calls_pending_ = found.has_calls_pending;
      if (found.faults && !listener_) {
        listener_ = std::make_unique<Listener>();
        listener_->source = std::move(found.faults);
      }
      handlers_.on_discovery(std::move(found));
    });
  });
}

void Sampler::assign(DeviceSlot device, std::shared_ptr<DeviceReader> reader, std::string problem) {
  Channel& channel = channels_[device];
  drop_on(channel.worker, std::exchange(channel.reader, std::move(reader)));
  channel.problem = std::move(problem);
}

void Sampler::read(DeviceSlot device, ReadRequest request, Time now) {
  const auto found = channels_.find(device);
  if (found == channels_.end() || !found->second.reader) {
    const std::string problem = found == channels_.end() ? "it is no longer there" : found->second.problem;
    return handlers_.on_snapshot(device, fail(ErrorCode::no_device, "{}", problem));
  }
  Channel& channel = found->second;
  if (channel.in_call) return handlers_.on_snapshot(device, no_answer(channel.timeout));
  channel.in_call = true;
  channel.due = now + channel.timeout;
  channel.worker.run(
      [this, device, now, mailbox = mailbox_, reader = channel.reader, request = std::move(request)] {
        Result<Snapshot> snapshot;
        try {
          snapshot = reader->read(request);
        } catch (const CannotLook& failure) {
          snapshot = fail(ErrorCode::system, "{}", failure.what());
        }
        mailbox->post([this, device, snapshot = std::move(snapshot), took = monotonic_now() - now]() mutable {
          on_answer(device, std::move(snapshot), took);
        });
      });
}

void Sampler::on_answer(DeviceSlot device, Result<Snapshot> snapshot, Duration took) {
  Channel& channel = channels_.at(device);
  channel.timeout = std::clamp(kTimeoutPerReadingTime * took, kDriverTimeout, kLongestTimeout);
  channel.in_call = false;
  if (std::exchange(channel.due, kNever) != kNever) handlers_.on_snapshot(device, std::move(snapshot));
}

void Sampler::listen(Time now) {
  if (!listener_ || listener_->in_call || now < listener_->rest_until) return;
  listener_->in_call = true;
  if (!listener_->caught_up)
    listener_->patience_ends = std::min(listener_->patience_ends, now + kReadingPatience);
  listener_->worker.run([this, mailbox = mailbox_, source = listener_->source,
                         timeout = listener_->caught_up ? kFaultWait : Duration()] {
    mailbox->post([this, heard = source->wait(timeout)] { on_heard(heard); });
  });
}

void Sampler::on_heard(const Result<std::optional<Fault>>& heard) {
  listener_->in_call = false;
  const bool was_failing = std::exchange(listener_->is_failing, !heard);
  if (heard && *heard) return handlers_.on_fault(**heard);
  listener_->caught_up = true;
  if (heard) return;
  listener_->rest_until = monotonic_now() + kFaultWait;
  handlers_.on_failed_wait(heard.error(), !was_failing);
}

void Sampler::stop_listening() {
  if (!listener_ || listener_->in_call) return;
  listener_->caught_up = false;
  listener_->patience_ends = kNever;
  listener_->rest_until = kLongAgo;
}

void Sampler::expire(Time now) {
  for (auto& [device, channel] : channels_) {
    if (now < channel.due) continue;
    channel.due = kNever;
    handlers_.on_snapshot(device, no_answer(channel.timeout));
  }
}

Time Sampler::next_deadline(Time now) const {
  Time deadline = has_heard_all(now) ? kNever : listener_->patience_ends;
  for (const auto& [device, channel] : channels_) deadline = std::min(deadline, channel.due);
  return deadline;
}

bool Sampler::can_let_go() const {
  return !discovering_ && !(listener_ && listener_->in_call) && !finder_has_calls_pending_ &&
         std::ranges::none_of(channels_, [](const auto& entry) { return entry.second.in_call; });
}

void Sampler::let_go() {
  for (auto& [device, channel] : channels_) drop_on(channel.worker, std::move(channel.reader));
  channels_.clear();
  if (listener_) drop_on(listener_->worker, std::move(listener_->source));
  listener_.reset();
  if (finder_) drop_on(finder_->worker, std::move(finder_->finder));
  finder_.reset();
}

}  // namespace berth
