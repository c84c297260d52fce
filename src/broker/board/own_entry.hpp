#pragma once

#include <functional>

#include "broker/board/board.hpp"

namespace berth {

// To take memory, a broker publishes that it has done so, reads the others' entries again, and backs out if
// the sum does not fit. Of two that do this at the same moment at least one sees the other, so no lock is
// needed, and a stopped broker holds none.

[[nodiscard]] SharedDevices shared_devices(const Core& core);
/// Puts this broker's entry into the outbox, if it has changed or is due again.
void prepare_entry(Core& core);
/// Once this turn's entry is published, `confirm` is told whether the others have left room for what the
/// lease has just been given. If they have not, it must undo that.
/// `takings_then` is what Board::takings was when the scheduler decided.
void confirm_after_exchange(Core& core, LeaseId id, std::uint64_t takings_then,
                            std::function<void(bool has_room)> confirm);
/// The shell has published the entry, and passed on what the others have published since.
void on_exchange_done(Core& core);

}  // namespace berth
