#pragma once

#include <array>
#include <csignal>

#include "client/broker_link.hpp"
#include "job/command.hpp"
#include "job/launch_plan.hpp"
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

/// The life of a keeper behind a `berth run`. It starts nothing until the front sends it the grant.
[[noreturn]] void keep(const Paths& paths, BrokerLink link, Channel front, const JobSpec& spec,
                       const AttemptFacts& facts, const InheritedSignals& signals);

/// Keeps one job that has no front, and whose output goes to `log`. Of the other descriptors, only `kept`
/// stay open. `record_start` is called in the command's own process just before it runs, which it does only
/// if that returns true. Returns the connection to the broker, if there still is one.
[[nodiscard]] std::optional<BrokerLink> keep_unattended(const Paths& paths, BrokerLink link, Granted granted,
                                                        const JobSpec& spec, const AttemptFacts& facts,
                                                        int log, const Tell& tell,
                                                        std::function<bool()> record_start,
                                                        std::array<int, 2> kept);

/// Sets what `ps` calls this process.
void name_as_keeper();

}  // namespace berth
