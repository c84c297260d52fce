#pragma once

#include <future>

#include "base/units.hpp"
#include "os/worker.hpp"

namespace berth {

/// Something to ask that may never answer, such as a frozen X server. It has at most one question open,
/// however long it hangs.
template <typename Answer>
class Source {
 public:
  /// `read` must own all that it touches.
  Source(std::string name, std::function<Result<Answer>()> read)
      : name_(std::move(name)), read_(std::move(read)) {}

  void ask() {
    // An answer that came too late describes the past, and is dropped.
    if (pending_.valid() && pending_.wait_for(Duration::zero()) != std::future_status::ready) return;
    pending_ = run_detached(read_);
  }

  /// Once after each ask().
  [[nodiscard]] Result<Answer> answer(Time deadline) {
    if (pending_.wait_until(deadline) == std::future_status::ready) return pending_.get();
    return fail(ErrorCode::timed_out, "{} does not answer", name_);
  }

 private:
  std::string name_;
  std::function<Result<Answer>()> read_;
  std::future<Result<Answer>> pending_;
};

}  // namespace berth
