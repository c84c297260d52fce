#pragma once

// The file through which the processes of a capped job share one budget. The job's keeper makes it, and the
// cap's two libraries map it. docs/internals/cap.md explains the design.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

namespace berth::cap {

using Bytes = std::uint64_t;
using Uuid = std::array<unsigned char, 16>;

/// It changes whenever the layout does. A library that finds another number leaves its process uncapped.
constexpr std::uint64_t kLedgerMagic = 0x3170616368747262;
/// The most processes of one job that can be capped at a time.
constexpr std::uint32_t kMaxSlots = 1024;
/// The most capped jobs that can be inside one another.
constexpr size_t kMaxNesting = 8;
/// The limit of a lease on a whole GPU. Its memory is counted, but only the driver refuses it any.
constexpr Bytes kNoLimit = Bytes{1} << 62U;

constexpr const char* kLedgerName = "ledger";
/// A process that connects sends 8 bytes: the total that it wants its job to hold on a device, or zero if it
/// only has news. The keeper closes the connection when it has done what it can.
constexpr const char* kKeeperSocketName = "keeper.sock";

/// What one process has of one device.
struct Share {
  /// All that it holds, and all that it is about to ask the driver for. The limit applies to the sum of
  /// these.
  std::atomic<Bytes> claimed;
  /// The part that the driver has given it.
  std::atomic<Bytes> held;
};

/// The figures for one device of the lease.
struct Book {
  /// All zero where the lease has one device and CUDA may know it by another UUID, as with MIG and Jetson.
  Uuid uuid;
  std::atomic<Bytes> limit;
  /// The limit may be raised up to this.
  Bytes ceiling;
  std::atomic<Bytes> peak;
  /// The size of a context, once a process of the job has measured one.
  std::atomic<Bytes> context_bytes;
  /// By slot.
  std::array<Share, kMaxSlots> shares;
};

/// The start of the file. Its books follow.
struct LedgerHeader {
  std::uint64_t magic;
  std::uint32_t book_count;
  /// No slot from this one on has ever been taken.
  std::atomic<std::uint32_t> slots_used;
  /// The folder of the capped job that this one runs inside, or an empty string.
  std::array<char, 256> outer_folder;
  std::atomic<std::uint64_t> refusals;
  /// The total that the job would have held on the device, had the last refused allocation been made.
  std::atomic<Bytes> refused_bytes;
  /// The cap allowed an allocation, and the driver had no memory for it.
  std::atomic<bool> driver_refused;
  /// A process asked for memory on a device that is not the lease's.
  std::atomic<bool> strayed;
  /// The keeper has been called, and has not looked yet.
  std::atomic<bool> has_news;
  /// By slot: its last owner, as that process's own pid namespace numbers it.
  std::array<std::atomic<std::int32_t>, kMaxSlots> pids;

  [[nodiscard]] std::span<Book> books() { return {reinterpret_cast<Book*>(this + 1), book_count}; }
};
static_assert(std::atomic<Bytes>::is_always_lock_free && sizeof(LedgerHeader) % alignof(Book) == 0);

constexpr size_t ledger_file_bytes(size_t book_count) {
  return sizeof(LedgerHeader) + book_count * sizeof(Book);
}

/// What a context is taken to need until one has been measured.
constexpr Bytes context_estimate(Bytes lease) { return std::min(Bytes{512} << 20U, lease / 2); }

/// The size of the card that a job with this lease sees. It leaves a context out, because programs such as
/// vLLM take nine tenths of the total and expect that much to be free.
constexpr Bytes shown_total(Bytes lease) { return lease - context_estimate(lease); }

/// Reads an id such as `GPU-0a1b2c3d-...`. The result is all zero for any other kind of id.
constexpr Uuid parse_uuid(std::string_view id) {
  constexpr std::string_view kPrefix = "GPU-";
  if (id.rfind(kPrefix, 0) != 0) return {};
  id.remove_prefix(kPrefix.size());
  Uuid uuid{};
  size_t digits = 0;
  for (const char letter : id) {
    if (letter == '-') continue;
    const size_t value = std::string_view("0123456789abcdef").find(letter);
    if (value == std::string_view::npos || digits == 2 * uuid.size()) return {};
    uuid[digits / 2] = static_cast<unsigned char>(size_t{uuid[digits / 2]} << 4U | value);
    ++digits;
  }
  return digits == 2 * uuid.size() ? uuid : Uuid{};
}

}  // namespace berth::cap
