// A lease in the hands of a program: holding, resizing and releasing it. reserve.cpp gets one.
#include <poll.h>
#include <sys/eventfd.h>

#include <array>

#include "api/lease/lease_state.hpp"
#include "job/job_environment.hpp"
#include "os/clock.hpp"
#include "os/signals.hpp"

namespace berth {
namespace {

Pressure level_named(const std::optional<std::string>& name) {
  return value_named<Pressure>(name.value_or("")).value_or(Pressure::normal);
}

Failure not_held() {
  return fail(ErrorCode::closed,
              "the lease has been released, or belongs to the process that forked this one; reserve another");
}

}  // namespace

Lease::State::State(Paths broker, Admission admission)
    : paths(std::move(broker)),
      granted(std::move(admission.granted)),
      tether(paths, std::move(admission.link), granted.lease),
      wakeup(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void Lease::State::stay_tied() {
  while (!released.stop_requested()) {
    std::array<pollfd, 2> ready{{{wakeup.get(), POLLIN, 0}, {-1, POLLIN, 0}}};
    Time deadline = kNever;
    {
      const std::lock_guard lock(tether_mutex);
      if (released.stop_requested()) return;
      while (const auto message = tether.poll(monotonic_now())) note(*message);
      ready[1].fd = tether.descriptor();
      deadline = tether.next_deadline();
    }
    report_pressure();
    poll(ready.data(), ready.size(), milliseconds_until(deadline));
    eventfd_t count = 0;
    eventfd_read(wakeup.get(), &count);
  }
}

void Lease::State::note(const BrokerMessage& message) {
  const auto* report = std::get_if<EventReport>(&message);
  if (report == nullptr || report->event.kind != EventKind::pressure) return;
  const Event& event = report->event;
  const std::lock_guard lock(mutex);
  // With nobody listening yet, only where things stand is worth keeping.
  if (!on_pressure) changes.clear();
  changes.push_back({level_named(event.from), level_named(event.to), event.fraction.value_or(0),
                     event.used_bytes.value_or(0), event.budget_bytes.value_or(0)});
}

void Lease::State::report_pressure() {
  std::unique_lock lock(mutex);
  if (!on_pressure) return;
  const auto callback = on_pressure;
  const std::vector<PressureChange> batch = std::exchange(changes, {});
  lock.unlock();
  for (const PressureChange& change : batch) {
    try {
      if (!released.stop_requested()) callback(change);
    } catch (...) {  // There is nobody on this thread to pass it to.
    }
  }
}

Lease::Lease(std::shared_ptr<State> state) : state_(std::move(state)) {
  // The program's signals are for its own threads.
  const BlockedSignals blocked;
  state_->thread = std::thread([state = state_] { state->stay_tied(); });
}

Lease::Lease(Lease&&) noexcept = default;

Lease& Lease::operator=(Lease&& other) noexcept {
  if (this == &other) return *this;
  release();
  state_ = std::move(other.state_);
  return *this;
}

Lease::~Lease() { release(); }

// In a forked child no lock may be touched: the thread that held it was not copied.
bool Lease::is_held() const noexcept {
  return state_ && state_->process == getpid() && !state_->released.stop_requested();
}

void Lease::release() noexcept {
  if (!is_held() || !state_->released.request_stop()) return;
  {
    const std::lock_guard lock(state_->tether_mutex);
    state_->tether.finish();
  }
  eventfd_write(state_->wakeup.get(), 1);
  if (state_->thread.get_id() == std::this_thread::get_id()) return state_->thread.detach();
  state_->thread.join();
  state_->tether.close();
}

std::string Lease::id() const { return is_held() ? format_lease_id(state_->current().lease.id) : ""; }

std::vector<LeasedDevice> Lease::devices() const {
  std::vector<LeasedDevice> devices;
  if (!is_held()) return devices;
  const Granted granted = state_->current();
  for (const GrantedDevice& device : granted.lease.devices)
    devices.push_back(
        {device.id, device.index, std::string(to_string(device.kind)), device.bytes, device.total_bytes});
  return devices;
}

std::uint64_t Lease::bytes() const {
  const std::vector<LeasedDevice> held = devices();
  return held.empty() ? 0 : std::ranges::min(held, {}, &LeasedDevice::bytes).bytes;
}

std::map<std::string, std::optional<std::string>> Lease::environment() const {
  std::map<std::string, std::optional<std::string>> environment;
  if (!is_held()) return environment;
  for (auto& [name, value] :
       lease_variables(Environment::inherited(), state_->current(), VisibleAs::automatic))
    environment[name] = std::move(value);
  return environment;
}

Result<> Lease::resize(const Amount& vram, const WaitOptions& options) {
  if (!is_held()) return not_held();
  const std::shared_ptr<State> state = state_;
  const auto size = size_of(vram);
  if (!size) return fail(size.error());
  if (state->resizing.exchange(true))
    return fail(ErrorCode::invalid, "{} is being resized by another thread; let that end first", id());
  const std::unique_ptr<State, void (*)(State*)> resizing(state.get(),
                                                          [](State* done) { done->resizing = false; });

  // On a connection of its own, so that the lease's is never in two threads' hands.
  const Acquire request{.terms = {.size = *size}, .resizes = state->current().lease.id};
  // First a try that nothing can stop: a shrink cannot be taken back, so its answer must be heard.
  auto admission = wait_as_library(state->paths, request, {.timeout = {}, .profile = options.profile},
                                   state->released.get_token());
  if (!admission && admission.error().code == ErrorCode::busy && options.timeout > Duration::zero()) {
    admission = wait_as_library(state->paths, request, options, state->released.get_token());
  }
  if (!admission) return state->released.stop_requested() ? not_held() : fail(std::move(admission.error()));
  const std::scoped_lock lock(state->tether_mutex, state->mutex);
  state->granted = std::move(admission->granted);
  state->tether.update(state->granted.lease);
  return {};
}

void Lease::on_pressure(std::function<void(const PressureChange&)> callback) {
  if (!is_held()) return;
  {
    const std::lock_guard lock(state_->mutex);
    state_->on_pressure.swap(callback);
  }
  eventfd_write(state_->wakeup.get(), 1);
}

}  // namespace berth
