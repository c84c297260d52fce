// Runs jobs that try to allocate more than their cap allows, in each of the ways that real programs do.
#include <sys/wait.h>

#include "base/text.hpp"
#include "keeper/self_test.hpp"
#include "os/capture.hpp"
#include "programs/doctor/cap_job.hpp"
#include "programs/doctor/checks.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

constexpr const char* kCapRemedy =
    "do not rely on --cap on this machine, and report this with the output of `berth doctor --gpu --json`";

// It does in PyTorch what cap_job.cpp does with the driver.
constexpr const char* kTorchJob = R"(
import sys
# A file named torch.py in the current folder must not be run.
sys.path = [folder for folder in sys.path if folder]
blocks, size, cannot_try = map(int, sys.argv[1:])
try:
    import torch
except ImportError:
    torch = None
if torch is None or torch.version.cuda is None:
    print("python3 has no PyTorch for CUDA")
    sys.exit(cannot_try)
held = []
try:
    while len(held) < blocks:
        held.append(torch.ones(size, dtype=torch.uint8, device="cuda"))
except torch.cuda.OutOfMemoryError:
    pass
print(len(held))
)";

struct Trial {
  std::string title;
  std::vector<std::string> command;
};

std::vector<Trial> ways_to_allocate() {
  const auto own = [](const char* way) {
    return std::vector<std::string>{sibling_program("berth-doctor"), std::string(kCapJobWord), way};
  };
  const auto torch = [](const char* settings) {
    return std::vector<std::string>{"env",
                                    "-u",
                                    "PYTORCH_ALLOC_CONF",
                                    formatted("PYTORCH_CUDA_ALLOC_CONF={}", settings),
                                    "python3",
                                    "-c",
                                    kTorchJob,
                                    std::to_string(kCapJobBlocks),
                                    std::to_string(kCapJobBlock),
                                    std::to_string(kCannotTry)};
  };
  return {{"plain memory", own("plain")},
          {"mapped memory", own("mapped")},
          {"pooled memory", own("pooled")},
          {"the CUDA runtime", own("runtime")},
          {"PyTorch's own allocator", torch("backend:native")},
          {"PyTorch's expandable segments", torch("expandable_segments:True")},
          {"PyTorch's cudaMallocAsync", torch("backend:cudaMallocAsync")}};
}

// The capped job runs inside a larger lease, so that a cap that fails takes nothing from another job.
Result<Captured> try_way(const DeviceStatus& card, const Trial& way, bool is_capped, Duration time_limit) {
  const std::string berth = sibling_program("berth");
  std::vector<std::string> arguments{berth,
                                     "run",
                                     "--no-wait",
                                     "--name=berth doctor",
                                     "--device=" + card.id,
                                     formatted("--vram={}B", kCapCheckBytes),
                                     "--quiet"};
  if (!is_capped) arguments.emplace_back("--no-cap");
  arguments.emplace_back("--");
  if (is_capped) {
    arguments.insert(arguments.end(), {berth, "run", "--quiet", "--cap", "--name=berth doctor",
                                       formatted("--vram={}B", kCapJobLease), "--"});
  }
  arguments.insert(arguments.end(), way.command.begin(), way.command.end());
  return capture(arguments, Environment::inherited(), "", time_limit);
}

}  // namespace

void check_cap(const DeviceStatus& card, Duration time_limit, const Chart& chart) {
  constexpr int kNoSuchProgram = 127;
  for (const Trial& way : ways_to_allocate()) {
    const std::string title = formatted("{}: the cap on {}", label_of(card), way.title);
    chart.rely_on(Topic::gpu, title, kCapRemedy);
    const Captured result =
        try_way(card, way, true, time_limit).value_or(Captured{"it did not finish in time", -1});
    const std::string_view output = trim(result.output);
    const std::string last_line = printable(output.substr(output.rfind('\n') + 1), 300);
    const int status = WIFEXITED(result.wait_status) ? WEXITSTATUS(result.wait_status) : -1;
    size_t blocks = 0;
    for (const std::string_view line : split(output, '\n'))
      blocks = to_integer<size_t>(line).value_or(blocks);
    const std::string figures = formatted("a job with a lease of {} got {}", format_bytes(kCapJobLease),
                                          format_bytes(blocks * kCapJobBlock));
    const auto works_without_cap = [&] {
      const auto bare = try_way(card, way, false, time_limit);
      return bare && bare->wait_status == 0;
    };
    if (status == kCapJobUnsupported && !works_without_cap()) {
      chart.ok(
          Topic::gpu,
          formatted("{} was not tested: this driver does not support it, with or without the cap", title));
    } else if (status == kCannotTry || status == kNoSuchProgram || status == kExitTryAgain) {
      chart.ok(Topic::gpu, formatted("{} was not tested: {}", title, last_line));
    } else if (status != 0) {
      chart.problem(Topic::gpu, formatted("{} failed its test: {}", title, last_line), kCapRemedy);
    } else if (blocks == 0 || blocks == kCapJobBlocks) {
      chart.problem(Topic::gpu,
                    formatted("{} does not work: {}{}", title, figures,
                              output.starts_with("berth:")
                                  ? formatted(" ({})", printable(output.substr(0, output.find('\n')), 300))
                                  : ""),
                    kCapRemedy);
    } else {
      chart.ok(Topic::gpu, formatted("{} holds: {}, and was then refused", title, figures));
    }
  }
}

}  // namespace berth
