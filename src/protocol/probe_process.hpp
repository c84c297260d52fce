#pragma once

#include "berth/tenancy_gate.hpp"
#include "os/environment.hpp"
#include "os/event_loop.hpp"
#include "protocol/line_buffer.hpp"

namespace berth {

/// Keeps a gate's probe running: started again at most once an interval, replaced if it goes silent, and
/// killed when this is destroyed or this process dies.
class ProbeProcess {
 public:
  struct Setup {
    /// Empty for the built-in probe.
    std::vector<std::string> command;
    Duration interval{};
    /// The id of the device that the gate is about.
    std::string device;

    bool operator==(const Setup&) const = default;
  };

  ProbeProcess(EventLoop& loop, Setup setup, std::function<void(const GateSample&)> on_sample)
      : loop_(loop), setup_(std::move(setup)), on_sample_(std::move(on_sample)) {}
  ProbeProcess(const ProbeProcess&) = delete;
  ProbeProcess& operator=(const ProbeProcess&) = delete;
  ProbeProcess(ProbeProcess&&) = delete;
  ProbeProcess& operator=(ProbeProcess&&) = delete;
  ~ProbeProcess();

  void advance(Time now);
  [[nodiscard]] Time next_deadline() const;
  [[nodiscard]] const Setup& setup() const { return setup_; }
  /// Its last line on stderr, or why it cannot be run.
  [[nodiscard]] const std::string& note() const { return note_; }

 private:
  struct Stream {
    std::optional<EventLoop::Watch> watch;
    LineBuffer lines;
  };

  [[nodiscard]] Result<> start();
  void read(Stream& stream);
  void stop();

  EventLoop& loop_;
  Setup setup_;
  std::function<void(const GateSample&)> on_sample_;
  pid_t pid_ = 0;
  /// Killed, but perhaps stuck in a driver; it is not waited for, and no other is started meanwhile.
  pid_t unreaped_ = 0;
  Stream samples_;
  Stream notes_;
  std::string note_;
  Time started_ = kLongAgo;
  Time heard_ = kLongAgo;
  Time next_reap_ = kLongAgo;
};

}  // namespace berth
