#include "keeper/guard_proof.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "keeper/cap_folder.hpp"
#include "keeper/self_test.hpp"
#include "os/clock.hpp"
#include "os/file_lock.hpp"
#include "os/host.hpp"
#include "os/paths.hpp"

namespace berth {
namespace {

// A pass is an empty file, KEY.passed, and holds for every card. A failure is a file KEY.CARD.failed with the
// cause. It holds for its own card alone, and not for ever, since the card or a busy host may have been to
// blame.
constexpr std::string_view kPassed = ".passed";
constexpr std::string_view kFailed = ".failed";
constexpr time_t kFailureHoldsSeconds = 3600;
// Another keeper's test is over well within this.
constexpr Duration kLongestProof = std::chrono::seconds(70);

// Homes are often shared between hosts.
std::string proofs_folder() { return formatted("{}/guard/{}", user_state_folder(), host_name()); }

std::optional<std::string> runtime_in(const std::string& folder) {
  for (const char* name : {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"}) {
    if (std::string path = formatted("{}/{}", folder, name); exists(path)) return path;
  }
  return std::nullopt;
}

// The CUDA runtime that conda or pip has put into the job's Python environment, or else an empty string.
std::string find_jobs_runtime(const GuardedJob& job) {
  const std::string own_prefix =
      job.program.substr(0, std::min(job.program.rfind("/bin/"), job.program.size()));
  for (const std::string& prefix : {own_prefix, job.environment.get("VIRTUAL_ENV").value_or(""),
                                    job.environment.get("CONDA_PREFIX").value_or("")}) {
    if (prefix.empty() || prefix == "/usr" || prefix == job.program) continue;
    if (auto found = runtime_in(prefix + "/lib")) return *found;
    for (const std::string& python : list_folder(prefix + "/lib")) {
      if (!python.starts_with("python3")) continue;
      for (const char* package : {"cu13", "cuda_runtime"}) {
        if (auto found =
                runtime_in(formatted("{}/lib/{}/site-packages/nvidia/{}/lib", prefix, python, package)))
          return *found;
      }
    }
  }
  return "";
}

std::uint64_t key_for(const WrappedLibrary& cuda, const std::string& runtime) {
  StableHash hash;
  for (const std::string& path : {cuda.real_file, cuda.own_file, runtime}) {
    struct stat file {};
    stat(path.c_str(), &file);
    hash.add(path).add(formatted("{} {}", file.st_size, file.st_mtime));
  }
  return hash.value();
}

bool failure_holds(const std::string& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 && time(nullptr) - file.st_mtime < kFailureHoldsSeconds;
}

// `what` is "driver", or "runtime" and its path. The same test with no cap shows whether the cap is to blame.
TestResult test_guard(const GuardedJob& job, std::vector<std::string> what) {
  const auto folder = CapFolder::make(job.lease, job.environment, job.libraries, CapMode::guard);
  if (!folder) return {};
  // No keeper answers the test, which sets its own limit once it knows the size of its context.
  for (cap::Book& book : folder->ledger().books()) book.limit = book.leased = cap::kNoLimit;
  const JobsCap cap = folder->describe();
  what.insert(what.begin() + 1, cap.folder);
  TestResult guarded = run_self_test(what, job.environment_under(cap));
  folder->remove();
  if (guarded.kind != TestResult::Kind::failed || guarded.has_hung) return guarded;
  what[1].clear();
  const TestResult bare = run_self_test(what, job.environment_under(std::nullopt));
  if (bare.kind == TestResult::Kind::passed) return guarded;
  // A runtime that does not work with this driver in any case says nothing of the guard.
  if (what[0] == "runtime") return {};
  return {bare.kind, bare.why + ", even with no guard"};
}

}  // namespace

bool is_guard_proved(const GuardedJob& job, BrokerLink& link) {
  const std::string runtime = find_jobs_runtime(job);
  const std::string folder = proofs_folder();
  const std::string stem = formatted("{}/{:x}", folder, key_for(job.libraries.all()[0], runtime));
  const std::string passed = formatted("{}{}", stem, kPassed);
  if (exists(passed)) return true;
  const GrantedDevice& card = job.lease.devices.at(0);
  const std::string failed = formatted("{}.{:x}{}", stem, StableHash().add(card.id).value(), kFailed);
  // A result that could not be kept would delay every job.
  if (failure_holds(failed) || !make_folder(folder)) return false;
  // The test also runs on a file system that has no locks, but not in a folder that cannot be written.
  const auto lock = try_lock_file(folder + "/lock", monotonic_now() + kLongestProof);
  if ((!lock && access(folder.c_str(), W_OK) != 0) || exists(passed) || failure_holds(failed))
    return exists(passed);

  const RoomForTest room(link, job.lease, 0);
  TestResult result = room ? test_guard(job, {"driver"}) : TestResult();
  if (result.kind == TestResult::Kind::not_run) return false;
  if (result.kind == TestResult::Kind::passed) result = test_guard(job, {"runtime", runtime});
  const bool has_failed = result.kind == TestResult::Kind::failed;
  const Fd record(
      open((has_failed ? failed : passed).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (has_failed) write_all(record.get(), formatted("its test on GPU {} failed: {}", card.index, result.why));
  return !has_failed;
}

std::optional<std::string> why_guard_is_off() {
  const std::string folder = proofs_folder();
  for (const std::string& name : list_folder(folder)) {
    const std::string path = formatted("{}/{}", folder, name);
    const std::string passed = formatted("{}/{}{}", folder, name.substr(0, name.find('.')), kPassed);
    if (!name.ends_with(kFailed) || !failure_holds(path) || exists(passed)) continue;
    return formatted(
        "jobs run without the guard, because {}; a job that takes another's memory is ended instead, and "
        "`berth doctor --gpu` tests the guard again",
        printable(read_file(path).value_or(""), 400));
  }
  return std::nullopt;
}

void forget_guard_proofs() {
  const std::string folder = proofs_folder();
  for (const std::string& name : list_folder(folder)) {
    if (name.ends_with(kPassed) || name.ends_with(kFailed)) unlink(formatted("{}/{}", folder, name).c_str());
  }
}

}  // namespace berth
