// The public types, over State. Calls copy their reference to it: whoever they wake may destroy the
// controller.
#include "berth/controller.hpp"
#include "api/controller/state.hpp"

namespace berth {

using controller_detail::doubt;
using controller_detail::State;

/// Shared with the callback, so that the coroutine's frame can go first.
struct controller_detail::Continuation {
  std::shared_ptr<State> state;
  TaskRequest task;
  AdmitOptions options;
  std::atomic<LeaseId> id = 0;
  /// Whoever takes it, the callback or the destructor, decides the coroutine's fate.
  std::atomic<void*> coroutine = nullptr;
  std::optional<Result<Grant>> outcome;
};

namespace {

Failure not_held(std::string_view action) {
  return fail(ErrorCode::closed,
              "a grant that was released or moved from cannot {}; do that while it is held", action);
}

}  // namespace

Grant& Grant::operator=(Grant&& other) noexcept {
  if (this == &other) return *this;
  release();
  state_ = std::move(other.state_);
  ticket_ = other.ticket_;
  return *this;
}

std::string_view Grant::device_id() const noexcept {
  return state_ ? std::string_view(state_->device_id(ticket_.device)) : std::string_view();
}

Result<> Grant::freeze(std::uint64_t resident_bytes) {
  if (!state_) return not_held("be frozen");
  if (resident_bytes > ticket_.bytes) {
    return fail(
        ErrorCode::invalid,
        "a grant of {} bytes cannot keep {}: freezing only shrinks; keep less, or ask for more at the start",
        ticket_.bytes, resident_bytes);
  }
  state_->freeze(ticket_, resident_bytes);
  ticket_.bytes = resident_bytes;
  ticket_.frozen = true;
  return {};
}

Result<> Grant::close_device(std::string_view reason) const {
  if (!state_) return not_held("close its device");
  return state_->report(doubt(reason, {state_->device_id(ticket_.device)}));
}

Result<> Grant::close_all_devices(std::string_view reason) const {
  if (!state_) return not_held("close the devices");
  return state_->report(doubt(reason));
}

void Grant::release() noexcept {
  if (const auto state = std::move(state_)) state->release(ticket_);
}

PendingGrant::~PendingGrant() {
  if (continuation_ && continuation_->coroutine.exchange(nullptr) != nullptr)
    continuation_->state->cancel(continuation_->id);
}

bool PendingGrant::await_suspend(std::coroutine_handle<> coroutine) {
  // Once it is queued, the coroutine may be resumed and this object destroyed.
  const auto shared = continuation_;
  shared->coroutine = coroutine.address();
  const auto resume = [shared](Result<Grant> outcome) {
    void* address = shared->coroutine.exchange(nullptr);
    if (address == nullptr) return;
    shared->outcome = std::move(outcome);
    std::coroutine_handle<>::from_address(address).resume();
  };
  auto outcome = shared->state->submit(shared->task, shared->options, resume, true, shared->id);
  if (!outcome) return true;
  shared->coroutine = nullptr;
  shared->outcome = std::move(outcome);
  return false;
}

Result<Grant> PendingGrant::await_resume() { return std::move(*continuation_->outcome); }

Result<Controller> Controller::make(ControllerSettings settings) {
  auto state = State::make(std::move(settings));
  if (!state) return fail(state.error());
  return Controller(std::move(*state));
}

Controller& Controller::operator=(Controller&& other) noexcept {
  Controller old(std::move(other));
  state_.swap(old.state_);
  return *this;
}

Controller::~Controller() {
  if (state_) state_->shut_down();
}

Result<Grant> Controller::admit(const TaskRequest& task, const AdmitOptions& options) {
  return State::admit(state_, task, options);
}

Result<Grant> Controller::try_admit(const TaskRequest& task) {
  return admit(task, {.timeout = Duration::zero()});
}

Result<std::uint64_t> Controller::submit(const TaskRequest& task, Callback callback,
                                         const AdmitOptions& options) {
  if (!callback)
    return fail(ErrorCode::invalid, "the callback is empty, so nothing could take the grant; give one");
  std::atomic<LeaseId> id = 0;
  const auto refusal = std::shared_ptr(state_)->submit(task, options, std::move(callback), false, id);
  if (refusal) return fail(refusal->error());
  return id.load();
}

PendingGrant Controller::admit_async(const TaskRequest& task, const AdmitOptions& options) {
  auto continuation = std::make_shared<controller_detail::Continuation>();
  continuation->state = state_;
  continuation->task = task;
  continuation->options = options;
  return PendingGrant(std::move(continuation));
}

bool Controller::cancel(std::uint64_t request_id) { return std::shared_ptr(state_)->cancel(request_id); }

Result<> Controller::close_device(std::string_view device_id, std::string_view reason) {
  return report(doubt(reason, {std::string(device_id)}));
}

void Controller::close_all_devices(std::string_view reason) {
  ensure(report(doubt(reason)).has_value(), "a fault that names no unknown device");
}

Result<> Controller::report(const Fault& fault) { return std::shared_ptr(state_)->report(fault); }

Result<> Controller::reopen_device(std::string_view device_id) {
  return std::shared_ptr(state_)->reopen(device_id);
}

void Controller::close() { std::shared_ptr(state_)->close(); }

Result<> Controller::drain(std::chrono::steady_clock::time_point deadline) {
  return std::shared_ptr(state_)->drain(deadline);
}

ControllerSnapshot Controller::snapshot() const { return state_->snapshot(); }

}  // namespace berth
