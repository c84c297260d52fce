// Streams, pools and graphs.
#include <algorithm>
#include <thread>

#include "model.hpp"

namespace fake::cuda {
namespace {

constexpr Bytes kPoolStep = 32 * kMiB;
constexpr int kCaptureInvalidated = 901;

Handle legacy(Handle stream) { return stream == 0 ? kLegacyStream : stream; }
Handle per_thread(Handle stream) { return stream == 0 ? kPerThreadStream : stream; }

Handle context_of(Handle stream) {
  const Locked process;
  return process->streams.contains(stream) ? process->streams[stream] : current_context();
}

void trim(Pool& pool, Bytes kept) {
  const Bytes needed = std::min(round_up(std::max(pool.used + pool.freeing, kept), kPoolStep), pool.reserved);
  give_back(pool.device, std::exchange(pool.reserved, needed) - needed);
}

std::uint64_t new_allocation(const Allocation& allocation) {
  const Locked process;
  process->next_address += round_up(allocation.bytes, 512) + 512;
  process->allocations[process->next_address - round_up(allocation.bytes, 512)] = allocation;
  return process->next_address - round_up(allocation.bytes, 512);
}

int allocate_from(Handle handle, std::uint64_t* address, Bytes bytes, Handle stream) {
  const Locked process;
  process->knobs["last_stream"] = static_cast<std::int64_t>(stream);
  if (!process->contexts.contains(context_of(stream))) return kInvalidContext;
  const int device = process->contexts[context_of(stream)].device;
  if (process->captures.contains(stream)) {
    process->graphs[process->captures[stream]][device] += bytes;
    *address = new_allocation({bytes});
    return 0;
  }
  if (handle == 0) handle = process->cards[device].current_pool;
  if (!process->pools.contains(handle) || process->pools[handle].is_destroyed) return kInvalidValue;
  Pool& pool = process->pools[handle];
  const Bytes usable = process->knobs["pools_are_in_pieces"] != 0 ? 0 : pool.reserved - pool.used;
  const Bytes more = bytes > usable ? round_up(bytes - usable, kPoolStep) : 0;
  if (const int error = take(pool.device, more)) return error;
  pool.reserved += more;
  pool.used += bytes;
  pool.freeing -= std::min({pool.freeing, bytes, usable});
  *address = new_allocation({bytes, 0, device, context_of(stream), handle});
  return 0;
}

int synchronise() {
  const auto busy_until = Locked()->busy_until;
  std::this_thread::sleep_until(busy_until);
  const Locked process;
  ++process->knobs["synchronisations"];
  if (!process->captures.empty()) process->capture_is_spoiled = true;
  shrink_pools();
  return 0;
}

int begin_capture(Handle stream) {
  const Locked process;
  process->capture_is_spoiled = false;
  process->captures[stream] = ++process->next_handle;
  return 0;
}

int end_capture(Handle stream, Handle* graph) {
  const Locked process;
  const auto capture = process->captures.extract(stream);
  if (!capture) return kInvalidValue;
  *graph = capture.mapped();
  return process->capture_is_spoiled ? kCaptureInvalidated : 0;
}

// Graphs share the memory that a card has reserved for them.
int reserve_for(Handle graph) {
  const Locked process;
  for (const auto& [device, bytes] : process->graphs[graph]) {
    Bytes& reserved = process->cards[device].for_graphs;
    const Bytes more = std::max(round_up(bytes, 2 * kMiB), reserved) - reserved;
    if (const int error = take(device, more)) return error;
    reserved += more;
  }
  return 0;
}

// The high half of word 1 is the device, word 13 the size, and word 14 receives the address.
int add_allocation_node(Handle graph, std::uint64_t* parameters) {
  const Locked process;
  process->graphs[graph][static_cast<int>(parameters[1] >> 32U)] += parameters[13];
  parameters[14] = new_allocation({parameters[13]});
  return 0;
}

}  // namespace

void free_from_pool(const Allocation& allocation) {
  const Locked process;
  Pool& pool = process->pools.at(allocation.pool);
  pool.used -= allocation.bytes;
  pool.freeing += allocation.bytes;
  if (pool.is_destroyed && pool.used == 0) give_back(pool.device, std::exchange(pool.reserved, 0));
}

void shrink_pools() {
  const Locked process;
  for (auto& [handle, pool] : process->pools) {
    pool.freeing = 0;
    if (!pool.is_destroyed) trim(pool, pool.kept_at_sync);
  }
}

// NOLINTBEGIN(readability-identifier-naming): CUDA's names

FAKE_CUDA cuStreamCreate(Handle* stream, unsigned /*flags*/) {
  const Locked process;
  process->streams[*stream = ++process->next_handle] = current_context();
  return 0;
}

FAKE_CUDA cuStreamGetCtx(Handle stream, Handle* context) {
  *context = context_of(stream);
  return *context == 0 ? kInvalidContext : 0;
}

FAKE_CUDA cuStreamSynchronize(Handle /*stream*/) { return synchronise(); }
FAKE_CUDA cuStreamSynchronize_ptsz(Handle /*stream*/) { return synchronise(); }
FAKE_CUDA cuEventSynchronize(Handle /*event*/) { return synchronise(); }
FAKE_CUDA cuCtxSynchronize() { return synchronise(); }

FAKE_CUDA cuMemAllocAsync(std::uint64_t* address, size_t bytes, Handle stream) {
  return allocate_from(0, address, bytes, legacy(stream));
}
FAKE_CUDA cuMemAllocAsync_ptsz(std::uint64_t* address, size_t bytes, Handle stream) {
  return allocate_from(0, address, bytes, per_thread(stream));
}
FAKE_CUDA cuMemAllocFromPoolAsync(std::uint64_t* address, size_t bytes, Handle pool, Handle stream) {
  return allocate_from(pool, address, bytes, legacy(stream));
}
FAKE_CUDA cuMemAllocFromPoolAsync_ptsz(std::uint64_t* address, size_t bytes, Handle pool, Handle stream) {
  return allocate_from(pool, address, bytes, per_thread(stream));
}

FAKE_CUDA cuDeviceGetMemPool(Handle* pool, int device) {
  if (is_device(device)) *pool = Locked()->cards[device].current_pool;
  return is_device(device) ? 0 : kInvalidDevice;
}

FAKE_CUDA cuDeviceGetDefaultMemPool(Handle* pool, int device) {
  if (is_device(device)) *pool = Locked()->cards[device].default_pool;
  return is_device(device) ? 0 : kInvalidDevice;
}

FAKE_CUDA cuDeviceSetMemPool(int device, Handle pool) {
  Locked()->cards.at(device).current_pool = pool;
  return 0;
}

FAKE_CUDA cuMemPoolCreate(Handle* pool, const int* properties) {
  const Locked process;
  process->pools[*pool = ++process->next_handle] = {properties[2] == 1 ? properties[3] : -1};
  return 0;
}

FAKE_CUDA cuMemPoolDestroy(Handle handle) {
  const Locked process;
  if (!process->pools.contains(handle)) return kInvalidValue;
  Pool& pool = process->pools[handle];
  pool.is_destroyed = true;
  if (pool.used == 0) give_back(pool.device, std::exchange(pool.reserved, 0));
  return 0;
}

FAKE_CUDA cuMemPoolTrimTo(Handle pool, size_t kept) {
  const Locked process;
  note_unsafe_call();
  trim(process->pools.at(pool), kept);
  return 0;
}

// 4 is the release threshold, 5 what is reserved, and 7 what is used.
FAKE_CUDA cuMemPoolSetAttribute(Handle pool, int attribute, const Bytes* value) {
  if (attribute == 4) Locked()->pools.at(pool).kept_at_sync = std::min(*value, Bytes{1} << 50U);
  return 0;
}

FAKE_CUDA cuMemPoolGetAttribute(Handle handle, int attribute, Bytes* value) {
  const Locked process;
  note_unsafe_call();
  const Pool& pool = process->pools.at(handle);
  if (process->knobs["pool_queries_fail"] != 0 || pool.is_destroyed || (attribute != 5 && attribute != 7))
    return kInvalidValue;
  *value = attribute == 5 ? pool.reserved : pool.used;
  return 0;
}

FAKE_CUDA cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

FAKE_CUDA cuStreamBeginCapture_v2(Handle stream, int /*mode*/) { return begin_capture(legacy(stream)); }
FAKE_CUDA cuStreamBeginCapture_v2_ptsz(Handle stream, int /*mode*/) {
  return begin_capture(per_thread(stream));
}
FAKE_CUDA cuStreamEndCapture(Handle stream, Handle* graph) { return end_capture(legacy(stream), graph); }
FAKE_CUDA cuStreamEndCapture_ptsz(Handle stream, Handle* graph) {
  return end_capture(per_thread(stream), graph);
}

FAKE_CUDA cuStreamIsCapturing(Handle stream, int* status) {
  *status = Locked()->captures.contains(legacy(stream)) ? 1 : 0;
  return 0;
}

FAKE_CUDA cuGraphCreate(Handle* graph, unsigned /*flags*/) {
  *graph = ++Locked()->next_handle;
  return 0;
}

FAKE_CUDA cuGraphAddMemAllocNode(Handle* /*node*/, Handle graph, void* /*after*/, size_t /*count*/,
                                 std::uint64_t* parameters) {
  return add_allocation_node(graph, parameters);
}

#ifndef FAKE_NVML_OLD
FAKE_CUDA cuCtxSynchronize_v2(Handle /*context*/) { return synchronise(); }

// A node of type 10 allocates, and its parameters start at word 2.
FAKE_CUDA cuGraphAddNode(Handle* /*node*/, Handle graph, void* /*after*/, size_t /*count*/,
                         std::uint64_t* parameters) {
  return parameters[0] == 10 ? add_allocation_node(graph, parameters + 2) : 0;
}
FAKE_CUDA cuGraphAddNode_v2(Handle* /*node*/, Handle graph, void* /*after*/, void* /*edges*/,
                            size_t /*count*/, std::uint64_t* parameters) {
  return parameters[0] == 10 ? add_allocation_node(graph, parameters + 2) : 0;
}
#endif

// A graph stands for its own executable form.
FAKE_CUDA cuGraphUpload(Handle graph, Handle /*stream*/) { return reserve_for(graph); }
FAKE_CUDA cuGraphUpload_ptsz(Handle graph, Handle /*stream*/) { return reserve_for(graph); }
FAKE_CUDA cuGraphLaunch(Handle graph, Handle /*stream*/) { return reserve_for(graph); }
FAKE_CUDA cuGraphLaunch_ptsz(Handle graph, Handle /*stream*/) { return reserve_for(graph); }

FAKE_CUDA cuDeviceGraphMemTrim(int device) {
  const Locked process;
  give_back(device, std::exchange(process->cards.at(device).for_graphs, 0));
  return 0;
}

FAKE_CUDA cuDeviceGetGraphMemAttribute(int device, int attribute, Bytes* value) {
  note_unsafe_call();
  *value = Locked()->cards.at(device).for_graphs;
  return attribute == 2 ? 0 : kInvalidValue;
}

// NOLINTEND(readability-identifier-naming)

}  // namespace fake::cuda
