#pragma once

#include <functional>
#include <memory>

namespace berth {

/// A thread for calls that may never return. It is never joined: once its Worker is gone it finishes what it
/// was given and ends, so the work must own all that it touches.
class Worker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  Worker(Worker&&) = delete;
  Worker& operator=(Worker&&) = delete;
  ~Worker();

  /// The work is also destroyed on the thread. If it throws, the process logs why and exits.
  void run(std::function<void()> work);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace berth
