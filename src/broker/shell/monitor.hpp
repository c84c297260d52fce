#pragma once

#include <functional>

#include "broker/core.hpp"
#include "broker/shell/sampler.hpp"

namespace berth {

/// Opens the drivers while anyone is interested, lets them go afterwards, and makes the readings that the
/// core asks for.
class Monitor {
 public:
  /// `enter_core` sets the core's time. It is called before each event is passed on.
  Monitor(EventLoop& loop, Core& core, const std::function<void()>& enter_core);

  /// Before the core decides: it fails the readings that have taken too long.
  void before_turn();
  void after_turn();
  [[nodiscard]] Time next_deadline() const;
  /// The config's device settings have changed.
  void find_devices_again();

 private:
  void adopt(Discovery found);
  void look_at_host(HostRequest request);
  [[nodiscard]] Duration driver_linger() const;

  Core& core_;
  Sampler sampler_;
  std::function<void()> enter_core_;
  std::shared_ptr<Mailbox> mailbox_;
  /// The thread for the looks at the host is made when the first is due.
  std::optional<Worker> host_worker_;
  std::shared_ptr<HostReader> host_reader_ = std::make_shared<HostReader>();
  bool settings_changed_ = false;
  bool has_ram_reader_ = false;
  bool was_interested_ = false;
  Time next_discovery_ = kNever;
  Time let_go_at_ = kNever;
};

}  // namespace berth
