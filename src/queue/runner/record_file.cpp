#include "queue/runner/record_file.hpp"

#include <unistd.h>

#include "queue/fields.hpp"

namespace berth {
namespace {

constexpr size_t kRecordBytes = 2048;
constexpr size_t kMaxWhyBytes = 1024;

}  // namespace

bool write_record(int file, AttemptRecord record) {
  record.outcome.why.resize(std::min(record.outcome.why.size(), kMaxWhyBytes));
  std::string bytes = pack(record);
  ensure(bytes.size() <= kRecordBytes, "a record fits its file");
  bytes.resize(kRecordBytes);
  return pwrite(file, bytes.data(), bytes.size(), 0) == static_cast<ssize_t>(bytes.size());
}

std::optional<AttemptRecord> read_record(const std::string& path, Token token) {
  const auto bytes = read_file(path, kRecordBytes);
  auto record = bytes ? unpack<AttemptRecord>(*bytes) : std::nullopt;
  if (record && record->token != token) record.reset();
  return record;
}

}  // namespace berth
