#include "programs/berth/hydra_warning.hpp"

#include <algorithm>
#include <set>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "os/stream.hpp"
#include "programs/berth/typed_command.hpp"

namespace berth {
namespace {

constexpr size_t kMaxScriptsRead = 256;
constexpr size_t kMaxHydraScriptBytes = 1U << 20U;

// The files that the words may run. Any launcher may come first, as in `uv run` or `accelerate launch`.
std::vector<std::string> scripts_among(const std::vector<std::string_view>& words) {
  std::vector<std::string> scripts;
  for (size_t place = 0; place < words.size(); ++place) {
    std::string word(words[place]);
    if (word.ends_with(".py") || word.starts_with("./")) {
      scripts.push_back(std::move(word));
    } else if (place > 0 && words[place - 1] == "-m") {
      std::ranges::replace(word, '.', '/');
      scripts.insert(scripts.end(), {word + ".py", word + "/__main__.py"});
    }
  }
  return scripts;
}

}  // namespace

std::optional<std::string> warn_of_hydras_folder(std::string_view commands) {
  std::set<std::string> read;
  while (!commands.empty() && read.size() < kMaxScriptsRead) {
    std::string line(take_line(commands));
    if (line.find("hydra_plugins.berth_launcher") != std::string::npos ||
        line.find("hydra.run.dir=") != std::string::npos ||
        line.find("hydra.sweep.dir=") != std::string::npos)
      continue;
    std::ranges::replace_if(
        line, [](char letter) { return std::string_view("\t'\";&|()").find(letter) != std::string::npos; },
        ' ');
    const std::vector<std::string_view> words = split(line, ' ');
    for (const std::string& script : scripts_among(words)) {
      if (read.size() == kMaxScriptsRead || !read.insert(script).second) continue;
      const std::string text = read_head(script, kMaxHydraScriptBytes);
      if (text.find("hydra.main(") == std::string::npos &&
          text.find("from hydra import main") == std::string::npos)
        continue;
      const bool is_multirun = std::any_of(std::ranges::find(words, script), words.end(),
                                           [](std::string_view word) { return word == "-m"; }) ||
                               std::ranges::count(words, "--multirun") > 0;
      return formatted(
          "{} uses Hydra, which names its output folder by the second, so jobs that start together overwrite "
          "one another's files; unless your config gives each its own, add the argument "
          "hydra.{}.dir=outputs/{{job}}, or let Hydra submit the jobs: run the script without `berth`, with "
          "-m hydra/launcher=berth",
          quote(script), is_multirun ? "sweep" : "run");
    }
  }
  return std::nullopt;
}

}  // namespace berth
