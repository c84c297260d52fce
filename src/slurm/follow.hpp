#pragma once

#include "slurm/submission.hpp"

namespace berth::slurm {

// One look at Slurm on behalf of a queue, which keeps what is wanted and is told what is so. It is safe to
// repeat, and to kill at any point.

struct Followed {
  enum class Order : std::uint8_t { none, cancel, hold, resume };

  Member member;
  Order order = Order::none;
  /// As it was last seen.
  bool is_held = false;
};

/// The unfinished members of one submission. Those that Slurm does not have are handed to it.
struct Brief {
  std::string folder;
  /// By index.
  std::vector<Followed> members;
  /// Only on those that were unfinished when last seen.
  std::vector<Dependency> after;
  /// It needs a job outside Slurm, which has not ended, so Slurm is not to have it yet.
  bool awaits_other_jobs = false;
};

struct MemberNews {
  Member member;
  /// The node's record, put right by what Slurm says. Before it has run, it is `requeued`.
  Record record;
  bool is_held = false;
  /// Like `41_7`; empty until Slurm is known to have it.
  std::string slurm_job;
  /// The order that has been carried out, or can no longer be.
  Followed::Order done = Followed::Order::none;
};

struct News {
  std::vector<MemberNews> members;
  /// What kept Slurm from being asked, or from doing as it was told.
  std::string problem;
  /// The problem is the controller's, so orders have been kept for later.
  bool is_unanswered = false;
};

/// The briefs must be in the order of their submission.
[[nodiscard]] News follow(const std::vector<Brief>& briefs);

struct Briefs {
  std::vector<Brief> briefs;
  /// Of the runner.
  std::string version;
};

}  // namespace berth::slurm
