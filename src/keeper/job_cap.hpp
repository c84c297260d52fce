#pragma once

#include <optional>

#include "client/tether.hpp"
#include "keeper/cap_folder.hpp"
#include "keeper/channel.hpp"
#include "keeper/job_growth.hpp"

namespace berth {

/// A keeper's side of its job's cap or guard. It tells the broker and the user what the cap has seen.
class JobCap {
 public:
  /// `folder` is an error if a job that asked for a strict cap had to start without.
  JobCap(Result<CapFolder> folder, const LeaseRecord& lease, Tether& tether, const Tell& tell);
  JobCap(const JobCap&) = delete;
  JobCap& operator=(const JobCap&) = delete;

  /// These must stay open. They are -1 for a job that runs uncapped.
  struct Descriptors {
    /// It is readable when a process of the job calls.
    int listener = -1;
    int lock = -1;
    int libraries_lock = -1;
  };
  [[nodiscard]] Descriptors descriptors() const;
  [[nodiscard]] Time next_deadline() const;

  void take_call() { growth_->take_call(); }
  void on_message(const BrokerMessage& message);
  void advance(Time now);
  /// Brings the broker up to date at once.
  void report();

  /// Adds the cap's refusals, and the size that the lease has come to have.
  void add_to(Shortfall& shortfall) const;
  /// Empty if the job has used no GPU through the cap.
  [[nodiscard]] std::optional<Bytes> peak() const;
  /// What the contexts of the job's processes take of that.
  [[nodiscard]] Bytes context_bytes() const;
  [[nodiscard]] Bytes ceiling() const { return first_lease_.extras.max_bytes; }

  // JobGrowth describes these three.
  [[nodiscard]] bool note_unloaded() { return !growth_ || growth_->note_unloaded(); }
  void shrink_to(Bytes bytes) {
    if (state_ == CapState::on) growth_->shrink_lease_to(bytes);
  }
  void ask_for(Bytes bytes) {
    if (growth_) growth_->ask_for(bytes);
  }

  /// Call it once the job's last process is gone.
  void remove() const;

 private:
  void note_miss(const std::string& why);
  void check_process(ProcessId process);

  std::optional<CapFolder> folder_;
  std::optional<JobGrowth> growth_;
  const LeaseRecord& first_lease_;
  Tether& tether_;
  const Tell& tell_;
  CapState state_ = first_lease_.extras.needs_guard ? CapState::guard : CapState::on;
  bool told_of_stray_ = false;
  std::optional<CapReport> reported_;
  Time next_report_ = kLongAgo;
  /// It is put off, so that a short job does not pay for it.
  Time tidy_up_at_ = first_lease_.started + std::chrono::seconds(1);
};

}  // namespace berth
