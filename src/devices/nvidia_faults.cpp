#include "devices/nvidia_faults.hpp"

#include <algorithm>

namespace berth {

std::shared_ptr<NvidiaFaults> NvidiaFaults::open(std::shared_ptr<Nvml> nvml) {
  const auto events = nvml->create_event_set();
  return events ? std::make_shared<NvidiaFaults>(std::move(nvml), *events) : nullptr;
}

NvidiaFaults::~NvidiaFaults() { nvml_->free_event_set(events_); }

void NvidiaFaults::watch(Nvml::Handle card, std::vector<Part> parts) {
  std::unique_lock lock(mutex_);
  // First, since an event can come as soon as the card is registered.
  cards_[card] = std::move(parts);
  lock.unlock();
  if (!nvml_->register_events(card, Nvml::kXidEvent | Nvml::kDoubleBitEccEvent, events_)) return;
  lock.lock();
  has_registered_ = true;
  registered_.notify_all();
}

std::vector<std::string> NvidiaFaults::devices_hit_by(const Nvml::Event& event) {
  const std::lock_guard lock(mutex_);
  const auto card = cards_.find(event.device);
  if (card == cards_.end()) return {};
  const auto named = std::ranges::find(card->second, event.gpu_instance, &Part::gpu_instance);
  if (named != card->second.end()) return {named->id};
  std::vector<std::string> ids;
  for (const Part& part : card->second) ids.push_back(part.id);
  return ids;
}

Result<std::optional<Fault>> NvidiaFaults::wait(Duration timeout) {
  timeout = std::clamp<Duration>(timeout, Duration::zero(), std::chrono::hours(24));
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  // What a driver makes of an empty set is not documented, and an error would put every card in doubt.
  if (std::unique_lock lock(mutex_); !registered_.wait_until(lock, deadline, [&] { return has_registered_; }))
    return std::nullopt;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
  const auto event =
      nvml_->wait_for_event(events_, static_cast<std::uint32_t>(std::max<std::int64_t>(left.count(), 0)));
  if (!event && event.error() == Nvml::kTimeout) return std::nullopt;
  if (!event) return fail(ErrorCode::no_device, "{}", Nvml::describe(event.error()));
  if (event->type == Nvml::kXidEvent) return Fault{Fault::Kind::xid, event->data, devices_hit_by(*event)};
  if (event->type == Nvml::kDoubleBitEccEvent)
    return Fault{Fault::Kind::double_bit_ecc, 0, devices_hit_by(*event)};
  return Fault{Fault::Kind::other, 0, devices_hit_by(*event),
               formatted("the driver reports an event of type {}", event->type)};
}

}  // namespace berth
