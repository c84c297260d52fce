#pragma once

#include "job/attempt.hpp"
#include "job/grid.hpp"
#include "job/job_spec.hpp"
#include "slurm/offers.hpp"

namespace berth::slurm {

/// How long a job waits on its node for memory that Slurm counts as free, before it is requeued.
constexpr Duration kDefaultNodeWait = std::chrono::minutes(2);

struct MemberCommand {
  std::uint32_t index = 0;
  std::vector<std::string> arguments;
};

/// One `berth submit --slurm`, with all that a node needs to run any of its members. It never changes.
struct Submission : JobSpec {
  /// For a sweep from a file. A member that is not listed here runs the spec's own command.
  std::vector<MemberCommand> commands;
  Grid grid;
  /// Else it has one member, with index 0.
  bool is_array = false;
  /// Zero is no limit.
  std::uint32_t most_at_once = 0;
  Duration node_wait = kDefaultNodeWait;
  std::string partition;
  std::vector<std::string> sbatch_options;
  Gres gres;

  [[nodiscard]] const std::vector<std::string>& arguments_of(std::uint32_t index) const;
};

struct Member {
  std::uint32_t index = 0;
  /// Its number in the user's queue.
  std::uint64_t job = 0;
  /// Goes up each time that its owner asks for it to be run again.
  std::uint32_t round = 0;

  bool operator==(const Member&) const = default;
};

/// On members of another submission.
struct Dependency {
  std::string folder;
  std::vector<Member> members;
  bool needs_success = true;
};

/// One call of `sbatch`. A submission has more than one if the controller lost one, or members are run again.
struct Batch {
  /// From 1.
  std::uint32_t number = 0;
  /// By index.
  std::vector<Member> members;
  std::vector<Dependency> after;
  std::int64_t sent_ms = 0;

  [[nodiscard]] const Member* find(std::uint32_t index) const;
};

/// What the nodes have done with one member.
struct Record : Progress {
  /// Stored by number, so only ever added to.
  enum class Stage : std::uint8_t {
    /// On a node, for its memory.
    waiting,
    running,
    /// Given back to Slurm, to be started again at `due_ms`.
    requeued,
    /// Slurm ended it while it ran, and only Slurm knows why.
    interrupted,
    succeeded,
    failed,
    cancelled,
    lost,
  };

  /// It says nothing of any other batch.
  std::uint32_t batch = 0;
  Stage stage = Stage::waiting;
  std::string node;
  /// How often it found no memory on its node.
  std::uint32_t requeues = 0;
  /// How often in a row it came to a node with too few shards.
  std::uint32_t shortfalls = 0;
  /// Slurm has been told not to start it on that node again.
  bool avoids_its_node = false;
  /// What it last asked for on a node, and with `--vram auto` why.
  ChosenSize asked;
  /// Since 1970.
  std::int64_t due_ms = 0;
  /// Its --output file is its own by now, also if it has only written there why it waits.
  bool has_opened_output = false;

  [[nodiscard]] bool has_begun() const { return stage == Stage::running || stage == Stage::interrupted; }
  [[nodiscard]] bool is_final() const {
    return stage == Stage::succeeded || stage == Stage::failed || stage == Stage::cancelled ||
           stage == Stage::lost;
  }
};

}  // namespace berth::slurm
