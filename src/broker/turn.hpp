#pragma once

#include "broker/host.hpp"
#include "config/config.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct Core;

// The ways into the core, beside recover() and those for readings. A turn of the broker is any number of
// events, then decide(), then the exchange of entries with the board, and then conclude_turn().

/// An error is sent to the client as a refusal.
void on_message(Core& core, const Client& client, ClientMessage message);
void on_client_closed(Core& core, ClientId client);
void on_process_ended(Core& core, ProcessId process);
void set_config(Core& core, Config config);

/// Decides who starts, waits or makes way, and which devices are to be read.
void decide(Core& core);
/// Stores what has changed, and only then has the grants and the answers sent.
void conclude_turn(Core& core);
/// Someone holds, waits or watches.
[[nodiscard]] bool is_anyone_interested(const Core& core);
/// When the next turn is due, if no event comes first.
[[nodiscard]] Time next_deadline(const Core& core);

}  // namespace berth
