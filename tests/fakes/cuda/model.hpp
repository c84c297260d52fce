// A stand-in for libcuda.so.1. It runs no kernels, but it holds memory as NVIDIA's documents say that the
// driver does, and what it holds shows in the fake NVML. It shares no code with the cap that it is used to
// test.
//
// These words of a `gpu` line are its own:
//   cuda_error     what making a context returns
//   cuda_uuid      the UUID that CUDA gives the card, as if it numbered the cards differently
//   cuda_unseen    its allocations do not show in the readings
//   cuda_context   the bytes that a context takes, if not 300M
// And these of the `driver` line:
//   cuda_fast      it reads the state once and tells NVML nothing, so that a call costs little
//   cuda_hangs     it does not finish starting while this is set
//   cuda_reenters  it looks itself up by name while it starts, as the driver of WSL2 does
// It also uses two files in FAKE_NVML_DIR, if they exist:
//   count          the highest total that living processes have held on any card, and then each one's part
//   lookups        a line for each call of cuGetProcAddress
// With FAKE_NVML_OLD it has only the entry points of CUDA 11.8.
#pragma once

#include <chrono>
#include <set>

#include "../driver_state.hpp"

namespace fake::cuda {

using Bytes = std::uint64_t;
using Handle = std::uint64_t;

constexpr Bytes kMiB = 1U << 20U;
constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kNoDevice = 100;
constexpr int kInvalidDevice = 101;
constexpr int kInvalidContext = 201;
constexpr Handle kLegacyStream = 1;
constexpr Handle kPerThreadStream = 2;

struct Allocation {
  Bytes bytes = 0;
  /// What the card gave for it. For one from a pool this is zero, and the pool holds the memory.
  Bytes taken = 0;
  int device = 0;
  Handle context = 0;
  Handle pool = 0;
  /// Every byte of it has this value.
  unsigned char content = 0;
};

struct Context {
  int device = 0;
  int references = 1;
  Bytes bytes = 0;
};

struct PhysicalMemory {
  /// -1 for the host.
  int device = 0;
  Bytes bytes = 0;
  int handles = 1;
  int mappings = 0;
};

struct Pool {
  int device = 0;
  Bytes reserved = 0;
  Bytes used = 0;
  /// Freed on a stream that has not been synchronised since, and so not yet to be given back.
  Bytes freeing = 0;
  Bytes kept_at_sync = 0;
  bool is_destroyed = false;
};

struct Card {
  /// Its line in the state.
  size_t gpu = 0;
  Bytes held = 0;
  Handle primary = 0;
  Handle default_pool = 0;
  Handle current_pool = 0;
  Bytes for_graphs = 0;
};

struct Process {
  std::recursive_mutex mutex;
  std::shared_ptr<const State> fixed_state;
  std::vector<Card> cards;
  Handle next_handle = 0x1000;
  std::uint64_t next_address = std::uint64_t{1} << 40U;
  std::map<Handle, Context> contexts;
  /// By address, or for an array by handle.
  std::map<std::uint64_t, Allocation> allocations;
  std::map<Handle, PhysicalMemory> physical;
  std::map<std::uint64_t, Handle> mappings;
  std::multimap<Handle, Handle> array_mappings;
  std::map<Handle, Pool> pools;
  /// Each stream's context, and the graph that a stream is being captured into.
  std::map<Handle, Handle> streams;
  std::map<Handle, Handle> captures;
  bool capture_is_spoiled = false;
  /// What each graph allocates, by device.
  std::map<Handle, std::map<int, Bytes>> graphs;
  /// When its latest kernel ends.
  std::chrono::steady_clock::time_point busy_until;
  /// What a test has set with fakeCudaSet, and what it can read with fakeCudaGet.
  std::map<std::string, std::int64_t> knobs;
};

/// The process, locked.
class Locked {
 public:
  Locked();
  Process* operator->() const { return &process_; }

 private:
  Process& process_;
  std::lock_guard<std::recursive_mutex> lock_;
};

inline thread_local std::vector<Handle> context_stack;
inline thread_local int capture_mode = 0;

constexpr Bytes round_up(Bytes bytes, Bytes step) { return (bytes + step - 1) / step * step; }

std::shared_ptr<const State> state();
bool is_device(int device);
/// -1 with no context.
int current_device();
Handle current_context();
/// Takes memory from a card, or gives it back.
int take(int device, Bytes bytes);
void give_back(int device, Bytes bytes);
/// For a call that the driver does not allow during a capture.
void note_unsafe_call();
void free_from_pool(const Allocation& allocation);
void shrink_pools();

}  // namespace fake::cuda

#define FAKE_CUDA extern "C" [[gnu::visibility("default")]] int
