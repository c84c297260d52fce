#pragma once

#include "programs/top/log_view.hpp"
#include "programs/top/overview.hpp"
#include "ui/status_feed.hpp"

namespace berth {

/// What `berth top` does with statuses and keys. It changes nothing itself: its keys run `berth`.
class Top {
 public:
  Top(EventLoop& loop, Terminal& terminal, Duration interval);

  void on_key(Key key);
  void on_resize();
  /// Asks and draws, where either is due.
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const {
    return std::min(feed_.next_deadline(), usage_line_.next_deadline());
  }
  [[nodiscard]] bool is_done() const { return is_done_; }

 private:
  /// The row that a key was pressed on, which may have moved or gone by the time of the answer.
  struct Subject {
    std::string id;
    /// With its name.
    std::string title;
    Uid uid = 0;
    bool is_submitted = false;
    /// Of a waiter.
    std::optional<int> priority;
  };
  struct Question {
    enum class Kind : std::uint8_t { cancel, priority };
    Kind kind = Kind::cancel;
    Subject subject;
    std::string typed;
  };

  void on_overview_key(Key key);
  void on_answer_key(Key key);
  void act(Key key, const Subject& subject);
  void open_log(const Subject& subject);
  /// `on_success` gets the output; a failure is shown.
  void run_berth(std::vector<std::string> arguments, std::function<void(std::string_view)> on_success);
  void list_enough_waiters();
  void show_usage();
  [[nodiscard]] std::optional<Subject> selected();
  [[nodiscard]] std::optional<FootLine> remark() const;
  void tell(std::string text, Pen pen);

  EventLoop& loop_;
  Terminal& terminal_;
  Overview overview_;
  StatusFeed feed_;
  BrokerLine usage_line_{loop_};
  bool shows_usage_ = false;
  std::optional<Result<std::vector<UsageRow>>> usage_;
  std::optional<Question> question_;
  std::optional<LogView> log_;
  std::optional<FootLine> told_;
  std::uint32_t waiters_listed_ = 0;
  bool is_stale_ = true;
  bool is_done_ = false;
};

}  // namespace berth
