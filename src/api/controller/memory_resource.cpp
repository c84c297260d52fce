#include <algorithm>
#include <mutex>

#include "base/units.hpp"
#include "berth/memory_resource.hpp"

namespace berth {

struct GrantResource::State {
  Grant grant;
  std::pmr::memory_resource* upstream;
  PressureMonitor pressure;
  /// Guards `used` and the grant's size. The upstream and the monitor are called outside it.
  std::mutex mutex;
  Bytes used = 0;

  State(Grant held, std::pmr::memory_resource* source, PressureThresholds thresholds)
      : grant(std::move(held)), upstream(source), pressure(grant.bytes(), thresholds) {}

  std::pair<Bytes, Bytes> use_and_cap() {
    const std::lock_guard lock(mutex);
    return {used, grant.bytes()};
  }

  // Threads reach the monitor in any order, so each repeats until what it said is still true.
  void publish() {
    for (auto said = use_and_cap();;) {
      pressure.update(said.first, said.second);
      const auto now = use_and_cap();
      if (std::exchange(said, now) == now) return;
    }
  }

  void take(Bytes bytes) {
    std::unique_lock lock(mutex);
    if (bytes <= grant.bytes() - used) {
      used += bytes;
      return;
    }
    const Bytes wanted = used + std::min(bytes, kMaxBytes + 1);
    lock.unlock();
    pressure.update(wanted);
    publish();
    throw std::bad_alloc();
  }

  void give_back(Bytes bytes) {
    std::unique_lock lock(mutex);
    used = less(used, bytes);
    lock.unlock();
    publish();
  }
};

GrantResource::GrantResource(Grant grant, std::pmr::memory_resource* upstream, PressureThresholds thresholds)
    : state_(std::make_unique<State>(std::move(grant), upstream, thresholds)) {}

GrantResource::~GrantResource() = default;

const Grant& GrantResource::grant() const noexcept { return state_->grant; }

std::uint64_t GrantResource::used_bytes() const { return state_->use_and_cap().first; }

PressureMonitor& GrantResource::pressure() noexcept { return state_->pressure; }

Result<> GrantResource::freeze() {
  std::unique_lock lock(state_->mutex);
  auto frozen = state_->grant.freeze(state_->used);
  lock.unlock();
  state_->publish();
  return frozen;
}

void* GrantResource::do_allocate(std::size_t bytes, std::size_t alignment) {
  state_->take(bytes);
  void* pointer = nullptr;
  try {
    pointer = state_->upstream->allocate(bytes, alignment);
  } catch (...) {
    state_->give_back(bytes);
    throw;
  }
  state_->publish();
  return pointer;
}

void GrantResource::do_deallocate(void* pointer, std::size_t bytes, std::size_t alignment) {
  state_->upstream->deallocate(pointer, bytes, alignment);
  state_->give_back(bytes);
}

}  // namespace berth
