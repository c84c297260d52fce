#include "programs/probe/card.hpp"

#include <set>

#include "base/text.hpp"
#include "devices/host_memory.hpp"
#include "programs/probe/programs.hpp"

namespace berth {

Result<FoundDevice> Card::find() {
  const Discovery found = finder_.find(settings_);
  // Without an id, a pool must not stand in for a GPU whose driver failed.
  if (id_.empty() && found.gpu_problem) return fail(*found.gpu_problem);
  for (const FoundDevice& device : found.devices) {
    if (device.reader && (id_.empty() || device.info.id == id_)) return device;
    if (id_.empty()) break;
  }
  if (found.gpu_problem) return fail(*found.gpu_problem);
  // A card that cannot be opened has no id, so it may be the one.
  for (const FoundDevice& device : found.devices) {
    if (!device.reader) return fail(ErrorCode::no_device, "{}", device.problem);
  }
  return fail(ErrorCode::no_device, "there is no device {}; `berth status --json` lists their ids",
              quote(id_));
}

Result<CardUse> Card::read() {
  const auto device = find();
  if (!device) return fail(device.error());
  if (device->info.is_pool())
    return read_host_memory(settings_.roots).map([](HostMemory host) {
      return CardUse{host.physical, host.physical};
    });
  const auto snapshot = device->reader->read({.with_loads = true});
  if (!snapshot) return fail(snapshot.error());

  // Counting every process would take somebody's training run for a game.
  std::set<pid_t> clients;
  for (const ProcessUse& process : snapshot->processes) {
    if (process.graphics && !belongs_to_job(process.pid)) clients.insert(process.pid);
  }
  CardUse use{snapshot->usable, less(snapshot->usable, snapshot->used), !clients.empty()};
  if (!snapshot->loads || !snapshot->lists_processes) return use;
  double percent = 0;
  for (const ProcessLoad& load : *snapshot->loads) {
    if (clients.contains(load.pid) && !is_display_server(load.pid)) percent += load.percent;
  }
  use.load_percent = percent;
  return use;
}

}  // namespace berth
