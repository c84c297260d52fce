#pragma once

#include <array>
#include <memory>
#include <vector>

#include "devices/reader.hpp"

namespace berth {

/// The few NVML calls that berth makes, loaded at run time so that building needs no CUDA. The driver is let
/// go when the last owner is, which may block like any other call.
class Nvml {
 public:
  using Handle = void*;
  using EventSet = void*;
  using Code = int;
  static constexpr Code kSuccess = 0;
  static constexpr Code kNotSupported = 3;
  static constexpr Code kNoPermission = 4;
  static constexpr Code kNotFound = 6;
  static constexpr Code kTimeout = 10;
  static constexpr Code kFunctionNotFound = 13;
  static constexpr std::uint64_t kDoubleBitEccEvent = 0x2;
  static constexpr std::uint64_t kXidEvent = 0x8;
  static constexpr std::uint32_t kNoInstance = ~std::uint32_t{0};

  template <typename T>
  using Answer = tl::expected<T, Code>;

  struct Memory {
    Bytes total = 0;
    /// Zero with old drivers, which count it as used.
    Bytes reserved = 0;
    Bytes free = 0;
  };
  struct Process {
    std::uint32_t pid = 0;
    std::optional<Bytes> bytes;
  };
  enum class ProcessKind : std::uint8_t { compute, graphics, mps };
  struct MigInstance {
    Handle handle = nullptr;
    std::uint32_t gpu_instance = kNoInstance;
  };
  /// Laid out as the driver writes it.
  struct Event {
    Handle device = nullptr;
    std::uint64_t type = 0;
    std::uint64_t data = 0;
    std::uint32_t gpu_instance = kNoInstance;
    std::uint32_t compute_instance = kNoInstance;
  };

  /// Null if the library is not installed; an error if it is, but fails.
  [[nodiscard]] static Result<std::shared_ptr<Nvml>> open();
  explicit Nvml(void* library);
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  [[nodiscard]] Answer<std::string> driver_version() const;
  [[nodiscard]] Answer<std::uint32_t> device_count() const;
  /// Attaches the card, which can take seconds.
  [[nodiscard]] Answer<Handle> handle(std::uint32_t index) const;
  [[nodiscard]] Answer<std::string> uuid(Handle device) const;
  [[nodiscard]] Answer<std::string> name(Handle device) const;
  /// Domain, bus and device.
  [[nodiscard]] Answer<std::array<std::uint32_t, 3>> pci_address(Handle device) const;
  [[nodiscard]] Answer<Memory> memory(Handle device) const;
  [[nodiscard]] Answer<std::vector<Process>> processes(Handle device, ProcessKind kind) const;
  /// Each process's latest sample, of those no older than `window`. Samples that are no older than `lookback`
  /// still show that it was busy.
  [[nodiscard]] Answer<std::vector<ProcessLoad>> loads(Handle device, Duration window,
                                                       Duration lookback) const;
  /// The part of the last second or less in which a kernel ran. A card in MIG mode does not say.
  [[nodiscard]] Answer<std::uint32_t> load_percent(Handle device) const;
  [[nodiscard]] Answer<ComputeCapability> compute_capability(Handle device) const;
  /// Zero if the card needs none.
  [[nodiscard]] Answer<std::uint32_t> recovery_action(Handle device) const;
  [[nodiscard]] Answer<ComputeMode> compute_mode(Handle device) const;

  [[nodiscard]] Answer<bool> is_in_mig_mode(Handle card) const;
  [[nodiscard]] Answer<std::vector<MigInstance>> mig_instances(Handle card) const;

  [[nodiscard]] Answer<EventSet> create_event_set() const;
  void free_event_set(EventSet events) const;
  /// For those of `types` that the card supports. False if it will report none.
  [[nodiscard]] bool register_events(Handle card, std::uint64_t types, EventSet events) const;
  [[nodiscard]] Answer<Event> wait_for_event(EventSet events, std::uint32_t timeout_ms) const;

  /// The cause, and the remedy where there is a usual one.
  [[nodiscard]] static std::string describe(Code code);
  /// The driver does not offer this, as opposed to failing at it.
  [[nodiscard]] static bool is_unoffered(Code code) {
    return code == kNotSupported || code == kNoPermission || code == kFunctionNotFound;
  }

 private:
  struct ProcessList {
    void* function = nullptr;
    size_t record_size = 0;
  };

  [[nodiscard]] void* find(const char* symbol) const;
  template <typename... Handles>
  [[nodiscard]] Answer<std::string> text(const char* symbol, Handles... device) const;

  void* library_;
  bool initialised_ = false;
  // Looked up once, since every reading calls them.
  void* memory_v2_;
  void* memory_v1_;
  std::array<ProcessList, 3> process_lists_;
};

}  // namespace berth
