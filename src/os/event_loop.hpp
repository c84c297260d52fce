#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "os/file.hpp"

namespace berth {

/// Lets other threads run work on the loop. They may outlive the loop; the work is then never run.
class Mailbox {
 public:
  Mailbox();
  void post(std::function<void()> work);

 private:
  friend class EventLoop;
  void run_posted();

  Fd wakeup_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
};

/// epoll, a turn at a time. The caller owns the loop around it, and so can batch what one turn produced.
class EventLoop {
 public:
  using Handler = std::function<void()>;

  /// Owns a descriptor and calls its handler while it lives. A handler may destroy any watch, its own too.
  class Watch {
   public:
    Watch(EventLoop& loop, Fd descriptor, Handler on_ready);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    [[nodiscard]] int descriptor() const { return descriptor_.get(); }
    /// Readable alone, to begin with. A hang-up is always reported. `peer_closes` also reports that the
    /// other end of a socket has closed its side, while what it sent before is left unread.
    void wait_for(bool readable, bool writable, bool peer_closes = false);

   private:
    EventLoop& loop_;
    Fd descriptor_;
    std::uint64_t key_;
    std::uint32_t events_;
  };

  EventLoop();
  [[nodiscard]] const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }
  /// Waits until something is ready or the deadline comes, and runs the handlers.
  void run_once(Time deadline);

 private:
  Fd epoll_;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::unordered_map<std::uint64_t, Handler> handlers_;
  std::uint64_t next_key_ = 1;
};

}  // namespace berth
