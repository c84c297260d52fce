// What the fake NVML and CUDA libraries serve. nvml.cpp describes the files.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace fake {

using Words = std::map<std::string, std::string>;

struct Holder {
  std::uint64_t bytes = 0;
  std::string kinds;
};

struct State {
  Words driver;
  std::vector<Words> gpus;
  std::map<std::pair<std::uint32_t, size_t>, Holder> holders;
};

inline std::string path_of(const char* name) {
  const char* folder = std::getenv("FAKE_NVML_DIR");
  return std::string(folder == nullptr ? "/nonexistent" : folder) + '/' + name;
}

inline std::uint64_t number(const Words& words, const char* key) {
  const auto found = words.find(key);
  return found == words.end() ? 0 : std::stoull(found->second);
}

inline int code(const Words& words, const char* key) { return static_cast<int>(number(words, key)); }

inline std::shared_ptr<const State> parse_state() {
  auto state = std::make_shared<State>();
  std::ifstream lines(path_of("state"));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream stream(line);
    std::string word;
    stream >> word;
    Words& words = word == "gpu" ? state->gpus.emplace_back() : state->driver;
    while (stream >> word) words[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  std::ifstream holders(path_of("holders"));
  std::uint32_t pid = 0;
  size_t gpu = 0;
  for (Holder holder; holders >> pid >> gpu >> holder.bytes >> holder.kinds;)
    state->holders[{pid, gpu}] = holder;
  return state;
}

inline std::shared_ptr<const State> current_state() {
  static const std::vector<std::string> paths{path_of("state"), path_of("holders")};
  static std::mutex mutex;
  static std::shared_ptr<const State> state;
  static std::vector<std::int64_t> parsed_version;
  std::vector<std::int64_t> version;
  for (const std::string& path : paths) {
    struct stat file {};
    stat(path.c_str(), &file);
    // The tests give each state a later time than the last, since inode numbers come back.
    version.insert(version.end(), {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec});
  }
  const std::lock_guard lock(mutex);
  if (version != parsed_version) state = parse_state();
  parsed_version = version;
  return state;
}

/// A real driver knows each process by the host's pid. In a container, FAKE_HOST_PROC names the host's /proc.
inline std::string host_proc() {
  const char* folder = std::getenv("FAKE_HOST_PROC");
  return folder == nullptr ? "/proc" : folder;
}

inline bool is_alive(std::uint32_t pid) {
  std::ifstream file(host_proc() + '/' + std::to_string(pid) + "/stat");
  std::string line;
  if (std::getline(file, line)) return line[line.rfind(')') + 2] != 'Z';
  // A real driver also lists the processes that hidepid hides.
  return host_proc() == "/proc" && kill(static_cast<pid_t>(pid), 0) != 0 && errno == EPERM;
}

/// All that is in use on the card of that line.
inline std::uint64_t used_on(const State& state, size_t gpu) {
  std::uint64_t used = number(state.gpus[gpu], "unlisted");
  for (const auto& [key, holder] : state.holders) {
    if (key.second == gpu && is_alive(key.first)) used += holder.bytes;
  }
  return used;
}

}  // namespace fake
