#pragma once

#include <unordered_map>

#include "protocol/messages.hpp"

namespace berth {

/// Adds leases up by user, name, device, day or group. Memory counts only for the time that was asked about,
/// and a job counts on the day on which it ended.
class UsageAdder {
 public:
  /// The rest are added up in one row, kOthers.
  static constexpr size_t kMaxRows = 10'000;
  static constexpr std::string_view kOthers = "(others)";
  static constexpr std::string_view kNoGroup = "(none)";
  static constexpr size_t kMaxDays = 400;

  /// What the sums need of one lease.
  struct Lease {
    std::int64_t ended_ms = 0;
    std::int64_t started_ms = 0;
    std::int64_t arrived_ms = 0;
    LeaseOutcome outcome = LeaseOutcome::unknown;
    /// These two are its averages over its life, summed over its devices.
    Bytes mean_reserved = 0;
    std::optional<Bytes> mean_used;
    Uid uid = 0;
    /// Its name, its group, or its devices with commas between them, where the rows are by those.
    std::string text;

    [[nodiscard]] static Lease of(const EndedLease& lease, UsageKey by);
  };

  explicit UsageAdder(GetUsageSums question) : question_(std::move(question)) {}

  [[nodiscard]] const GetUsageSums& question() const { return question_; }
  void add(const Lease& lease);
  [[nodiscard]] std::vector<UsageRow> rows() &&;

 private:
  [[nodiscard]] UsageRow& row_for(std::string_view key);

  GetUsageSums question_;
  /// By uid, or by the start of a day.
  std::unordered_map<std::int64_t, UsageRow> by_number_;
  std::unordered_map<std::string, UsageRow> by_text_;
  /// It is kept only to spare an allocation for each lease.
  std::string key_;
};

}  // namespace berth
