#include "job/learned_peaks.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "base/hash.hpp"
#include "os/file.hpp"
#include "os/file_lock.hpp"
#include "os/mark.hpp"
#include "os/paths.hpp"

namespace berth {
namespace {

constexpr size_t kMaxPeaks = 10'000;
// Listing the folder for every new command would be slow on NFS.
constexpr CommandKey kCommandsPerCount = 256;

// Of two jobs that end together, the lower peak must not be written last. A holder that is stuck is not
// waited for.
Fd lock_briefly(const std::string& path) {
  for (int tries_left = 1000;; --tries_left) {
    Result<Fd> lock = try_lock_file(path);
    if (!lock || *lock || tries_left == 0) return lock ? std::move(*lock) : Fd();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace

CommandKey command_key(std::string_view folder, const std::vector<std::string>& arguments) {
  StableHash hash;
  hash.add(folder);
  for (const std::string& argument : arguments) hash.add(argument);
  return hash.value();
}

LearnedPeaks::LearnedPeaks() : folder_(user_state_folder() + "/peaks") {}

std::string LearnedPeaks::path_of(CommandKey command) const {
  return formatted("{}/{:016x}", folder_, command);
}

std::optional<Bytes> LearnedPeaks::find(CommandKey command) const {
  const auto peak = read_number(path_of(command));
  return peak > 0 && peak <= kMaxBytes ? peak : std::nullopt;
}

bool LearnedPeaks::learn(CommandKey command, const Measurement& run) {
  if (!peak_to_learn(run, find(command)) || !make_folder(folder_)) return false;
  const Fd lock = lock_briefly(folder_ + ".lock");
  const auto peak = peak_to_learn(run, find(command));
  if (!peak) return false;
  if (command % kCommandsPerCount == 0) forget_oldest();
  const std::string draft = formatted("{}.{:x}", path_of(command), new_token(""));
  Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const bool is_saved = file && write_all(file.get(), formatted("{}\n", *peak)) &&
                        close(file.release()) == 0 &&
                        std::rename(draft.c_str(), path_of(command).c_str()) == 0;
  if (!is_saved) unlink(draft.c_str());
  return is_saved;
}

void LearnedPeaks::forget_oldest() {
  const std::vector<std::string> names = list_folder(folder_);
  if (names.size() <= kMaxPeaks) return;
  std::vector<std::pair<time_t, std::string>> by_age;
  for (const std::string& name : names) {
    std::string path = formatted("{}/{}", folder_, name);
    struct stat file {};
    stat(path.c_str(), &file);
    by_age.emplace_back(file.st_mtime, std::move(path));
  }
  std::ranges::sort(by_age);
  by_age.resize(by_age.size() - kMaxPeaks);
  for (const auto& [time, path] : by_age) unlink(path.c_str());
}

size_t LearnedPeaks::forget_all() {
  size_t count = 0;
  for (const std::string& name : list_folder(folder_))
    count += unlink(formatted("{}/{}", folder_, name).c_str()) == 0 ? 1 : 0;
  return count;
}

}  // namespace berth
