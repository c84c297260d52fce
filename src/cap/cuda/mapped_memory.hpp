#pragma once

#include "cap/cuda/devices.hpp"

namespace berth::cap {

/// Memory from cuMemCreate. The driver frees it when its handle has been released and nothing maps it any
/// more, in either order. So it is credited only when the last of those references is gone.
class MappedMemory {
 public:
  /// Its bytes have been confirmed already.
  void add(Handle handle, Account& account, Bytes bytes);

  // Each of these makes the driver's call of that name.
  Code retain(Handle* handle, void* address);
  Code release(Handle handle);
  Code map(Address address, size_t bytes, size_t offset, Handle handle, std::uint64_t flags);
  Code unmap(Address address, size_t bytes);

  /// The driver has mapped or unmapped a region of an array.
  void note_array_mapping(const ArrayMapping& mapping);
  void note_array_destroyed(Handle array);

 private:
  /// Unlike a handle, it is never used twice. Zero stands for memory that was not charged.
  using Id = std::uint64_t;
  struct Memory {
    Handle handle;
    Account* account;
    Bytes bytes;
    size_t references;
  };
  /// The array, and then the numbers that name a region of it.
  using Region = std::array<std::uint64_t, 10>;

  [[nodiscard]] Id id_of(Handle handle) const;
  Id add_reference(Handle handle);
  void drop_reference(Id id);

  /// It is never held during a call to the driver, which may wait for the GPU.
  Mutex mutex_;
  Id last_id_ = 0;
  Map<Id, Memory> memories_;
  Map<Handle, Id> ids_;
  Map<Address, Id> mappings_;
  Map<Region, Id> array_mappings_;
};

}  // namespace berth::cap
