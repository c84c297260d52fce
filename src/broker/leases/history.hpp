#pragma once

#include <functional>

#include "broker/leases/holding.hpp"

namespace berth {

/// The leases that have ended, in two files that take turns: a line for each, with a checksum and its JSON.
/// Nothing of it is kept in memory, and a damaged line costs only itself.
class History {
 public:
  explicit History(const std::string& state_folder)
      : path_(state_folder + "/history"), older_path_(path_ + ".old") {}

  /// Leaves out parts of other leases, and a library's leases of under a second.
  void add(const Holding& ended, Time now);
  /// Writes what was added. Not before the store has erased those leases, or a broker that is killed in
  /// between would have them recorded twice.
  void flush();
  /// A function that reads the files and returns an encoded HistoryReply. It owns all that it uses, so that
  /// it can
  /// run on another thread.
  [[nodiscard]] std::function<std::string()> reply_maker(size_t limit) const;

 private:
  [[nodiscard]] bool append(std::string lines);

  std::string path_;
  std::string older_path_;
  std::string unwritten_;
  Fd file_;
  size_t size_ = 0;
  bool is_failing_ = false;
};

}  // namespace berth
