#pragma once

#include "broker/leases/holding.hpp"

namespace berth {

struct Core;

// The lease of a server that has unloaded shrinks to what the server uses. It is given back when the server
// loads again and the memory is free.

/// Its on-demand command has succeeded, and its cap now asks before each allocation.
void note_unloaded(Core& core, Holding& holding);
/// The job wants more memory. Returns true if it is a server that has been given its full lease back for
/// that.
bool note_loading(Core& core, Holding& holding);
/// The lease has been made larger.
void note_grown(Core& core, LeaseId id);
void follow_unloaded_servers(Core& core);

/// For a server that is loading again: whether its lease could have that size, if all made way that can.
[[nodiscard]] bool could_make_way_for(const Core& core, const Holding& server, Bytes bytes);
/// Refuses the servers that wait to load again and for which nobody is left to make way.
void refuse_hopeless_reloads(Core& core);

}  // namespace berth
