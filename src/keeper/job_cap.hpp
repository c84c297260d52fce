#pragma once

#include <deque>

#include "client/tether.hpp"
#include "keeper/cap_folder.hpp"
#include "keeper/channel.hpp"

namespace berth {

/// A keeper's side of its job's cap. The cap holds without it: this only has the lease grown, and tells the
/// broker and the user what the cap has seen.
class JobCap {
 public:
  /// `folder` is an error if the job had to start uncapped.
  JobCap(Result<CapFolder> folder, const LeaseRecord& lease, Tether& tether, const Tell& tell);

  /// These two must stay open. The first is readable when a process of the job calls.
  [[nodiscard]] int descriptor() const { return folder_ ? folder_->listener() : -1; }
  [[nodiscard]] int lock() const { return folder_ ? folder_->lock() : -1; }
  [[nodiscard]] Time next_deadline() const;

  void take_calls();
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
  [[nodiscard]] Bytes ceiling() const { return lease_.extras.max_bytes; }
  /// Lowers the cap and then the lease, unless that is not safe just now.
  void shrink_to(Bytes bytes);
  /// Has the lease grown to that size, if it is smaller, the memory is free, and no other request is open.
  void ask_for(Bytes bytes) {
    if (callers_.empty()) callers_.push_back({Fd(), bytes});
  }
  /// Call it once the job's last process is gone.
  void remove() const;

 private:
  /// A process that waits to hear whether the lease has grown. Closing its connection is the answer.
  struct Caller {
    Fd connection;
    Bytes wanted = 0;
  };

  void note_miss(const std::string& why);
  void check_process(ProcessId process);
  void on_growth(const LeaseRecord& lease);

  std::optional<CapFolder> folder_;
  LeaseRecord lease_;
  Bytes first_size_;
  Tether& tether_;
  const Tell& tell_;
  CapState state_ = CapState::on;
  bool told_of_stray_ = false;
  std::optional<CapReport> reported_;
  Time next_report_ = kLongAgo;
  /// It is put off, so that a short job does not pay for it.
  Time tidy_up_at_ = lease_.started + std::chrono::seconds(1);

  std::deque<Caller> callers_;
  /// Of the request that has been made for the first caller, or zero.
  Token asked_ = 0;
  Time answer_due_ = kNever;
  /// A request to grow went unanswered. Its grant may still come, and would undo a shrinking.
  bool has_unanswered_request_ = false;
};

}  // namespace berth
