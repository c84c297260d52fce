#include <unistd.h>

#include "base/text.hpp"
#include "client/broker_link.hpp"
#include "keeper/guard_proof.hpp"
#include "keeper/self_test.hpp"
#include "os/clock.hpp"
#include "programs/doctor/cap_job.hpp"
#include "programs/doctor/checks.hpp"
#include "programs/doctor/cuda_job.hpp"
#include "programs/doctor/output.hpp"
#include "programs/doctor/self_test_job.hpp"
#include "ui/program.hpp"

namespace berth {
namespace {

constexpr int kExitProblem = 1;
// A test job waits for the driver and for the broker several times each.
constexpr int kWaitsInGpuCheck = 6;

Result<Duration> parse_patience(std::string_view text) {
  auto duration = parse_duration(text);
  if (!duration || *duration > Duration::zero()) return duration;
  return fail(ErrorCode::invalid, "{} leaves no time for a check; give a longer one, like 10s", quote(text));
}

// Only the broker that BERTH_SOCKET names knows where its config is. Empty if it does not say so promptly.
std::string ask_for_config_path(const Paths& paths) {
  auto link = BrokerLink::try_connect(paths);
  if (!link || !*link) return "";
  (*link)->tell(Ping{});
  const auto reply = (*link)->receive(monotonic_now() + kDriverTimeout);
  const Pong* pong = reply && *reply ? std::get_if<Pong>(&**reply) : nullptr;
  return pong == nullptr ? "" : pong->broker.config;
}

void adopt_config(Site& site) {
  auto config = load_config(site.paths.config);
  site.config_is_good = config.has_value();
  if (!config && !site.paths.state_folder.empty())
    config = load_config(site.paths.state_folder + "/last-good-config.toml");
  if (config) site.config = std::move(*config);
}

Result<std::vector<Finding>> examine_site(Duration timeout, bool tests_gpus) {
  Site site{.paths = client_paths(), .tests_gpus = tests_gpus};
  if (site.paths.config.empty()) site.paths.config = ask_for_config_path(site.paths);
  const auto check = [&site](Topic topic, void (*run)(const Site&, const Chart&)) {
    return Check{topic, [&site, run](const Chart& chart) { run(site, chart); }};
  };
  // The others need the config, and it is read here only once that is known not to hang.
  auto first = examine({check(Topic::config, check_config)}, timeout);
  if (!first) return fail(std::move(first.error()));
  site.config_is_good = false;
  if (first->all_finished) adopt_config(site);

  const auto rest = examine(
      {check(Topic::install, check_install), check(Topic::driver, check_devices),
       check(Topic::broker, check_broker), check(Topic::broker, check_board), check(Topic::mps, check_mps),
       check(Topic::queue, check_queue), check(Topic::slurm, check_slurm)},
      timeout);
  if (!rest) return fail(rest.error());
  first->findings.insert(first->findings.end(), rest->findings.begin(), rest->findings.end());
  if (tests_gpus) {
    // The first test job then has the guard tested afresh.
    forget_guard_proofs();
    const auto jobs = examine(gpu_checks(kWaitsInGpuCheck * timeout), kWaitsInGpuCheck * timeout);
    if (!jobs) return fail(jobs.error());
    first->findings.insert(first->findings.end(), jobs->findings.begin(), jobs->findings.end());
  }
  if (const auto why = why_guard_is_off())
    first->findings.push_back(finding_from(Topic::gpu, Level::warning, *why, ""));
  return arranged(std::move(first->findings));
}

Result<int> doctor_command(Arguments arguments) {
  if (!arguments.empty() && arguments[0] == kCudaJobWord) return run_cuda_job();
  if (!arguments.empty() && arguments[0] == kSelfTestWord) return run_self_test_job(arguments.subspan(1));
  if (arguments.size() == 2 && arguments[0] == kCapJobWord) return run_cap_job(arguments[1]);
  if (arguments.empty() || std::string_view(arguments[0]) != "doctor")
    return fail(ErrorCode::invalid, "berth-doctor is a part of berth; run `berth doctor`");
  Options options(
      "doctor [--gpu] [--json] [--timeout DURATION]",
      "Checks the driver, the devices, the config and the broker, and says how to mend what is wrong.\n"
      "Exits with 1 if it finds a problem, and with 0 if it finds only warnings.");
  bool json = false;
  bool tests_gpus = false;
  Duration timeout = std::chrono::seconds(10);
  options.flag("gpu", "also run a short real job on each NVIDIA card that has room", tests_gpus);
  options.flag("json", "print a report with no secrets, to attach to a bug report", json);
  options.option("timeout", "DURATION", "how long a driver or a broker has to answer (default: 10s)", timeout,
                 parse_patience);
  if (auto words = options.parse(arguments, 0, 0); !words) return fail(std::move(words.error()));
  const auto findings = examine_site(timeout, tests_gpus);
  if (!findings) return fail(findings.error());
  return print(json ? findings_as_json(*findings) : findings_as_text(*findings, Display::of(STDOUT_FILENO)))
      .map([&] { return worst_of(*findings) == Level::problem ? kExitProblem : 0; });
}

}  // namespace
}  // namespace berth

int main(int count, char** words) { return berth::run_program(count, words, berth::doctor_command); }
