#pragma once

#include <functional>

#include "client/lease_wait.hpp"
#include "job/outcome.hpp"
#include "keeper/keeper.hpp"
#include "os/signals.hpp"

namespace berth {

/// Python's executor and `berth serve` set this to their own pid, for a job that is of no use without them.
constexpr const char* kCallerVariable = "BERTH_CALLER";

/// The process that the user started, standing in for the command: it takes signals for it, stops when it
/// stops, and learns how it ended. The command itself runs under a keeper, which outlives this.
class Front {
 public:
  /// `say` takes lines for the job's stderr.
  Front(const Paths& paths, const JobSpec& spec, const AttemptFacts& facts,
        std::function<void(std::string_view)> say);
  Front(const Front&) = delete;
  Front& operator=(const Front&) = delete;
  ~Front() { dismiss_keeper(); }

  /// Forks a keeper that shares this link and does nothing until run(), in place of any earlier one.
  [[nodiscard]] Result<> prepare_keeper(BrokerLink& link, Token token);
  /// For a job that needs no lease, this takes the place of that and of the wait.
  [[nodiscard]] Result<Admission> prepare_without_lease();
  /// Hands the lease to the keeper, and returns when the command has ended. Leaves all signals blocked,
  /// and closes every descriptor but stderr and `kept`.
  [[nodiscard]] Result<Outcome> run(BrokerLink link, const Granted& granted, bool is_quiet, int kept = -1);

 private:
  void wake_keeper() const;
  void dismiss_keeper();
  [[nodiscard]] Result<> hand_over(BrokerLink& link, const Granted& granted);
  [[nodiscard]] std::vector<ProcessId> find_members(const LeaseRecord& lease) const;
  [[nodiscard]] bool should_forward(const ReceivedSignal& signal) const;
  void stop_like_the_command(int signal);
  /// True if the command has ended.
  bool on_note(const Note& note);
  [[nodiscard]] Result<Outcome> wait_without_keeper(Granted granted);

  const Paths& paths_;
  const JobSpec& spec_;
  const AttemptFacts& facts_;
  std::function<void(std::string_view)> say_;
  InheritedSignals inherited_;
  std::optional<Channel> keeper_;
  pid_t keeper_pid_ = 0;
  pid_t command_pid_ = 0;
  int stops_heard_ = 0;
  Fd signals_;
  Outcome outcome_{facts_.seen};
  std::optional<Duration> new_time_limit_;
};

}  // namespace berth
