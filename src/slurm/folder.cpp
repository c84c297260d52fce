#include "slurm/folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/file.hpp"
#include "os/mark.hpp"
#include "os/paths.hpp"
#include "slurm/fields.hpp"
#include "slurm/format_one.hpp"

namespace berth::slurm {
namespace {

// Each file begins with one of these. MessagePack follows in formats 2 and 3, and the same field lists read
// both.
constexpr std::string_view kFormatLine = "berth-slurm 3\n";
constexpr std::string_view kFormatTwoLine = "berth-slurm 2\n";
constexpr std::string_view kFormatOneLine = "berth-slurm 1\n";
constexpr size_t kMaxFileBytes = 1U << 30U;
// The same for every job: what differs reaches it as arguments, which no shell reads.
constexpr std::string_view kScript = "#!/bin/sh\nexec \"$@\"\n";

template <typename T>
std::string file_of(const T& value) {
  return std::string(kFormatLine) + pack(value);
}

void sync_folder(const std::string& path) { fsync(Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC)).get()); }

}  // namespace

Result<bool> Folder::put(const std::string& name, std::string_view text, IfThere if_there) const {
  const std::string path = formatted("{}/{}", path_, name);
  const std::string draft = formatted("{}.{:x}", path, new_token(""));
  Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  Result<bool> placed = true;
  if (!file || !write_all(file.get(), text) || fsync(file.get()) != 0 || close(file.release()) != 0) {
    placed = system_failure("write " + path);
  } else if (if_there == IfThere::replace) {
    if (std::rename(draft.c_str(), path.c_str()) != 0) placed = system_failure("write " + path);
  } else if (link(draft.c_str(), path.c_str()) != 0) {
    placed = errno == EEXIST ? Result<bool>(false) : system_failure("write " + path);
  }
  unlink(draft.c_str());
  sync_folder(path_);
  return placed;
}

template <typename T>
Result<std::optional<T>> Folder::get(const std::string& name) const {
  const std::string path = formatted("{}/{}", path_, name);
  const auto text = read_file(path, kMaxFileBytes);
  if (!text && errno == ENOENT) return std::nullopt;
  if (!text) return system_failure("read " + path);
  const std::string_view body = std::string_view(*text).substr(text->find('\n') + 1);
  const bool is_packed = text->starts_with(kFormatLine) || text->starts_with(kFormatTwoLine);
  if (auto value = is_packed ? unpack<T>(body) : std::nullopt) return value;
  if (T value; text->starts_with(kFormatOneLine) && read_format_one(body, value)) return value;
  return fail(ErrorCode::invalid, "{} is damaged, or from a newer berth; use the same version on every host",
              printable(path));
}

Result<Folder> Folder::create(const Submission& submission) {
  const std::string parent = user_state_folder() + "/slurm";
  if (auto made = ensure_own_folder(parent); !made) return fail(std::move(made.error()));
  Folder folder(formatted("{}/{:x}{:x}", parent, wall_now_ms(), new_token("") & 0xFFFF'FFFFU));
  if (mkdir(folder.path_.c_str(), 0700) != 0) return system_failure("make the folder " + folder.path_);
  const auto written = folder.put("job.sh", kScript, IfThere::keep).and_then([&](bool) {
    return folder.put("submission", file_of(submission), IfThere::keep);
  });
  sync_folder(parent);
  if (written) return folder;
  folder.remove();
  return fail(written.error());
}

void Folder::remove() const {
  for (const std::string& name : list_folder(path_)) unlink(formatted("{}/{}", path_, name).c_str());
  rmdir(path_.c_str());
}

std::string Folder::tag(std::uint32_t batch) const {
  return formatted("berth:{}.{}", path_.substr(path_.rfind('/') + 1), batch);
}

void Folder::refresh() const { Fd(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).reset(); }

Result<Submission> Folder::submission() const {
  auto found = get<Submission>("submission");
  if (!found) return fail(std::move(found.error()));
  if (*found) return std::move(**found);
  return fail(ErrorCode::not_found, "{} is gone, or is not shared with this host", printable(path_));
}

Result<std::vector<Batch>> Folder::batches() const {
  for (std::vector<Batch> found;;) {
    auto batch = get<Batch>(formatted("batch-{}", found.size() + 1));
    if (!batch) return fail(std::move(batch.error()));
    if (!*batch) return found;
    found.push_back(std::move(**batch));
  }
}

Result<> Folder::add(const Batch& batch) const {
  const auto added = put(formatted("batch-{}", batch.number), file_of(batch), IfThere::keep);
  if (!added) return fail(added.error());
  return *added ? Result<>() : fail(ErrorCode::busy, "another process is handing it to Slurm");
}

std::optional<std::string> Folder::slurm_job(std::uint32_t batch) const {
  return read_file(formatted("{}/batch-{}.job", path_, batch));
}

Result<std::string> Folder::settle(std::uint32_t batch, std::string_view job) const {
  if (auto settled = slurm_job(batch)) return std::move(*settled);
  if (auto put_there = put(formatted("batch-{}.job", batch), job, IfThere::keep); !put_there)
    return fail(std::move(put_there.error()));
  if (auto settled = slurm_job(batch)) return std::move(*settled);
  return system_failure("read a file in " + path_);
}

Result<std::optional<Record>> Folder::record(std::uint32_t index) const {
  return get<Record>(formatted("{}.record", index));
}

Result<> Folder::write(std::uint32_t index, const Record& record) const {
  return put(formatted("{}.record", index), file_of(record), IfThere::replace).map([](bool) {});
}

// An empty file needs no draft, and can still be made when the disk is full. It is not synced: a thousand
// cancellations would take too long, and whoever needs a fact marks it again.
Result<> Folder::mark(const std::string& fact) const {
  const std::string path = formatted("{}/{}", path_, fact);
  if (Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600))) return {};
  return system_failure("write " + path);
}

std::optional<std::int64_t> Folder::marked_ms(const std::string& fact) const {
  struct stat file {};
  if (stat(formatted("{}/{}", path_, fact).c_str(), &file) != 0) return std::nullopt;
  return file.st_mtim.tv_sec * 1000 + file.st_mtim.tv_nsec / 1'000'000;
}

const Batch* batch_of(const std::vector<Batch>& batches, const Member& member) {
  const auto latest = std::find_if(batches.rbegin(), batches.rend(), [&](const Batch& batch) {
    const Member* found = batch.find(member.index);
    return found != nullptr && found->round == member.round;
  });
  return latest == batches.rend() ? nullptr : &*latest;
}

}  // namespace berth::slurm
