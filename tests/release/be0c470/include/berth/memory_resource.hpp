#pragma once

#include <memory>
#include <memory_resource>

#include "berth/controller.hpp"
#include "berth/pressure.hpp"

namespace berth {

/// Passes allocations to `upstream`, and throws `std::bad_alloc` for one that would go beyond its grant.
///
/// It owns the grant, so the bytes stay reserved for as long as it lives. It counts the bytes that were asked
/// for, not the upstream's padding, and never touches them. Safe from any thread if the upstream is.
class BERTH_API GrantResource final : public std::pmr::memory_resource {
 public:
  /// `upstream` must outlive it.
  explicit GrantResource(Grant grant, std::pmr::memory_resource* upstream = std::pmr::get_default_resource(),
                         PressureThresholds thresholds = {});
  GrantResource(const GrantResource&) = delete;
  GrantResource& operator=(const GrantResource&) = delete;
  ~GrantResource() override;

  /// Not to be read while another thread is in freeze().
  [[nodiscard]] const Grant& grant() const noexcept;
  [[nodiscard]] std::uint64_t used_bytes() const;
  /// Follows use against the grant. A refused allocation shows as a passing `out_of_memory`.
  [[nodiscard]] PressureMonitor& pressure() noexcept;

  /// Freezes the grant at the bytes in use, which become the cap.
  [[nodiscard]] Result<> freeze();

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override;
  void do_deallocate(void* pointer, std::size_t bytes, std::size_t alignment) override;
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace berth
