#include "programs/probe/options.hpp"

#include <cstdlib>

#include "base/command_help.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

CommandHelp probe_help() {
  return {"berth-probe [--interval DURATION] [--device ID] [--once]",
          "Tells berth's gate whether the person at this desktop is using the GPU, in lines of JSON.",
          {{"interval", "DURATION", "time between samples (default: BERTH_GATE_INTERVAL_MS, else 15s)"},
           {"device", "ID", "the card's UUID (default: BERTH_GATE_DEVICE, else the first GPU)"},
           {"once", "", "print one sample and exit"},
           {"version", "", "print the version"}}};
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Result<Duration> parse_interval(std::string_view text) {
  auto interval = parse_duration(text);
  if (!interval || *interval >= 1ms) return interval;
  return fail(ErrorCode::invalid, "the interval {} is under 1ms; write it like 15s", quote(text));
}

Result<Duration> default_interval() {
  const std::string text = variable("BERTH_GATE_INTERVAL_MS");
  if (text.empty()) return ProbeOptions().interval;
  const auto count = to_integer<std::uint32_t>(text);
  if (count && *count > 0) return std::chrono::milliseconds(*count);
  return fail(ErrorCode::invalid,
              "BERTH_GATE_INTERVAL_MS is {}, which is not a number of milliseconds; write it like 15000",
              quote(text));
}

}  // namespace

Result<ProbeOptions> read_probe_options(std::span<char* const> words) {
  ProbeOptions options{.device = variable("BERTH_GATE_DEVICE")};
  std::optional<std::string> interval_text;
  for (size_t next = 0; next < words.size();) {
    const std::string_view word = words[next++];
    if (std::string help = help_asked_by(word, probe_help()); !help.empty())
      return ProbeOptions{.text = std::move(help)};
    if (word == "--version") return ProbeOptions{.text = "berth-probe " BERTH_VERSION "\n"};
    if (word == "--once") {
      options.once = true;
      continue;
    }
    const std::string_view name = word.substr(0, word.find('='));
    if (name != "--interval" && name != "--device")
      return fail(ErrorCode::invalid, "{} is not an option; see berth-probe --help", quote(word));
    if (name == word && next == words.size())
      return fail(ErrorCode::invalid, "{} needs a value; see berth-probe --help", name);
    const std::string_view value = name == word ? words[next++] : word.substr(name.size() + 1);
    (name == "--device" ? options.device : interval_text.emplace()) = value;
  }
  const auto interval = interval_text ? parse_interval(*interval_text) : default_interval();
  if (!interval) return fail(interval.error());
  options.interval = *interval;
  return options;
}

}  // namespace berth
