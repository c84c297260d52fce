#include "berth/mps.hpp"
#include "job/command.hpp"
#include "os/environment.hpp"
#include "os/file.hpp"
#include "programs/doctor/checks.hpp"

namespace berth {

void check_mps(const Site& /*site*/, const Chart& chart) {
  const std::string folder = mps_pipe_directory();
  const bool is_expected = setting("CUDA_MPS_PIPE_DIRECTORY") || exists(folder + "/control");
  if (!is_expected) {
    return chart.ok(Topic::mps, formatted("not {}; only --experimental-mps needs it",
                                          find_program("nvidia-cuda-mps-control") ? "running" : "installed"));
  }
  if (const auto usable = check_mps_daemon(folder); !usable)
    return chart.add(finding_from(Topic::mps, Level::warning, usable.error().message, "run without MPS"));
  chart.ok(Topic::mps, formatted("a daemon answers at {}; one client's fault can end the others", folder));
}

}  // namespace berth
