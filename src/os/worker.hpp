#pragma once

#include <functional>
#include <future>
#include <memory>
#include <thread>

namespace berth {

/// A thread for calls that may never return. It is never joined: once its Worker is gone it finishes what it
/// was given and ends, so the work must own all that it touches.
class Worker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// The work is also destroyed on the thread. If it throws, the process logs why and exits.
  void run(std::function<void()> work);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

/// Runs one such call on a thread of its own. The future of std::async would wait for the thread when it is
/// destroyed.
[[nodiscard]] auto run_detached(auto work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

}  // namespace berth
