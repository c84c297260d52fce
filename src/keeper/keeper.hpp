#pragma once

#include <array>
#include <csignal>

#include "client/broker_link.hpp"
#include "job/command.hpp"
#include "keeper/channel.hpp"
#include "os/spawn.hpp"

namespace berth {

/// The signal state that `berth run` was started with, and that the command gets in turn.
struct InheritedSignals {
  sigset_t blocked{};
  bool ignores_children = false;
};

// A keeper runs the command, and holds the lease until every process below it is gone. It is a fresh fork
// that carries the lease's mark and has all signals blocked.

/// The life of a keeper behind a `berth run`. It waits for the front's word before it starts.
[[noreturn]] void keep(const Paths& paths, BrokerLink link, Channel front, const Command& command,
                       Environment environment, const InheritedSignals& signals);

/// One job with no front. `job` has its lease's variables. Of what is open, only `kept` stays so. Returns the
/// connection to the broker, if there still is one.
[[nodiscard]] std::optional<BrokerLink> keep_unattended(const Paths& paths, BrokerLink link, Granted granted,
                                                        const Command& command, Spawn job, const Tell& tell,
                                                        std::array<int, 3> kept);

/// What `ps` calls this process.
void name_as_keeper();
/// What a job is told when it reaches its time limit.
[[nodiscard]] std::string time_limit_notice(const LeaseRecord& lease);

}  // namespace berth
