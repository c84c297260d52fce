#include "broker/shell/config_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "os/file.hpp"

namespace berth {

ConfigFile::ConfigFile(std::string path, std::string copy_path)
    : path_(std::move(path)), copy_path_(std::move(copy_path)) {
  reload();
  if (problem_) config_ = load_config(copy_path_).value_or(Config{});
}

std::optional<Config> ConfigFile::reload() {
  struct stat file {};
  Stamp stamp{};
  if (stat(path_.c_str(), &file) == 0) {
    stamp = {static_cast<std::int64_t>(file.st_ino), file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
  }
  // A bad file is read every time: its cure, such as a new group, may lie outside it.
  if (std::exchange(stamp_, stamp) == stamp && !problem_) return std::nullopt;
  auto loaded = load_config(path_);
  if (!loaded) {
    problem_ = std::move(loaded.error());
    return std::nullopt;
  }
  problem_.reset();
  unlink(copy_path_.c_str());
  if (const auto text = read_file(path_, 1U << 20U)) {
    write_all(Fd(open(copy_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)).get(), *text);
  }
  return std::exchange(config_, std::move(*loaded));
}

}  // namespace berth
