#include "job/learned_peaks.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/hash.hpp"
#include "codec/codec.hpp"
#include "job/command.hpp"
#include "os/clock.hpp"
#include "os/file.hpp"
#include "os/file_lock.hpp"
#include "os/mark.hpp"
#include "os/paths.hpp"
#include "protocol/fields.hpp"

namespace berth {
namespace {

constexpr size_t kMaxPeaks = 10'000;
constexpr size_t kRecentRunsKept = 3;
constexpr const char* kRecentSuffix = ".recent";
// Listing the folder for every new command would be slow on NFS.
constexpr CommandKey kCommandsPerCount = 256;

// Of two jobs that end together, the lower peak must not be written last. A holder that is stuck is not
// waited for.
constexpr Duration kPeaksLockPatience = std::chrono::seconds(2);

}  // namespace

void fields(auto& field, RecentRuns& runs) {
  field("peaks", runs.peaks)("surges", runs.surges)("appetite", runs.appetite);
}

CommandKey command_key(std::string_view folder, const std::vector<std::string>& arguments) {
  StableHash hash;
  hash.add(folder);
  for (const std::string& argument : arguments) hash.add(argument);
  return hash.value();
}

CommandKey program_key(std::string_view folder, const std::vector<std::string>& arguments) {
  const std::string script = script_of(arguments);
  return StableHash()
      .add("any options")
      .add(folder)
      .add(script.empty() ? program_of(arguments) : script)
      .value();
}

LearnedPeaks::LearnedPeaks() : folder_(user_state_folder() + "/peaks") {}

std::string LearnedPeaks::path_of(CommandKey command) const {
  return formatted("{}/{:016x}", folder_, command);
}

std::optional<Bytes> LearnedPeaks::find(CommandKey command) const {
  const auto peak = read_number(path_of(command));
  return peak > 0 && peak <= kMaxBytes ? peak : std::nullopt;
}

ChosenSize LearnedPeaks::size_for(const SizeQuestion& job) const {
  // Only a job that can run again may go by what its program needed with other options.
  const RecentRuns runs = !job.is_capped      ? RecentRuns()
                          : job.can_run_again ? recent(job.keys)
                                              : recent_of(job.keys.command);
  return choose_size(job, find(job.keys.command), runs.peaks);
}

bool LearnedPeaks::learn(CommandKey command, const Measurement& run) {
  if (!peak_to_learn(run, find(command)) || !make_folder(folder_)) return false;
  const auto lock = try_lock_file(folder_ + ".lock", monotonic_now() + kPeaksLockPatience);
  const auto peak = peak_to_learn(run, find(command));
  return peak && save(command, path_of(command), formatted("{}\n", *peak));
}

bool LearnedPeaks::save(CommandKey key, const std::string& path, std::string_view content) {
  if (key % kCommandsPerCount == 0) forget_oldest();
  const std::string draft = formatted("{}.{:x}", path, new_token(""));
  Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const bool is_saved = file && write_all(file.get(), content) && close(file.release()) == 0 &&
                        std::rename(draft.c_str(), path.c_str()) == 0;
  if (!is_saved) unlink(draft.c_str());
  return is_saved;
}

RecentRuns LearnedPeaks::recent_of(CommandKey key) const {
  RecentRuns runs = decode_as<RecentRuns>(Format::json, read_file(path_of(key) + kRecentSuffix).value_or(""))
                        .value_or(RecentRuns());
  std::erase_if(runs.peaks, [](Bytes peak) { return peak == 0 || peak > kMaxBytes; });
  std::erase_if(runs.surges, [](double surge) { return surge < 1; });
  return runs;
}

RecentRuns LearnedPeaks::recent(SizeKeys keys) const {
  RecentRuns runs = recent_of(keys.command);
  if (runs.peaks.empty()) runs.peaks = recent_of(keys.program).peaks;
  if (runs.surges.empty()) runs.surges = recent_of(keys.program).surges;
  return runs;
}

void LearnedPeaks::note_recent(SizeKeys keys, std::optional<Bytes> peak, std::optional<double> surge) {
  if (!make_folder(folder_)) return;
  const auto lock = try_lock_file(folder_ + ".lock", monotonic_now() + kPeaksLockPatience);
  const auto append = [](auto& list, const auto& value) {
    if (value) list.push_back(*value);
    if (list.size() > kRecentRunsKept) list.erase(list.begin());
  };
  for (const CommandKey key : {keys.command, keys.program}) {
    RecentRuns runs = recent_of(key);
    append(runs.peaks, peak);
    append(runs.surges, surge);
    save(key, path_of(key) + kRecentSuffix, to_json(runs));
  }
}

void LearnedPeaks::note_appetite(JobKind kind, const Appetite& appetite) {
  if (!make_folder(folder_)) return;
  const auto lock = try_lock_file(folder_ + ".lock", monotonic_now() + kPeaksLockPatience);
  RecentRuns runs = recent_of(kind);
  runs.appetite = appetite;
  save(kind, path_of(kind) + kRecentSuffix, to_json(runs));
}

std::int64_t LearnedPeaks::changed_ms() const {
  struct stat folder {};
  stat(folder_.c_str(), &folder);
  return folder.st_mtim.tv_sec * 1000 + folder.st_mtim.tv_nsec / 1'000'000;
}

bool LearnedPeaks::forget(SizeKeys keys) {
  unlink((path_of(keys.program) + kRecentSuffix).c_str());
  const bool had_recent = unlink((path_of(keys.command) + kRecentSuffix).c_str()) == 0;
  return unlink(path_of(keys.command).c_str()) == 0 || had_recent;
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
    count += unlink(formatted("{}/{}", folder_, name).c_str()) == 0 && !name.ends_with(kRecentSuffix) ? 1 : 0;
  return count;
}

}  // namespace berth
