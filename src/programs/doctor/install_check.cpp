// Whether berth's programs are all there, and the system has what they rely on.
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "job/command.hpp"
#include "os/capture.hpp"
#include "os/host.hpp"
#include "os/process.hpp"
#include "programs/doctor/checks.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr auto kHelperPrograms = std::to_array<std::string_view>(
    {"berth-probe", "berth-runner", "berth-top", "berth-web", "berth-serve", "berth-slurm", "berth-replay"});

std::string system_name() {
  std::string name(text_after(read_file("/etc/os-release").value_or(""), "PRETTY_NAME=").value_or(""));
  std::erase(name, '"');
  const utsname system = this_host();
  return formatted("{}{}Linux {} on {}", name, name.empty() ? "" : ", ", +system.release, +system.machine);
}

// Its version, else why that is not known.
Result<std::string> version_of(const std::string& program) {
  const auto answer = capture({program, "--version"}, Environment::inherited(), "", 5s);
  if (!answer) return fail(answer.error());
  const auto words = split(trim(answer->output), ' ');
  if (answer->wait_status == 0 && words.size() == 2) return std::string(words[1]);
  return fail(ErrorCode::system, "{} does not run: {}", program, printable(trim(answer->output), 200));
}

// As ldd does: the loader lists the libraries, and does not run the program.
void check_libraries(std::string_view name, const Chart& chart) {
  Environment environment = Environment::inherited();
  environment.set("LD_TRACE_LOADED_OBJECTS", "1");
  const auto listing = capture({sibling_program(name), "--help", "--help"}, std::move(environment), "", 5s);
  if (!listing) return;
  for (const std::string_view line : split(listing->output, '\n')) {
    if (!line.ends_with(" => not found")) continue;
    chart.warning(Topic::install, formatted("{} cannot start without {}", name, split(trim(line), ' ')[0]),
                  "install the package that has this library");
  }
}

void check_programs(const Chart& chart) {
  const std::string again = "install berth again, with all its programs in one folder";
  const std::string broker = sibling_program("berthd");
  if (const auto version = version_of(broker); !version) {
    chart.problem(Topic::install, version.error().message, again);
  } else if (*version != kVersion) {
    chart.problem(Topic::install, formatted("{} is of version {}", broker, *version), again);
  }
  std::vector<std::string> missing;
  for (const std::string_view name : kHelperPrograms) {
    if (access(sibling_program(name).c_str(), X_OK) != 0) missing.emplace_back(name);
    check_libraries(name, chart);
  }
  if (!missing.empty())
    chart.warning(Topic::install, "some commands will fail, for want of " + join(missing, ", "), again);

  std::error_code ignored;
  const auto on_path = find_program("berth");
  if (!on_path || std::filesystem::equivalent(*on_path, sibling_program("berth"), ignored)) return;
  if (const auto version = version_of(*on_path); version && *version != kVersion) {
    chart.warning(Topic::install, formatted("the berth on PATH, {}, is of version {}", *on_path, *version),
                  "remove one of the two, or change the order of PATH");
  }
}

void check_kernel(const Chart& chart) {
  const auto self = read_process(getpid());
  if (!self)
    return chart.problem(Topic::install, "/proc cannot be read", "mount it: berth follows jobs there");
  if (!open_pidfd(self->id)) {
    chart.warning(Topic::install, "pidfd_open is not available, so the end of a holder is noticed later",
                  "use Linux 5.3 or newer, and a container profile that allows the call");
  }
  rlimit locks{};
  if (getrlimit(RLIMIT_LOCKS, &locks) == 0 && locks.rlim_max != RLIM_INFINITY) {
    chart.warning(
        Topic::install,
        formatted("the hard limit on file locks is {}, so jobs cannot be marked, and one whose keeper "
                  "is killed may be lost from view",
                  locks.rlim_max),
        "set `locks` to unlimited in /etc/security/limits.conf; Linux does not enforce it");
  }
}

}  // namespace

void check_install(const Site& /*site*/, const Chart& chart) {
  const std::string folder = std::filesystem::path(sibling_program("berth")).parent_path();
  chart.ok(Topic::install, formatted("berth {} in {}; {}", BERTH_VERSION, folder, system_name()));
  check_programs(chart);
  check_kernel(chart);
}

}  // namespace berth
