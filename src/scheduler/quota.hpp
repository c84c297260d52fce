#pragma once

#include <map>

#include "scheduler/request.hpp"

namespace berth {

constexpr std::uint64_t kUnlimited = UINT64_MAX;

/// The most that one user may hold at once.
struct Quota {
  /// Reserved, on all devices together.
  Bytes vram = kUnlimited;
  Bytes ram = kUnlimited;
  /// Devices on which the user has any lease.
  std::uint64_t gpus = kUnlimited;
  std::uint64_t jobs = kUnlimited;

  bool operator==(const Quota&) const = default;
};

struct UserQuota {
  Uid uid = 0;
  Quota quota;

  bool operator==(const UserQuota&) const = default;
};

struct Quotas {
  Quota everyone;
  std::vector<UserQuota> by_user;

  [[nodiscard]] const Quota& of(Uid uid) const;
  bool operator==(const Quotas&) const = default;
};

/// What is left of a user's quota.
struct Allowance {
  Quota left;
  /// One more lease on these takes nothing from `left.gpus`.
  DeviceSet held;
};

/// What each user holds, against the quotas. With no quota it keeps nothing, and costs nothing.
class QuotaBook {
 public:
  QuotaBook() = default;
  explicit QuotaBook(Quotas quotas) : quotas_(std::move(quotas)), is_active_(quotas_ != Quotas()) {}

  void add(const PlacedLease& lease);
  void remove(const PlacedLease& lease);

  [[nodiscard]] bool is_active() const { return is_active_; }
  [[nodiscard]] const Quotas& quotas() const { return quotas_; }
  /// As if the user did not hold `apart_from`.
  [[nodiscard]] Allowance allowance(Uid uid, const PlacedLease* apart_from) const;
  [[nodiscard]] bool is_exceeded_by(Uid uid) const;
  /// "16G of 24G, 2 of 2 GPUs"
  [[nodiscard]] std::string describe_use(Uid uid) const;

 private:
  struct Held {
    Bytes vram = 0;
    Bytes ram = 0;
    std::uint64_t jobs = 0;
    std::map<DeviceSlot, size_t> leases_on;
  };

  static void take_out(Held& held, const PlacedLease& lease);
  [[nodiscard]] const Held& held_by(Uid uid) const;

  Quotas quotas_;
  bool is_active_ = false;
  std::map<Uid, Held> held_;
  Held nothing_;
};

}  // namespace berth
