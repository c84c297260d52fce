#pragma once

namespace berth {

// The headers of the oldest systems that berth is built for lack these numbers. They are the same on every
// architecture but Alpha and MIPS, and a kernel that lacks a call refuses it with ENOSYS.
constexpr long kPidfdSendSignal = 424;
constexpr long kPidfdOpen = 434;
constexpr long kCloseRange = 436;

}  // namespace berth
