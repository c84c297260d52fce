#pragma once

#include <memory>
#include <string>

#include "cap/ledger_layout.hpp"
#include "job/job_environment.hpp"
#include "job/outcome.hpp"
#include "keeper/cap_libraries.hpp"
#include "os/file.hpp"
#include "protocol/lease_record.hpp"

namespace berth {

enum class CapMode : std::uint8_t {
  guard,
  strict,
  /// Strict, for a job that takes a fraction of the real GPU, and so has to see the real total.
  strict_with_real_total,
};

/// The folder that puts a cap in front of one job's driver. It holds a link to the cap's libraries, the
/// ledger, and the socket on which the job's processes call their keeper.
class CapFolder {
 public:
  /// `environment` is what the job would have without berth. The error says why the job cannot be capped.
  [[nodiscard]] static Result<CapFolder> make(const LeaseRecord& lease, const Environment& environment,
                                              const CapLibraries& libraries, CapMode mode);

  [[nodiscard]] JobsCap describe() const;
  [[nodiscard]] cap::LedgerHeader& ledger() const { return *ledger_; }
  [[nodiscard]] int listener() const { return listener_.get(); }
  /// These two must stay open. They are locks on this folder and on that of the libraries, which show that
  /// its keeper lives and keep systemd-tmpfiles from clearing the folders of a long job.
  [[nodiscard]] int lock() const { return lock_.get(); }
  [[nodiscard]] int libraries_lock() const { return libraries_lock_.get(); }
  /// What the job's living processes have claimed of the device.
  [[nodiscard]] Bytes claimed(const cap::Book& book) const;

  /// Only once the job's last process is gone, since one that starts afterwards would be uncapped.
  void remove() const;

 private:
  [[nodiscard]] Result<> add_ledger(const LeaseRecord& lease, const Environment& environment, CapMode mode);

  std::string path_;
  Fd lock_;
  Fd libraries_lock_;
  Fd listener_;
  std::shared_ptr<cap::LedgerHeader> ledger_;
};

[[nodiscard]] std::string cap_folder_of(Token token,
                                        const std::string& runtime_folder = user_runtime_folder());
/// Null unless the folder has a ledger that this version of berth made.
[[nodiscard]] std::shared_ptr<cap::LedgerHeader> open_ledger(const std::string& cap_folder);
/// Removes a folder of a job's with all that is in it. It follows no link.
void remove_job_folder(const std::string& path);

/// The highest total that the cap has counted on any one device.
[[nodiscard]] Bytes counted_peak(cap::LedgerHeader& ledger);
/// Adds the refusals in the ledger that are recent enough to explain a failure at `ended`.
void read_refusals(cap::LedgerHeader& ledger, Time ended, Shortfall& shortfall);
/// For a job whose keeper was killed: adds what its cap counted, if it had one.
void read_abandoned_cap(Token token, Time ended, Outcome& outcome);
/// Removes the folders of this user's jobs that have ended without a keeper.
void remove_abandoned_caps();

}  // namespace berth
