#include "os/worker.hpp"

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "os/log.hpp"

namespace berth {

constexpr int kFailed = 125;

struct Worker::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::function<void()>> queued;
  bool dismissed = false;

  void serve() {
    for (;;) {
      std::vector<std::function<void()>> batch;
      {
        std::unique_lock lock(mutex);
        changed.wait(lock, [&] { return dismissed || !queued.empty(); });
        if (queued.empty()) return;
        batch.swap(queued);
      }
      for (const auto& work : batch) work();
    }
  }
};

Worker::Worker() : shared_(std::make_shared<Shared>()) {
  std::thread([shared = shared_] {
    try {
      shared->serve();
    } catch (const std::exception& error) {
      // Whoever waits for the work would wait for ever. The usual cause is a host that has no thread to
      // spare.
      log_line(std::string("a helper thread failed: ") + error.what());
      _exit(kFailed);
    }
  }).detach();
}

Worker::~Worker() {
  const std::lock_guard lock(shared_->mutex);
  shared_->dismissed = true;
  shared_->changed.notify_one();
}

void Worker::run(std::function<void()> work) {
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->queued.push_back(std::move(work));
  }
  shared_->changed.notify_one();
}

}  // namespace berth
