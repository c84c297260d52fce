#include "broker/events.hpp"

#include "broker/core.hpp"

namespace berth {

Event lease_event(EventKind kind, const LeaseRecord& lease, std::string_view what) {
  Event event{kind, formatted("{} ({}) {}", lease.name, format_lease_id(lease.id), what)};
  event.device = lease.devices.at(0).id;
  event.lease = lease.id;
  event.name = lease.name;
  event.uid = lease.terms.uid;
  return event;
}

bool has_listeners(const Core& core) { return !core.watchers.empty() || !core.config.event_commands.empty(); }

void publish(Core& core, Event event) {
  event.time_ms = core.wall_clock_ms(core.now);
  if (event.kind != EventKind::granted && event.kind != EventKind::released) core.out.log(event.message);
  for (const ClientId watcher : core.watchers) core.out.send(watcher, EventReport{event});
  if (!core.config.event_commands.empty()) core.out.events.push_back(std::move(event));
}

}  // namespace berth
