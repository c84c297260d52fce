// Reads Slurm's files rather than asking its controller, which may be down and is slow to say so.
#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "os/environment.hpp"
#include "os/file.hpp"
#include "programs/doctor/checks.hpp"

namespace berth {
namespace {

constexpr int kMaxIncludeDepth = 4;

/// One line's words, with its continuations and without its comment.
struct SlurmLine {
  std::string place;
  std::vector<std::string> words;

  /// Keys are in any case.
  [[nodiscard]] std::optional<std::string> value_of(std::string_view key) const {
    for (const std::string& word : words) {
      if (word.find('=') == key.size() && lowercase(word).starts_with(key))
        return lowercase(word.substr(key.size() + 1));
    }
    return std::nullopt;
  }
};

void read_slurm_file(const std::string& path, const std::string& folder, int depth,
                     std::vector<SlurmLine>& lines) {
  std::string text = read_file(path, 16U << 20U).value_or("");
  std::ranges::replace(text, '\t', ' ');
  std::erase(text, '"');
  SlurmLine line;
  size_t number = 0;
  for (const std::string_view whole : split(text, '\n')) {
    ++number;
    if (line.words.empty()) line.place = formatted("{}:{}", path, number);
    std::string_view part = trim(whole.substr(0, whole.find('#')));
    const bool continues = part.ends_with('\\');
    part.remove_suffix(continues ? 1 : 0);
    for (const std::string_view word : split(part, ' ')) {
      if (!word.empty()) line.words.emplace_back(word);
    }
    if (continues || line.words.empty()) continue;
    if (line.words.size() == 2 && lowercase(line.words[0]) == "include" && depth < kMaxIncludeDepth) {
      read_slurm_file((line.words[1].starts_with('/') ? "" : folder) + line.words[1], folder, depth + 1,
                      lines);
    }
    lines.push_back(std::exchange(line, {}));
  }
}

std::optional<std::string> find_slurm_config() {
  if (auto named = setting("SLURM_CONF")) return named;
  // The last is the copy that a node without files of its own gets from the controller.
  for (const char* path : {"/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf",
                           "/run/slurm/conf/slurm.conf"}) {
    if (exists(path)) return path;
  }
  return std::nullopt;
}

// In NAME[:TYPE][:no_consume][:COUNT], a type may itself be a number, such as 3090.
bool has_type(std::vector<std::string_view> parts) {
  std::erase(parts, "no_consume");
  if (parts.size() != 2) return parts.size() > 2;
  const size_t digits = parts[1].find_first_not_of("0123456789");
  return digits == 0 || (digits != std::string_view::npos &&
                         (digits + 1 < parts[1].size() || parts[1].find_first_of("kmgtp") != digits));
}

struct Resources {
  /// Of `gpu` and `shard`, those that are defined.
  std::set<std::string> names;
  std::set<std::string> untyped;
  std::vector<std::string> untyped_places;

  void note(std::string_view name, bool is_typed, const std::string& place) {
    if (name != "gpu" && name != "shard") return;
    names.emplace(name);
    if (is_typed) return;
    untyped.emplace(name);
    if (untyped_places.empty() || untyped_places.back() != place) untyped_places.push_back(place);
  }
};

std::vector<SlurmLine> lines_of(const std::string& config) {
  const std::string folder = config.substr(0, config.rfind('/') + 1);
  std::vector<SlurmLine> lines;
  read_slurm_file(config, folder, 0, lines);
  read_slurm_file(folder + "gres.conf", folder, 0, lines);
  return lines;
}

Resources resources_in(const std::vector<SlurmLine>& lines) {
  Resources resources;
  for (const SlurmLine& line : lines) {
    if (const auto name = line.value_of("name"))
      resources.note(*name, line.value_of("type").has_value(), line.place);
    const std::string list = line.value_of("nodename") ? line.value_of("gres").value_or("") : "";
    for (const std::string_view entry : split(list, ',')) {
      const auto parts = split(entry, ':');
      if (!parts.empty()) resources.note(parts[0], has_type(parts), line.place);
    }
  }
  return resources;
}

// With no SelectTypeParameters, Slurm counts memory as if CR_Core_Memory were given.
void check_default_memory(const std::vector<SlurmLine>& lines, const std::string& config,
                          const Chart& chart) {
  bool counts_memory = true;
  for (const SlurmLine& line : lines) {
    if (line.value_of("defmempercpu") || line.value_of("defmempernode") || line.value_of("defmempergpu"))
      return;
    if (const auto parameters = line.value_of("selecttypeparameters"))
      counts_memory = parameters->find("_memory") != std::string::npos;
  }
  if (!counts_memory) return;
  chart.warning(
      Topic::slurm,
      formatted(
          "{} has no default for memory, so a job takes all of its node's, and shards never share a card",
          config),
      "add the DefMemPerCPU line that `berth slurm gres` prints, or submit with --ram");
}

}  // namespace

void check_slurm(const Site& /*site*/, const Chart& chart) {
  constexpr size_t kMaxPlacesShown = 4;
  const auto config = find_slurm_config();
  if (!config) return;
  if (!read_file(*config, 1)) {
    const std::string cause = errno_text(errno);
    return chart.warning(Topic::slurm, formatted("cannot read {}: {}", *config, cause),
                         "set SLURM_CONF to Slurm's config, or unset it");
  }
  const std::vector<SlurmLine> lines = lines_of(*config);
  Resources resources = resources_in(lines);
  if (resources.names.contains("shard")) check_default_memory(lines, *config, chart);
  if (resources.names.empty())
    return chart.ok(Topic::slurm, formatted("{} has no GPUs; `berth slurm gres` writes the lines", *config));
  if (resources.untyped.empty())
    return chart.ok(Topic::slurm, formatted("every GPU and shard in {} has a type", *config));
  std::vector<std::string>& places = resources.untyped_places;
  if (const size_t more = less(places.size(), kMaxPlacesShown); more > 0) {
    places.resize(kMaxPlacesShown);
    places.push_back(formatted("{} more", more));
  }
  chart.warning(
      Topic::slurm,
      formatted("{} without a type ({}): {}Slurm can give a whole GPU to one job while shard jobs run on it",
                join({resources.untyped.begin(), resources.untyped.end()}, " and "), join(places, ", "),
                resources.names.contains("shard") ? "" : "once you add shards, "),
      "give each a Type in gres.conf and in slurm.conf, as `berth slurm gres` does");
}

}  // namespace berth
