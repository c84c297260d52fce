#include <poll.h>
#include <unistd.h>

#include "config/config.hpp"
#include "os/clock.hpp"
#include "os/paths.hpp"
#include "os/signals.hpp"
#include "programs/probe/desktop.hpp"

namespace berth {
namespace {

bool stdout_stays_open(Time deadline) {
  // With no events asked for, poll reports only an error or a hang-up.
  pollfd output{STDOUT_FILENO, 0, 0};
  do {
    if (poll(&output, 1, milliseconds_until(deadline)) > 0) return false;
  } while (monotonic_now() < deadline);
  return true;
}

int probe(const ProbeOptions& options) {
  if (!stdout_stays_open(monotonic_now())) return 0;
  plug_standard_descriptors();
  // Before any thread starts.
  set_signal_mask(signal_set({SIGPIPE}));
  // A bad config is the broker's to report.
  Desktop desktop(load_config(own_paths().config).value_or(Config{}).devices, options.device);
  const auto take_sample = [&] { return desktop.sample(); };
  // Not a return: a thread may be stuck in a driver, and must not see the process taken apart around it.
  _exit(report_samples(options, take_sample, stdout_stays_open));
}

}  // namespace
}  // namespace berth

int main(int count, char** words) {
  using namespace berth;
  const auto options = read_probe_options(std::span(words, static_cast<size_t>(count)).subspan(1));
  if (const auto status = report_usage(options)) return *status;
  return probe(*options);
}
