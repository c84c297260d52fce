#include "devices/drm_clients.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "devices/process_use.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

constexpr Duration kSweepPause = std::chrono::seconds(2);
// A step is one folder listed or one link read.
constexpr int kStepsPerSearch = 2048;

bool leads_to_gpu(const std::string& link) {
  constexpr std::string_view kFolder = "/dev/dri/";
  std::array<char, kFolder.size()> start{};
  return readlink(link.c_str(), start.data(), start.size()) > 0 &&
         std::string_view(start.data(), start.size()) == kFolder;
}

std::optional<Bytes> resident_bytes(std::string_view fdinfo, std::string_view region) {
  // The second is amdgpu's older name for the first.
  auto value = text_after(fdinfo, formatted("drm-resident-{}:", region));
  if (!value) value = text_after(fdinfo, formatted("drm-memory-{}:", region));
  if (!value) return std::nullopt;
  const Bytes unit = value->ends_with(" KiB") ? 1024 : value->ends_with(" MiB") ? kMiB : 1;
  const auto amount = to_integer<Bytes>(unit == 1 ? *value : value->substr(0, value->size() - 4));
  if (!amount || *amount > kMaxBytes / unit) return std::nullopt;
  return *amount * unit;
}

}  // namespace

void DrmClients::begin_sweep() {
  for (const std::string& name : list_folder(procfs_)) {
    if (const auto pid = to_integer<pid_t>(name)) pids_left_.push_back(*pid);
  }
  // Taken from the back: new processes are the likeliest to be jobs.
  std::ranges::sort(pids_left_);
  std::erase_if(descriptors_,
                [&](const auto& entry) { return !std::ranges::binary_search(pids_left_, entry.first); });
}

void DrmClients::search() {
  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (pids_left_.empty() && descriptors_left_.empty()) {
    if (now < next_sweep_) return;
    begin_sweep();
  }
  next_sweep_ = now + kSweepPause;
  for (int step = 0; step < kStepsPerSearch; ++step) {
    if (!descriptors_left_.empty()) {
      if (leads_to_gpu(formatted("{}/{}/fd/{}", procfs_, current_, descriptors_left_.back())))
        found_in_current_.push_back(descriptors_left_.back());
      descriptors_left_.pop_back();
    } else if (!pids_left_.empty()) {
      current_ = pids_left_.back();
      pids_left_.pop_back();
      descriptors_left_ = list_folder(formatted("{}/{}/fd", procfs_, current_));
    } else {
      return;
    }
    if (!descriptors_left_.empty()) continue;
    descriptors_.erase(current_);
    if (!found_in_current_.empty()) descriptors_[current_] = std::exchange(found_in_current_, {});
  }
}

std::optional<std::vector<ProcessUse>> DrmClients::uses(std::string_view address, std::string_view region) {
  // A copy: fdinfo is the driver's to answer, and one card that hangs must not hold up the others.
  std::unique_lock lock(mutex_);
  const auto known = descriptors_;
  lock.unlock();

  std::vector<ProcessUse> found;
  // A client is one open file, which dup and fork show several times.
  std::set<std::uint64_t> clients;
  for (const auto& [pid, descriptors] : known) {
    for (const std::string& descriptor : descriptors) {
      const std::string fdinfo =
          read_file(formatted("{}/{}/fdinfo/{}", procfs_, pid, descriptor)).value_or("");
      if (text_after(fdinfo, "drm-pdev:") != address) continue;
      const auto client = number_after(fdinfo, "drm-client-id:");
      const auto bytes = resident_bytes(fdinfo, region);
      if (!client || !bytes || !clients.insert(*client).second || *bytes == 0) continue;
      ProcessUse& use = entry_for(found, {pid});
      use.bytes = use.most_bytes = std::min(use.most_bytes + *bytes, kMaxBytes);
      use.graphics = use.graphics || number_after(fdinfo, "drm-engine-gfx:").value_or(0) > 0;
    }
  }
  if (clients.empty()) return std::nullopt;
  return found;
}

}  // namespace berth
