#include "queue/runner/record_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "queue/fields.hpp"

namespace berth {
namespace {

constexpr size_t kRecordBytes = 2048;
constexpr size_t kMaxWhyBytes = 704;
constexpr size_t kMaxTakenByBytes = 400;

}  // namespace

Fd open_record(const QueuePaths& paths, std::uint32_t slot) {
  const auto try_open = [&] {
    return Fd(open(paths.record_in(slot).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  };
  Fd file = try_open();
  if (file || errno != ENOENT) return file;
  mkdir(paths.attempts_folder().c_str(), 0700);
  return try_open();
}

bool write_record(int file, AttemptRecord record) {
  record.outcome.why.resize(std::min(record.outcome.why.size(), kMaxWhyBytes));
  std::string& taken_by = record.outcome.shortfall.taken_by;
  taken_by.resize(std::min(taken_by.size(), kMaxTakenByBytes));
  std::string bytes = pack(record);
  ensure(bytes.size() <= kRecordBytes, "a record fits its file");
  bytes.resize(kRecordBytes);
  return pwrite(file, bytes.data(), bytes.size(), 0) == static_cast<ssize_t>(bytes.size());
}

std::optional<AttemptRecord> read_record(const std::string& path, Token token) {
  const auto bytes = read_file(path, kRecordBytes);
  if (!bytes && errno != ENOENT) throw CannotLook(path);
  auto record = bytes ? unpack<AttemptRecord>(*bytes) : std::nullopt;
  if (record && record->token != token) record.reset();
  return record;
}

}  // namespace berth
