#pragma once

#include "slurm/submission.hpp"

namespace berth::slurm {

/// In place of a Slurm job's id: the batch was given up, and must not run if it turns up after all.
constexpr std::string_view kVoidBatch = "void";

/// One submission's files, on the file system that the login node shares with the others. Only its owner can
/// enter it. Each file appears whole or not at all, is synced, and needs no lock, so that NFS will do.
class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {}
  /// A new one, with a name that no other has.
  [[nodiscard]] static Result<Folder> create(const Submission& submission);
  void remove() const;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string script() const { return path_ + "/job.sh"; }
  [[nodiscard]] std::string log(std::uint32_t index) const { return formatted("{}/{}.log", path_, index); }
  /// The comment by which the batch's job is known in Slurm. Job ids will not do: a controller that crashes
  /// gives its last ones out again.
  [[nodiscard]] std::string tag(std::uint32_t batch) const;
  /// Makes NFS look again at what other hosts have written.
  void refresh() const;

  [[nodiscard]] Result<Submission> submission() const;

  /// Oldest first.
  [[nodiscard]] Result<std::vector<Batch>> batches() const;
  /// Fails if there is one with its number.
  [[nodiscard]] Result<> add(const Batch& batch) const;
  /// The id of the batch's job, or kVoidBatch; empty until that has been settled.
  [[nodiscard]] std::optional<std::string> slurm_job(std::uint32_t batch) const;
  /// The first to settle it decides: whoever submitted it, found it, gave it up, or started it on a node.
  /// Returns what was decided.
  [[nodiscard]] Result<std::string> settle(std::uint32_t batch, std::string_view job) const;

  /// Empty if no node has had it.
  [[nodiscard]] Result<std::optional<Record>> record(std::uint32_t index) const;
  [[nodiscard]] Result<> write(std::uint32_t index, const Record& record) const;

  /// Facts with no more content than that they hold, and since when.
  [[nodiscard]] Result<> mark(const std::string& fact) const;
  [[nodiscard]] std::optional<std::int64_t> marked_ms(const std::string& fact) const;
  [[nodiscard]] static std::string cancellation(const Member& member) {
    return formatted("{}.cancelled-{}", member.index, member.round);
  }

 private:
  enum class IfThere : std::uint8_t { replace, keep };
  /// False if it was kept.
  [[nodiscard]] Result<bool> put(const std::string& name, std::string_view text, IfThere if_there) const;
  template <typename T>
  [[nodiscard]] Result<std::optional<T>> get(const std::string& name) const;

  std::string path_;
};

/// The latest batch that holds the member; null if none does.
[[nodiscard]] const Batch* batch_of(const std::vector<Batch>& batches, const Member& member);

}  // namespace berth::slurm
