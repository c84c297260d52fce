#pragma once

#include "protocol/event.hpp"
#include "protocol/lease_record.hpp"

namespace berth {

struct Core;

/// Logs the event, and has it taken to the clients that watch and to the configured commands.
void publish(Core& core, Event event);
/// For the kinds that come with every job: they are worth putting into words only if someone listens.
[[nodiscard]] bool has_listeners(const Core& core);
/// An event about a lease; `what` reads on from its name.
[[nodiscard]] Event lease_event(EventKind kind, const LeaseRecord& lease, std::string_view what);

}  // namespace berth
