#include "broker/record/usage_adder.hpp"

#include <cmath>

#include "base/text.hpp"
#include "broker/leases/ended_lease.hpp"

namespace berth {
namespace {

// Only the largest kMaxRows are answered, but which those are is known only at the end.
constexpr size_t kMaxRowsWhileAdding = 5 * UsageAdder::kMaxRows;

void add_job(UsageRow& row, const UsageAdder::Lease& lease) {
  ++row.jobs;
  if (lease.outcome == LeaseOutcome::failed || lease.outcome == LeaseOutcome::time_limit) ++row.failed;
  row.wait_s += static_cast<double>(lease.started_ms - lease.arrived_ms) / 1000;
}

void add_memory(UsageRow& row, const UsageAdder::Lease& lease, std::int64_t held_ms,
                size_t shared_among = 1) {
  const double seconds =
      static_cast<double>(std::max<std::int64_t>(held_ms, 0)) / 1000 / static_cast<double>(shared_among);
  const double reserved = static_cast<double>(lease.mean_reserved) * seconds;
  row.reserved_byte_seconds += reserved;
  row.used_byte_seconds += static_cast<double>(lease.mean_used.value_or(0)) * seconds;
  if (!lease.mean_used) row.unmeasured_byte_seconds += reserved;
}

void add_row(UsageRow& sum, const UsageRow& row) {
  sum.jobs += row.jobs;
  sum.failed += row.failed;
  sum.reserved_byte_seconds += row.reserved_byte_seconds;
  sum.used_byte_seconds += row.used_byte_seconds;
  sum.unmeasured_byte_seconds += row.unmeasured_byte_seconds;
  sum.wait_s += row.wait_s;
}

// The members of an array, like `train.py[7]`, go by the array's name.
std::string_view without_index(std::string_view name) {
  const size_t bracket = name.ends_with(']') ? name.rfind('[') : std::string_view::npos;
  if (bracket == std::string_view::npos || bracket == 0) return name;
  return to_integer<std::int64_t>(name.substr(bracket + 1, name.size() - bracket - 2))
             ? name.substr(0, bracket)
             : name;
}

}  // namespace

UsageAdder::Lease UsageAdder::Lease::of(const EndedLease& lease, UsageKey by) {
  const auto mean_of = [seconds = seconds_held(lease)](double byte_seconds) {
    return seconds > 0 ? static_cast<Bytes>(std::llround(std::clamp(byte_seconds / seconds, 0.0, 1e18))) : 0;
  };
  return {lease.ended_ms,
          lease.started_ms,
          lease.arrived_ms,
          lease.outcome,
          mean_of(lease.reserved_byte_seconds),
          lease.used_byte_seconds ? std::optional(mean_of(*lease.used_byte_seconds)) : std::nullopt,
          lease.uid,
          by == UsageKey::device  ? join(lease.devices, ",")
          : by == UsageKey::group ? lease.group.value_or("")
                                  : lease.name};
}

UsageRow& UsageAdder::row_for(std::string_view key) {
  if (const auto found = by_text_.find(key_ = key); found != by_text_.end()) return found->second;
  return by_text_[by_text_.size() < kMaxRowsWhileAdding ? key_ : std::string(kOthers)];
}

void UsageAdder::add(const Lease& lease) {
  const std::int64_t from_ms = std::max(lease.started_ms, question_.since_ms);
  const auto add_to = [&](UsageRow& row, size_t shared_among = 1) {
    add_job(row, lease);
    add_memory(row, lease, lease.ended_ms - from_ms, shared_among);
  };
  if (question_.by == UsageKey::user) return add_to(by_number_[lease.uid]);
  if (question_.by == UsageKey::name) return add_to(row_for(without_index(lease.text)));
  if (question_.by == UsageKey::group) return add_to(row_for(lease.text.empty() ? kNoGroup : lease.text));
  if (question_.by == UsageKey::device) {
    const std::vector<std::string_view> devices = split(lease.text, ',');
    for (const std::string_view device : devices) add_to(row_for(device), devices.size());
    return;
  }
  const std::vector<std::int64_t>& starts = question_.day_starts_ms;
  auto next_day = std::ranges::upper_bound(starts, lease.ended_ms);
  if (next_day != starts.begin()) add_job(by_number_[*std::prev(next_day)], lease);
  for (std::int64_t until_ms = lease.ended_ms; next_day != starts.begin() && until_ms > from_ms;) {
    const std::int64_t start = *--next_day;
    add_memory(by_number_[start], lease, std::exchange(until_ms, start) - std::max(start, from_ms));
  }
}

std::vector<UsageRow> UsageAdder::rows() && {
  UsageRow others{std::string(kOthers)};
  if (const auto found = by_text_.extract(others.key)) add_row(others, found.mapped());
  std::vector<UsageRow> rows;
  for (auto& [number, row] : by_number_) {
    row.key = std::to_string(number);
    if (question_.by == UsageKey::user) row.uid = static_cast<Uid>(number);
    rows.push_back(std::move(row));
  }
  for (auto& [key, row] : by_text_) {
    row.key = key;
    rows.push_back(std::move(row));
  }
  std::ranges::sort(rows, {}, [&](const UsageRow& row) {
    const double rank =
        question_.by == UsageKey::day ? static_cast<double>(row.key.size()) : -row.reserved_byte_seconds;
    return std::pair(rank, std::string_view(row.key));
  });
  for (; rows.size() > kMaxRows; rows.pop_back()) add_row(others, rows.back());
  if (others.jobs > 0) rows.push_back(std::move(others));
  return rows;
}

}  // namespace berth
