#include "cap/cuda/mapped_memory.hpp"

#include <mutex>

namespace berth::cap {

MappedMemory::Id MappedMemory::id_of(Handle handle) const {
  const auto found = ids_.find(handle);
  return found == ids_.end() ? 0 : found->second;
}

MappedMemory::Id MappedMemory::add_reference(Handle handle) {
  const auto found = memories_.find(id_of(handle));
  if (found == memories_.end()) return 0;
  ++found->second.references;
  return found->first;
}

void MappedMemory::drop_reference(Id id) {
  const auto found = memories_.find(id);
  if (found == memories_.end() || --found->second.references > 0) return;
  const Memory& memory = found->second;
  memory.account->credit(memory.bytes);
  // Another thread may have been given the same handle since the driver freed this memory.
  if (id_of(memory.handle) == id) ids_.erase(memory.handle);
  memories_.erase(found);
}

void MappedMemory::add(Handle handle, Account& account, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  ids_[handle] = ++last_id_;
  memories_.try_emplace(last_id_, Memory{handle, &account, bytes, 1});
}

Code MappedMemory::retain(Handle* handle, void* address) {
  const Code code = call("cuMemRetainAllocationHandle", handle, address);
  const std::lock_guard lock(mutex_);
  if (code == kSuccess) add_reference(*handle);
  return code;
}

Code MappedMemory::release(Handle handle) {
  mutex_.lock();
  const Id id = id_of(handle);
  mutex_.unlock();
  const Code code = call("cuMemRelease", handle);
  const std::lock_guard lock(mutex_);
  if (code == kSuccess) drop_reference(id);
  return code;
}

Code MappedMemory::map(Address address, size_t bytes, size_t offset, Handle handle, std::uint64_t flags) {
  mutex_.lock();
  const Id id = add_reference(handle);
  mutex_.unlock();
  const Code code = call("cuMemMap", address, bytes, offset, handle, flags);
  const std::lock_guard lock(mutex_);
  if (code != kSuccess) drop_reference(id);
  if (code == kSuccess && id != 0) drop_reference(std::exchange(mappings_[address], id));
  return code;
}

// One call can span many mappings.
Code MappedMemory::unmap(Address address, size_t bytes) {
  Map<Address, Id> spanned;
  mutex_.lock();
  for (auto next = mappings_.lower_bound(address); next != mappings_.end() && next->first - address < bytes;)
    spanned.insert(mappings_.extract(next++));
  mutex_.unlock();
  const Code code = call("cuMemUnmap", address, bytes);
  const std::lock_guard lock(mutex_);
  if (code != kSuccess) mappings_.merge(spanned);
  for (const auto& [start, id] : spanned) drop_reference(id);
  return code;
}

// Memory whose region is unmapped in other pieces than it was mapped in stays charged until the array is
// gone.
void MappedMemory::note_array_mapping(const ArrayMapping& mapping) {
  Region region{mapping.array};
  if (mapping.is_mip_tail != 0) {
    region = {mapping.array, 1, mapping.mip_tail.layer, mapping.mip_tail.offset, mapping.mip_tail.size};
  } else {
    std::ranges::copy(mapping.level, region.begin() + 2);
  }
  const std::lock_guard lock(mutex_);
  const Id id = mapping.maps() ? add_reference(mapping.memory) : 0;
  drop_reference(std::exchange(array_mappings_[region], id));
  if (id == 0) array_mappings_.erase(region);
}

void MappedMemory::note_array_destroyed(Handle array) {
  const std::lock_guard lock(mutex_);
  auto next = array_mappings_.lower_bound(Region{array});
  for (; next != array_mappings_.end() && next->first[0] == array; next = array_mappings_.erase(next))
    drop_reference(next->second);
}

}  // namespace berth::cap
