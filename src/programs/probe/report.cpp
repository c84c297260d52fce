#include "programs/probe/report.hpp"

#include <algorithm>
#include <cstdio>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr int kFailed = 125;

bool print(std::FILE* stream, const std::string& text) {
  return std::fputs(text.c_str(), stream) >= 0 && std::fflush(stream) == 0;
}

std::string to_line(const ProbeSample& sample) {
  return formatted("{{\"quns\":{},\"freeMiB\":{},\"util3d\":{:.1f}}}\n", sample.quns, sample.free / kMiB,
                   std::clamp(sample.load_percent, 0.0, 100.0));
}

}  // namespace

int report_samples(const ProbeOptions& options, const std::function<Result<ProbeSample>()>& take_sample,
                   const std::function<bool(Time)>& pause) {
  std::string shown_note;
  for (;;) {
    const Time next = after(std::chrono::steady_clock::now(), options.interval);
    const auto sample = take_sample();
    // berth shows the last line until another comes, so an empty one takes the note away.
    if (const std::string& note = sample ? sample->note : sample.error().message; note != shown_note) {
      shown_note = note;
      print(stderr, printable(note) + '\n');
    }
    if (sample && !print(stdout, to_line(*sample))) return options.once ? kFailed : 0;
    if (options.once) return sample ? 0 : kFailed;
    if (!pause(next)) return 0;
  }
}

std::optional<int> report_usage(const Result<ProbeOptions>& options) {
  if (!options) {
    print(stderr,
          formatted("berth-probe: {}: {}\n", to_string(options.error().code), options.error().message));
    return kFailed;
  }
  if (options->text.empty()) return std::nullopt;
  return print(stdout, options->text) ? 0 : kFailed;
}

}  // namespace berth
