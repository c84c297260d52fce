#include "os/event_loop.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <cerrno>
#include <span>
#include <system_error>

#include "os/clock.hpp"

namespace berth {
namespace {

constexpr std::uint64_t kMailboxKey = 0;

void control(int epoll, int operation, int descriptor, std::uint32_t events, std::uint64_t key) {
  epoll_event event{events, {.u64 = key}};
  if (epoll_ctl(epoll, operation, descriptor, &event) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot watch a descriptor");
  }
}

}  // namespace

Mailbox::Mailbox() : wakeup_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void Mailbox::post(std::function<void()> work) {
  {
    const std::lock_guard lock(mutex_);
    posted_.push_back(std::move(work));
    if (posted_.size() > 1) return;
  }
  eventfd_write(wakeup_.get(), 1);
}

void Mailbox::run_posted() {
  std::vector<std::function<void()>> batch;
  {
    const std::lock_guard lock(mutex_);
    batch.swap(posted_);
  }
  for (const auto& work : batch) work();
}

EventLoop::Watch::Watch(EventLoop& loop, Fd descriptor, Handler on_ready)
    : loop_(loop), descriptor_(std::move(descriptor)), key_(loop.next_key_++), events_(EPOLLIN) {
  control(loop_.epoll_.get(), EPOLL_CTL_ADD, descriptor_.get(), events_, key_);
  loop_.handlers_.emplace(key_, std::move(on_ready));
}

EventLoop::Watch::~Watch() {
  // Closing alone would not do while a child that is being started still shares the descriptor.
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, descriptor_.get(), nullptr);
  loop_.handlers_.erase(key_);
}

void EventLoop::Watch::wait_for(bool readable, bool writable, bool peer_closes) {
  const std::uint32_t events =
      (readable ? EPOLLIN : 0U) | (writable ? EPOLLOUT : 0U) | (peer_closes ? EPOLLRDHUP : 0U);
  if (std::exchange(events_, events) == events) return;
  control(loop_.epoll_.get(), EPOLL_CTL_MOD, descriptor_.get(), events, key_);
}

EventLoop::EventLoop() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  // Edge-triggered, so the counter never has to be read back.
  control(epoll_.get(), EPOLL_CTL_ADD, mailbox_->wakeup_.get(), EPOLLIN | EPOLLET, kMailboxKey);
}

void EventLoop::run_once(Time deadline) {
  std::array<epoll_event, 256> events;  // NOLINT(*-member-init): filled by epoll_wait
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), milliseconds_until(deadline));
  for (const epoll_event& event : std::span(events).first(static_cast<size_t>(std::max(count, 0)))) {
    const std::uint64_t key = event.data.u64;
    if (key == kMailboxKey) {
      mailbox_->run_posted();
    } else if (const auto found = handlers_.find(key); found != handlers_.end()) {
      // A copy, since the handler may destroy its own watch.
      Handler(found->second)();
    }
  }
}

}  // namespace berth
