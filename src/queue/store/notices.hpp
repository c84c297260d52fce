#pragma once

#include "os/mark.hpp"
#include "os/sqlite/database.hpp"

namespace berth {

/// A command of the user's that is to be run, because jobs have ended.
struct DueCommand {
  /// It names the file which shows that the command has been started.
  Token token = 0;
  std::vector<std::string> arguments;
  std::string folder;
  std::vector<std::string> environment;
  std::uint32_t umask = 022;
  std::string input;
  /// Else it is an [[on_event]] command.
  bool is_on_done = false;
};

/// The commands that are due. Each is stored in the same transaction as the ends that it tells of.
class Notices {
 public:
  explicit Notices(Database& database) : database_(database) {}

  void add(const DueCommand& command);
  /// One that cannot be read back comes with no arguments.
  [[nodiscard]] std::optional<DueCommand> first();
  void remove_first();
  [[nodiscard]] std::uint64_t count();

 private:
  Database& database_;
};

}  // namespace berth
