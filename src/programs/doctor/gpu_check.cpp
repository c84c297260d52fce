// Runs a short real job under a lease on each card, and compares what it did with what the broker saw.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "os/clock.hpp"
#include "os/spawn.hpp"
#include "programs/doctor/checks.hpp"
#include "programs/doctor/cuda_job.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// A context alone takes up to about 1G on the largest cards.
constexpr Bytes kLeaseBytes = 1536 * kMiB;
// The driver keeps page tables and buffers of its own beside an allocation.
constexpr Bytes kTolerance = 32 * kMiB;
constexpr Duration kTimeToShow = 3s;
constexpr Duration kLookInterval = 50ms;
constexpr size_t kMaxOutputBytes = 64U << 10U;
constexpr const char* kCudaRemedy =
    "see whether other CUDA programs fail on it too; after a suspend, reload nvidia_uvm or reboot, and until "
    "then "
    "`berth device drain` keeps jobs off the card";

/// A `berth run` of the test job.
class TestJob {
 public:
  TestJob(const DeviceStatus& card, Duration time_limit) {
    std::array<int, 2> ends{-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    line_.reset(ends[0]);
    const Fd other_end(ends[1]);
    const std::string berth = sibling_program("berth");
    const auto pid = spawn(
        {.program = berth,
         .arguments = {berth, "run", "--quiet", "--no-wait", "--name=" + name_, "--device=" + card.id,
                       formatted("--vram={}B", kLeaseBytes), formatted("--time-limit={}ms", time_limit / 1ms),
                       "--", sibling_program("berth-doctor"), std::string(kCudaJobWord)},
         .environment = Environment::inherited(),
         .reset_signals = true,
         .input = other_end.get(),
         .output = other_end.get(),
         .errors = other_end.get()});
    pid_ = pid.value_or(0);
    if (!pid) remarks_ = formatted("{} cannot be run: {}", berth, errno_text(pid.error()));
  }
  TestJob(const TestJob&) = delete;
  TestJob& operator=(const TestJob&) = delete;
  ~TestJob() {
    go_on();
    line_.reset();
    if (pid_ != 0) waitpid(pid_, nullptr, 0);
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  void go_on() const { send(line_.get(), "\n", 1, MSG_NOSIGNAL); }

  /// The text after that word. The error is `unavailable` if berth did not start the job.
  Result<std::string> await(std::string_view word) {
    std::string line;
    for (char letter = 0;
         remarks_.size() + line.size() < kMaxOutputBytes && read(line_.get(), &letter, 1) == 1;) {
      line += letter;
      if (letter != '\n') continue;
      const std::string_view first = std::string_view(line).substr(0, line.find(' '));
      std::string text(trim(std::string_view(line).substr(first.size())));
      if (first == word) return text;
      if (first == kCudaFailed) return fail(ErrorCode::no_device, "{}", text);
      remarks_ = first == "berth:" ? text : std::string(trim(line));
      line.clear();
    }
    int status = 0;
    line_.reset();
    if (pid_ != 0) waitpid(std::exchange(pid_, 0), &status, 0);
    if (WIFEXITED(status) && (WEXITSTATUS(status) == kExitTryAgain || WEXITSTATUS(status) == kExitRefused))
      return fail(ErrorCode::unavailable, "{}", remarks_);
    return fail(ErrorCode::no_device, "the job ended with {}{}{}", describe_wait_status(status),
                remarks_.empty() ? "" : ": ", remarks_);
  }

 private:
  std::string name_ = formatted("berth doctor {}", getpid());
  Fd line_;
  pid_t pid_ = 0;
  /// The last line that was not the job's own report.
  std::string remarks_;
};

/// What the broker sees of one card.
struct Sight {
  Bytes used = 0;
  /// Empty where it cannot tell the job's use from the rest.
  std::optional<Bytes> used_by_job;
};

class CardTest {
 public:
  CardTest(const DeviceStatus& card, Duration time_limit, const Chart& chart)
      : card_(card), title_(label_of(card)), chart_(chart), job_(card, time_limit) {}

  /// Returns whether the job ran to its end.
  bool run() {
    const auto outcome = start().and_then([&] { return allocate_and_free(); });
    if (outcome) return true;
    if (outcome.error().code == ErrorCode::unavailable) {
      chart_.add(finding_from(Topic::gpu, Level::warning,
                              formatted("{} was not tested: {}", title_, outcome.error().message),
                              "try again later"));
    } else {
      chart_.problem(Topic::gpu, formatted("{}: a CUDA job fails on it: {}", title_, outcome.error().message),
                     kCudaRemedy);
    }
    return false;
  }

 private:
  static std::string time_in(std::string_view text) {
    return in_milliseconds(Duration(to_integer<Duration::rep>(text.substr(text.rfind(' ') + 1)).value_or(0)));
  }

  Result<> start() {
    return job_.await(kCudaStarted).map([&](const std::string& text) {
      start_time_ = time_in(text);
      const std::string landed_on = text.substr(0, text.find(' '));
      // A Jetson's only GPU has no UUID in berth.
      if (!card_.id.starts_with("GPU-") && !card_.id.starts_with("MIG-")) return;
      std::string granted = lowercase(card_.id.substr(4));
      std::erase(granted, '-');
      if (granted == landed_on)
        return chart_.ok(Topic::gpu, title_ + ": the job ran on the card that it was granted");
      chart_.problem(
          Topic::gpu,
          formatted("{} was granted, but CUDA ran the job on the card whose UUID starts with {}", title_,
                    landed_on.substr(0, 8)),
          "run jobs with --visible-as uuid, and report this with the output of `berth doctor --gpu --json`");
    });
  }

  Result<> allocate_and_free() {
    const auto before = look();
    if (!before) return fail(before.error());
    job_.go_on();
    const auto allocated = job_.await(kCudaAllocated);
    const auto during = allocated.and_then([&](const std::string&) {
      return look_until([&](const Sight& now) { return shows_allocation(*before, now); });
    });
    if (!during) return fail(during.error());
    job_.go_on();
    const auto freed = job_.await(kCudaFreed);
    const auto afterwards = freed.and_then([&](const std::string&) {
      return look_until([&](const Sight& now) { return shows_allocation(now, *during); });
    });
    if (!afterwards) return fail(afterwards.error());
    judge_readings(*before, *during, *afterwards);
    judge_credit(*before, *during);
    chart_.ok(Topic::gpu,
              formatted("{}: CUDA took {} to start, {} to allocate and fill {}, and {} to free it", title_,
                        start_time_, time_in(*allocated), format_bytes(kCudaJobBytes), time_in(*freed)));
    return {};
  }

  static bool differ_by_allocation(Bytes without, Bytes with) {
    return with + kTolerance >= without + kCudaJobBytes && with <= without + kCudaJobBytes + kTolerance;
  }
  static bool is_credited(const Sight& without, const Sight& with) {
    return without.used_by_job && with.used_by_job &&
           differ_by_allocation(*without.used_by_job, *with.used_by_job);
  }
  static bool shows_allocation(const Sight& without, const Sight& with) {
    return differ_by_allocation(without.used, with.used) && (!with.used_by_job || is_credited(without, with));
  }

  void judge_readings(const Sight& before, const Sight& during, const Sight& afterwards) const {
    const std::string figures =
        formatted("{}: the job allocated and freed {}, and the card's use rose by {} and fell by {}", title_,
                  format_bytes(kCudaJobBytes), format_bytes(less(during.used, before.used)),
                  format_bytes(less(during.used, afterwards.used)));
    if (differ_by_allocation(before.used, during.used) && differ_by_allocation(afterwards.used, during.used))
      return chart_.ok(Topic::gpu, figures);
    if (card_.used_bytes.value_or(0) > kTolerance)
      return chart_.warning(
          Topic::gpu, figures,
          "other programs' use may have changed meanwhile, so try again when the card is quiet");
    chart_.problem(Topic::gpu, figures,
                   "berth cannot trust this driver's readings; report this with the output of `berth doctor "
                   "--gpu --json`");
  }

  void judge_credit(const Sight& before, const Sight& during) const {
    if (is_credited(before, during)) {
      return chart_.ok(Topic::gpu,
                       formatted("{}: the job's lease was credited with that, and with {} for its context",
                                 title_, format_bytes(before.used_by_job.value_or(0))));
    }
    chart_.warning(
        Topic::gpu, title_ + ": the job's use was not credited to its lease, so overruns go unnoticed",
        "ask for sizes with room to spare; in a container, run berth on the host or use --pid=host");
  }

  [[nodiscard]] Result<Sight> look() const {
    const auto status = fetch_status({.max_waiting = 0});
    if (!status) return fail(ErrorCode::unavailable, "{}", status.error().message);
    const auto card = std::ranges::find(status->devices, card_.id, &DeviceStatus::id);
    const auto lease = std::ranges::find(status->leases, job_.name(), &LeaseStatus::name);
    if (card == status->devices.end() || !card->used_bytes || lease == status->leases.end())
      return fail(ErrorCode::unavailable, "the broker lost sight of the card or of the job");
    return Sight{*card->used_bytes, lease->used_bytes};
  }

  // Returns the last sight, also if it never was as expected.
  [[nodiscard]] Result<Sight> look_until(const std::function<bool(const Sight&)>& is_expected) const {
    for (const Time deadline = monotonic_now() + kTimeToShow;; std::this_thread::sleep_for(kLookInterval)) {
      auto sight = look();
      if (!sight || is_expected(*sight) || monotonic_now() >= deadline) return sight;
    }
  }

  const DeviceStatus& card_;
  std::string title_;
  const Chart& chart_;
  TestJob job_;
  std::string start_time_;
};

void check_card(const DeviceStatus& card, bool tests_cap, Duration time_limit, const Chart& chart) {
  const std::string title = label_of(card);
  // To ask anyway could make a server give its memory up.
  if (card.available_bytes.value_or(0) < kLeaseBytes) {
    const bool is_open = card.state == DeviceState::open;
    return chart.warning(Topic::gpu,
                         formatted("{} was not tested: {}", title,
                                   is_open ? "it has no room for a lease of " + format_bytes(kLeaseBytes)
                                           : formatted("it is {}", to_string(card.state))),
                         is_open ? "try again when it has" : "see `berth status`");
  }
  chart.rely_on(Topic::gpu, "the CUDA job on " + title, kCudaRemedy);
  const bool runs_cuda = CardTest(card, time_limit, chart).run();
  if (runs_cuda && tests_cap) check_cap(card, time_limit, chart);
}

Check nothing_to_test(std::string why) {
  return {
      Topic::gpu, [why = std::move(why)](const Chart& chart) {
        chart.add(finding_from(Topic::gpu, Level::warning, "no card was tested: " + why, "mend that first"));
      }};
}

}  // namespace

std::vector<Check> gpu_checks(Duration time_limit) {
  const auto status = fetch_status({.max_waiting = 0});
  if (!status) return {nothing_to_test(status.error().message)};
  std::vector<Check> checks;
  bool is_cap_tested = false;
  for (const DeviceStatus& card : status->devices) {
    if (!is_nvidia(card.kind)) continue;
    const bool tests_cap = card.available_bytes >= kCapCheckBytes && !std::exchange(is_cap_tested, true);
    checks.push_back(
        {Topic::gpu, [=](const Chart& chart) { check_card(card, tests_cap, time_limit, chart); }});
  }
  if (!checks.empty() && !is_cap_tested) {
    checks.push_back({Topic::gpu, [](const Chart& chart) {
                        chart.ok(Topic::gpu, formatted("the cap was not tested: no card has {} free",
                                                       format_bytes(kCapCheckBytes)));
                      }});
  }
  if (checks.empty())
    return {nothing_to_test("the test job needs CUDA, and berth sees no NVIDIA card; leave --gpu out")};
  return checks;
}

}  // namespace berth
