#pragma once

#include <optional>

#include "cap/cuda/devices.hpp"

namespace berth::cap {

/// Stream-ordered memory. A pool keeps what is freed, so it is charged for what it has reserved, which is
/// read from the driver. No call on a pool waits for the GPU, so the lock is held across them.
class Pools {
 public:
  struct Request {
    /// The driver's function, which takes a pool only if `pool` is set.
    Symbol symbol;
    Address* address = nullptr;
    size_t bytes = 0;
    std::optional<Handle> pool;
    Handle stream{};
    /// The same stream, as calls other than `_ptsz` ones name it.
    Handle plain_stream{};

    [[nodiscard]] Code forward() const {
      return pool ? call(symbol, address, bytes, *pool, stream) : call(symbol, address, bytes, stream);
    }
  };

  explicit Pools(Devices& devices) : devices_(devices) {}

  Code create(Handle* pool, const MemoryProperties* properties);
  Code destroy(Handle pool);
  /// `device` is that of the request's stream.
  Code allocate(const Request& request, Device device);
  /// Call it before the driver frees an address. Afterwards, pass the result to settle_allocation().
  [[nodiscard]] std::uint64_t take_allocation(Address address);
  void settle_allocation(Address address, std::uint64_t pool_id, bool was_freed);

  /// Reads what each pool has reserved, unless another thread is at the pools just now.
  void refresh();
  /// Has the pools give back what they hold unused on this account, as the driver does when a card is full.
  void trim(const Account& account);

 private:
  struct Pool {
    /// Zero once it has been destroyed. The driver keeps its memory until the last allocation is freed.
    Handle handle = 0;
    /// Null for a pool of host memory.
    Account* account = nullptr;
    Bytes charged = 0;
    size_t allocations = 0;
    /// It has taken more than the cap allowed, and cannot give that back until its program synchronises.
    bool is_overdrawn = false;
  };
  using Entry = Map<std::uint64_t, Pool>::iterator;

  Entry add(Handle handle, Account* account);
  [[nodiscard]] Entry find(Handle handle);
  [[nodiscard]] Entry pool_for(const Request& request, Device device);
  [[nodiscard]] bool claim(const Pool& pool, Bytes bytes);
  void trim_all_but(const Pool* spared, const Account& account);
  void forget_if_gone(Entry entry);

  Devices& devices_;
  std::atomic<bool> has_any_ = false;
  Mutex mutex_;
  std::uint64_t last_id_ = 0;
  /// By an id that, unlike a handle, is never used twice.
  Map<std::uint64_t, Pool> pools_;
  Map<Address, std::uint64_t> allocations_;
};

}  // namespace berth::cap
