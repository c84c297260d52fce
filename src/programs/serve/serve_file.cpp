#include "programs/serve/serve_file.hpp"

#include <sys/stat.h>

namespace berth {

namespace {

std::array<std::int64_t, 4> stamp_of(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return {};
  return {static_cast<std::int64_t>(file.st_ino), file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
}

}  // namespace

ServeFile::Stamp ServeFile::stamp() const { return {stamp_of(path_), stamp_of(token_file_)}; }

Result<ServeSettings> ServeFile::read() {
  const std::string known_token_file = token_file_;
  when_read_ = stamp();
  auto settings = read_serve_file(path_, token_, token_file_);
  // The stamps must be from before the reading, or an edit during it would be missed.
  if (token_file_ == known_token_file) return settings;
  when_read_ = stamp();
  return read_serve_file(path_, token_, token_file_);
}

bool ServeFile::was_edited(Time now) {
  using namespace std::chrono_literals;
  if (now < next_look_) return false;
  const Stamp present = stamp();
  next_look_ = now + (present == when_read_ ? 1s : 200ms);
  return std::exchange(last_seen_, present) == present && present != when_read_;
}

}  // namespace berth
