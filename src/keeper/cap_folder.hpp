#pragma once

#include <memory>

#include "cap/ledger_layout.hpp"
#include "job/outcome.hpp"
#include "os/environment.hpp"
#include "os/file.hpp"
#include "protocol/lease_record.hpp"

namespace berth {

/// The folder that puts a cap in front of one job's driver. It holds links to the cap's libraries and to the
/// real ones, the ledger, and the socket on which the job's processes call their keeper.
class CapFolder {
 public:
  /// `environment` is what the job would have without berth. The error says why the job cannot be capped.
  [[nodiscard]] static Result<CapFolder> make(const LeaseRecord& lease, const Environment& environment);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] cap::LedgerHeader& ledger() const { return *ledger_; }
  [[nodiscard]] int listener() const { return listener_.get(); }
  /// The lock on the folder, which shows that its keeper lives.
  [[nodiscard]] int lock() const { return lock_.get(); }

  /// Only once the job's last process is gone, since one that starts afterwards would be uncapped.
  void remove() const;

 private:
  [[nodiscard]] Result<> add_links(const Environment& environment) const;
  [[nodiscard]] Result<> add_ledger(const LeaseRecord& lease, const Environment& environment);

  std::string path_;
  Fd lock_;
  Fd listener_;
  std::shared_ptr<cap::LedgerHeader> ledger_;
};

/// The highest total that the cap has counted on any one device.
[[nodiscard]] Bytes counted_peak(cap::LedgerHeader& ledger);
/// Adds the refusals in the ledger.
void read_refusals(cap::LedgerHeader& ledger, Shortfall& shortfall);

/// For a job whose keeper was killed: adds what its cap counted, if it had one.
void read_abandoned_cap(Token token, Outcome& outcome);
/// Removes the folders of this user's jobs that have ended without a keeper.
void remove_abandoned_caps();

}  // namespace berth
