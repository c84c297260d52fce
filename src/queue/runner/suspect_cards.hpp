#pragma once

#include <map>

#include "queue/job.hpp"

namespace berth {

/// Finds cards that the driver calls healthy but on which jobs fail at once, as they do when CUDA is broken
/// after a suspend. Such a card is always free, so it would use up a whole sweep. This class decides only; it
/// reads and writes nothing.
class SuspectCards {
 public:
  enum class End : std::uint8_t {
    succeeded,
    /// The command ended itself with an error.
    failed,
    /// The end says nothing of the card: the job was cancelled, say, or ran out of memory.
    other,
  };

  /// `program` says what the job runs and in which folder, whatever its options.
  void note_start(const Job& job, std::string program, const std::vector<GrantedDevice>& devices, Time now);
  /// A second call for the same start does nothing.
  void note_end(JobId job, End end, Time now);
  /// Call it now and then. It starts the trials that are due, and clears a card on which a job has lasted.
  void advance(Time now);
  /// The user may have mended the cards, so each gets its next trial now.
  void try_again();
  /// New jobs may fare better than those that failed, so the next trial waits only for its time.
  void note_submission();

  /// The ids of the cards to keep new jobs off.
  [[nodiscard]] std::vector<std::string> avoided() const;
  /// Whether the last job to end on one of these cards failed quickly.
  [[nodiscard]] bool has_doubts_about(const std::vector<GrantedDevice>& devices) const;
  /// What is avoided and why, for the user; else empty.
  [[nodiscard]] std::string describe() const;

 private:
  /// Jobs that were submitted together, under one name or with one program, are fellows: they should fare
  /// alike on every card.
  struct Kin {
    std::string name;
    std::string program;
    std::int64_t queued_ms = 0;

    [[nodiscard]] bool includes(const Kin& other) const;
  };
  struct Run {
    Kin kin;
    std::vector<std::string> cards;
    Time started;
  };
  struct Suspension {
    /// The card on which the fellows ran.
    std::string witness;
    size_t trials = 0;
    Time since;
    std::uint32_t ends_elsewhere = 0;
    /// The next job that starts on the card is its trial.
    bool is_open_for_trial = false;
    std::optional<JobId> on_trial;
    bool waits_only_for_time = false;
  };
  struct Card {
    std::uint32_t index = 0;
    std::uint32_t failures_in_a_row = 0;
    Time last_failure = kLongAgo;
    std::optional<Kin> last_success;
    std::optional<Suspension> suspension;
  };

  void note_quick_failure(const Run& run, Time now);
  [[nodiscard]] std::optional<std::string> find_witness(const Run& failed) const;
  [[nodiscard]] bool is_trial_due(const Suspension& suspension, Time now) const;

  std::map<JobId, Run> runs_;
  /// By id.
  std::map<std::string, Card> cards_;
  Time last_end_ = kLongAgo;
};

}  // namespace berth
