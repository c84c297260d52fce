#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "berth/health.hpp"
#include "guards/names.hpp"

namespace berth {
namespace {

// The Xids for which NVIDIA's catalog prescribes a reset or a reboot, with 48 and 74, whose own procedures
// end in one. 109 is left out, since NVIDIA's device plugin takes it for a program's fault.
constexpr auto kXidsThatNeedAReset =
    std::to_array<std::uint64_t>({46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158});

struct XidMeaning {
  std::uint64_t first;
  std::uint64_t last;
  std::string_view meaning;
};

constexpr std::string_view kBadCommands = "a program sent the GPU invalid commands";
constexpr std::string_view kCopyError = "a program's copy failed";
constexpr std::string_view kVideoError = "a program's video or image decoding failed";

constexpr auto kXidMeanings = std::to_array<XidMeaning>({
    {8, 8, "a program's work ran for too long"},
    {11, 11, kBadCommands},
    {13, 13, "a program's kernel raised an exception"},
    {25, 25, kBadCommands},
    {31, 31, "a program used an illegal address"},
    {32, 32, kBadCommands},
    {37, 38, "a firmware error that needs no action"},
    {39, 41, kCopyError},
    {43, 43, "a program was stopped for its own fault"},
    {44, 44, "a fault during a context switch"},
    {45, 45, "a program's work was cleared away, as when it is killed"},
    {46, 46, "it has stopped processing"},
    {48, 48, "a double-bit ECC error"},
    {60, 60, kVideoError},
    {62, 62, "its microcontroller has halted"},
    {63, 63, "a memory page was retired"},
    {64, 64, "a memory page could not be retired"},
    {68, 68, kVideoError},
    {69, 69, "a program made an illegal request of the graphics engine"},
    {70, 72, kCopyError},
    {74, 74, "an NVLink error"},
    {75, 77, kCopyError},
    {79, 79, "it has fallen off the bus"},
    {80, 80, "a program's commands reached the GPU damaged"},
    {82, 84, kVideoError},
    {85, 85, kCopyError},
    {86, 86, kVideoError},
    {88, 89, kVideoError},
    {92, 92, "many single-bit ECC errors"},
    {94, 94, "a memory error that harmed only one program"},
    {95, 95, "an uncontained memory error"},
    {96, 105, kVideoError},
    {109, 109, "a program's context switch timed out"},
    {110, 110, "a security fault"},
    {119, 120, "a GSP firmware error"},
    {121, 121, "a corrected error on its link to the CPU"},
    {126, 135, kCopyError},
    {136, 136, "a link could not be trained"},
    {137, 137, "a program made an illegal access over NVLink"},
    {139, 139, kVideoError},
    {140, 140, "an unrecoverable ECC error"},
    {143, 143, "it failed to initialise"},
    {144, 150, "an NVLink error"},
    {154, 154, "its recovery action has changed"},
    {155, 155, "an NVLink error"},
    {156, 156, "a part of it was retired"},
    {157, 157, "a part of it could not be retired"},
    {158, 158, "a fatal time-out"},
});

std::string_view meaning_of(std::uint64_t xid) {
  const auto* known = std::ranges::find_if(
      kXidMeanings, [&](const XidMeaning& entry) { return entry.first <= xid && xid <= entry.last; });
  return known == kXidMeanings.end() ? "see the kernel's log" : known->meaning;
}

}  // namespace

std::string_view to_string(DeviceState state) noexcept { return to_string<DeviceState>(state); }

bool DeviceHealth::report(const Fault& fault, std::string_view device_id) {
  const bool touches_it = fault.devices.empty() || std::ranges::count(fault.devices, device_id) > 0;
  if (fence || !touches_it || !harms_device(fault)) return false;
  fence = describe(fault);
  return true;
}

bool harms_device(const Fault& fault) noexcept {
  if (fault.kind == Fault::Kind::xid) return std::ranges::count(kXidsThatNeedAReset, fault.xid) > 0;
  return fault.kind != Fault::Kind::out_of_memory;
}

std::string describe(const Fault& fault) {
  switch (fault.kind) {
    case Fault::Kind::xid: return formatted("Xid {} ({})", fault.xid, meaning_of(fault.xid));
    case Fault::Kind::double_bit_ecc: return "a double-bit ECC error";
    case Fault::Kind::out_of_memory: return "out of memory";
    case Fault::Kind::other: break;
  }
  return fault.detail.empty() ? "an unknown fault" : fault.detail;
}

}  // namespace berth
