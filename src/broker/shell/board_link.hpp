#pragma once

#include "broker/core.hpp"
#include "os/board_folder.hpp"
#include "os/event_loop.hpp"

namespace berth {

/// Carries entries between the core and the board's folder.
class BoardLink {
 public:
  BoardLink(EventLoop& loop, Core& core);

  /// Passes on the others' news. An idle broker neither reads nor wakes for it.
  void before_turn();
  /// Publishes this broker's entry, and then passes on what the others have published meanwhile.
  void exchange();
  /// It has bookings on the board, which it must be there to write again if they are removed.
  [[nodiscard]] bool has_bookings() const { return !core_.board.published.bookings.empty(); }
  [[nodiscard]] Time next_deadline() const;
  /// Takes the entry away, unless it holds something.
  void close();

 private:
  void read_news(bool looks_at_all);
  void publish();

  Core& core_;
  BoardFolder folder_;
  std::optional<EventLoop::Watch> news_;
  bool is_listening_ = true;
  bool has_heard_ = false;
  Time looked_at_all_ = kLongAgo;
};

}  // namespace berth
