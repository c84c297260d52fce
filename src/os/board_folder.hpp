#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "os/file.hpp"

namespace berth {

/// The files through which the brokers of a host see each other. Each broker has one, which it replaces as a
/// whole. They lie directly in a sticky folder of root's, since the maker of a folder could remove them.
class BoardFolder {
 public:
  /// One file of another broker's, as it is now.
  struct File {
    std::string name;
    uid_t owner = 0;
    /// Empty if it is gone, or could not be read.
    std::optional<std::string> text;
    /// Why it was not read. It reads on from "its entry".
    std::string problem;
    /// Its broker has written it since it was last read, and that text cannot be had.
    bool was_missed = false;
  };

  /// BERTH_BOARD, or else /dev/shm.
  [[nodiscard]] static std::string path();

  /// `key` is the same for a broker and for the one that takes over its leases.
  BoardFolder(std::uint64_t key, size_t max_file_bytes);

  /// Readable when there is news. It is -1 if the kernel has no watch to spare.
  [[nodiscard]] int descriptor() const { return changes_.get(); }
  [[nodiscard]] const std::string& own_name() const { return own_name_; }
  /// Why the board cannot be used, if it cannot.
  [[nodiscard]] const std::optional<Error>& problem() const { return problem_; }

  /// Every other broker that reads its news from now on gets this text.
  void publish(std::string_view text);
  /// A cleaner or logind has removed this broker's file.
  [[nodiscard]] bool has_lost_own_file() const;
  /// The files that have changed since the last call. Now and then, `looks_at_all` finds those that are gone.
  [[nodiscard]] std::vector<File> take_news(bool looks_at_all);
  /// Removes a file of this user's, and tells the others that they have missed nothing.
  void remove(const std::string& name);

 private:
  struct Known {
    uid_t owner = 0;
    size_t bytes = 0;
    ino_t inode = 0;
  };

  void open_folder();
  [[nodiscard]] std::string new_name() const;
  [[nodiscard]] bool write_as(const std::string& name, std::string_view text);
  /// By name: whether a broker is known to have written it. Empty if the kernel has lost count.
  [[nodiscard]] std::optional<std::map<std::string, bool>> take_events();
  void list_changes(std::map<std::string, bool>& changed) const;
  [[nodiscard]] File read(const std::string& name);

  std::string own_prefix_;
  size_t max_file_bytes_;
  Fd folder_;
  Fd changes_;
  std::string own_name_;
  bool has_published_ = false;
  bool must_list_ = true;
  std::map<std::string, Known> known_;
  std::optional<Error> problem_;
};

}  // namespace berth
