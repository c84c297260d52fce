#pragma once

#include "broker/store.hpp"
#include "protocol/fields.hpp"

namespace berth::broker_sim {

/// A store that outlives the simulated brokers. Leases pass through their stored form, so a field that is not
/// stored is lost here too.
class MemoryStore final : public Store {
 public:
  [[nodiscard]] StoredState load() const {
    StoredState loaded = state_;
    for (const auto& [id, json] : leases_)
      loaded.leases.push_back(decode_as<LeaseRecord>(Format::json, json).value());
    return loaded;
  }

  Result<> save_health(const std::string& device, const StoredHealth& stored) override {
    return write().map([&] { state_.health[device] = stored; });
  }
  Result<> save_booking(const BookingRecord& booking) override {
    return write().map([&] { state_.bookings.push_back(booking); });
  }
  Result<> erase_booking(LeaseId id) override {
    return write().map(
        [&] { std::erase_if(state_.bookings, [&](const BookingRecord& one) { return one.id == id; }); });
  }
  Result<> save_gate(const GateSwitch& gate) override {
    return write().map([&] { state_.gate = gate; });
  }
  Result<> note_recovered() override { return write(); }
  Result<> commit(std::span<const LeaseRecord* const> saved, std::span<const LeaseId> erased,
                  LeaseId next_id) override {
    return write().map([&] {
      for (const LeaseId id : erased) leases_.erase(id);
      for (const LeaseRecord* lease : saved) leases_[lease->id] = to_json(*lease);
      if (next_id != 0) state_.next_id = next_id;
    });
  }

  bool is_full = false;

 private:
  [[nodiscard]] Result<> write() const {
    return is_full ? fail(ErrorCode::system, "the disk is full") : Result<>();
  }

  StoredState state_;
  std::map<LeaseId, std::string> leases_;
};

}  // namespace berth::broker_sim
