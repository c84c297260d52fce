#include "cap/cuda/contexts.hpp"

#include <mutex>

namespace berth::cap {

void Contexts::add(Handle context, Device device, Bytes estimate, bool is_primary) {
  Overhead& overhead = overheads_[device];
  if (is_primary) overhead.primary = context;
  ++overhead.contexts;
  overhead.charged += estimate;
  overhead.least = 0;
  overhead.due_ms = 0;
  const std::lock_guard lock(list_mutex_);
  list_[context] = device;
}

void Contexts::remove(Handle context) {
  const Device device = device_of(context);
  if (device < 0) return;
  Overhead& overhead = overheads_[device];
  if (overhead.primary == context) overhead.primary = 0;
  devices_.account(device)->correct(overhead.charged,
                                    overhead.charged - overhead.charged / overhead.contexts);
  --overhead.contexts;
  overhead.least = 0;
  overhead.due_ms = 0;
  const std::lock_guard lock(list_mutex_);
  list_.erase(context);
}

Device Contexts::device_of(Handle context) {
  const std::lock_guard lock(list_mutex_);
  const auto found = list_.find(context);
  return found == list_.end() ? -1 : found->second;
}

void Contexts::postpone(Device device) { overheads_[device].due_ms = coarse_now_ms() + 1000; }

void Contexts::note_measurement(Device device, Bytes used) {
  Overhead& overhead = overheads_[device];
  Account& account = *devices_.account(device);
  const Bytes allocated = less(account.held(), overhead.charged);
  if (used <= allocated) return;
  const Bytes measured = used - allocated;
  if (overhead.least == 0 && overhead.contexts == 1 && allocated == 0) account.learn_context_bytes(measured);
  if (overhead.least == 0) overhead.least = allocated == 0 ? measured : overhead.charged;
  account.correct(overhead.charged, std::max(measured, overhead.least));
}

}  // namespace berth::cap
