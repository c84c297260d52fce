#include "slurm/sbatch.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "job/learned_peaks.hpp"
#include "os/paths.hpp"
#include "slurm/default_memory.hpp"

namespace berth::slurm {
namespace {

struct OwnOption {
  std::string_view name;
  std::string_view instead;
};

constexpr std::string_view kForAnotherCluster =
    "berth would lose a job that went to another cluster, so choose one with SLURM_CONF";

constexpr auto kOwnOptions = std::to_array<OwnOption>({
    {"array", "use --array"},
    {"chdir", "submit from that folder"},
    {"clusters", kForAnotherCluster},
    {"cluster-constraint", kForAnotherCluster},
    {"comment", "berth finds the job by its comment"},
    {"dependency", "use --after or --after-any"},
    {"error", "use `berth logs`"},
    {"export", "a job has the environment that it was submitted with"},
    {"gpus", "use --gpus"},
    {"gpus-per-node", "use --gpus"},
    {"gres", "use --vram and --gpus"},
    {"help", "run `sbatch --help`"},
    {"job-name", "use --name"},
    {"no-requeue", "a job that finds no memory on its node must be requeued"},
    {"output", "use `berth logs`"},
    {"partition", "use --partition"},
    {"quiet", "berth needs the job id that sbatch prints"},
    {"test-only", "berth does that first"},
    {"time", "use --time-limit"},
    {"usage", "run `sbatch --usage`"},
    {"version", "run `sbatch --version`"},
    {"wait", "use `berth wait`"},
    {"wrap", "give the command after --"},
});

std::vector<std::string> sbatch_options(const Folder& folder, const Submission& submission,
                                        const std::vector<std::uint32_t>& indices) {
  std::vector<std::string> words{"sbatch"};
  words.insert(words.end(), submission.sbatch_options.begin(), submission.sbatch_options.end());
  // Slurm reads % and \ in the whole path as a pattern. The node opens the log itself too, so all that is
  // lost then is Slurm's own remarks.
  const bool is_plain = folder.path().find_first_of("%\\") == std::string::npos;
  const char* output = !is_plain ? "/dev/null" : submission.is_array ? "%a.log" : "0.log";
  words.insert(words.end(),
               {"--job-name=" + submission.request.name, "--requeue", "--export=ALL", "--open-mode=append",
                "--chdir=" + folder.path(), formatted("--output={}", output)});
  if (submission.needs_lease()) words.push_back("--gres=" + submission.gres.text());
  if (!submission.partition.empty()) words.push_back("--partition=" + submission.partition);
  if (submission.is_array) {
    const std::uint32_t most = submission.most_at_once;
    words.push_back(
        formatted("--array={}{}", format_indices(indices), most == 0 ? "" : formatted("%{}", most)));
  }
  if (submission.request.terms.time_limit != kForever)
    words.push_back(formatted(
        "--time={}", std::chrono::ceil<std::chrono::minutes>(submission.request.terms.time_limit).count()));
  if (const std::uint32_t cpus = submission.request.terms.pace.cpus; cpus != 0)
    words.push_back(formatted("--cpus-per-task={}", cpus));
  if (submission.request.ram_bytes > 0)
    words.push_back(formatted("--mem={}M", (submission.request.ram_bytes + kMiB - 1) / kMiB));
  return words;
}

Error explain_refusal(Error error, const Tools& tools, const Submission& submission) {
  const auto says = [&](std::string_view text) { return error.message.find(text) != std::string::npos; };
  if (error.code == ErrorCode::unavailable) {
    error.message += "; nothing was submitted, so try again when `scontrol ping` answers";
  } else if (says("job array specification")) {
    error.message += formatted("; indices must be below the site's MaxArraySize, {}, so split the sweep",
                               tools.site_setting("MaxArraySize").value_or("see `scontrol show config`"));
  } else if (says("configuration is not available") || says("can not be satisfied")) {
    error.code = ErrorCode::never_fits;
    error.message += formatted("; no node has {} and all else that was asked for: see `sinfo -N -l`",
                               submission.gres.text());
  }
  return error;
}

// An option that lacks its value would take the next word for it, wherever it stood. Only sbatch knows which
// need one, since a site's plugins add their own; so it is shown each as its last word, with no script.
Result<> check_additions(const Tools& tools, const Submission& submission) {
  for (const std::string& entry : submission.environment) {
    if (entry.starts_with("SBATCH_CLUSTERS=") && !entry.ends_with('='))
      return fail(ErrorCode::invalid, "{} must be unset; {}", quote(entry), kForAnotherCluster);
  }
  for (const std::string& option : submission.sbatch_options) {
    if (option.find('=') != std::string::npos) continue;
    const auto tried = tools.run({"sbatch", "--test-only", option});
    if (!tried && tried.error().message.find("requires an argument") != std::string::npos)
      return fail(ErrorCode::invalid, "{} needs a value; write it like --sbatch={}=VALUE", quote(option),
                  printable(option));
  }
  return {};
}

// berth only warns: a share that it chose would be enforced, and could end a job that works today.
std::vector<std::string> warn_of_whole_node_memory(const Tools& tools, const Submission& submission) {
  const auto names_memory = [](std::string_view word) {
    return word.starts_with("--mem=") || word.starts_with("--mem-per-") ||
           word.starts_with("SBATCH_MEM_PER_") || word.starts_with("--exclusive");
  };
  if (submission.request.ram_bytes > 0 || std::ranges::any_of(submission.sbatch_options, names_memory) ||
      std::ranges::any_of(submission.environment, names_memory))
    return {};
  const std::string config = tools.run({"scontrol", "show", "config"}).value_or("");
  const std::string partitions = tools.run({"scontrol", "--oneliner", "show", "partition"}).value_or("");
  if (!gives_whole_node_memory(config, partitions, submission.partition)) return {};
  return {
      "this cluster gives a job that names no host memory all of its node's, so no other job can share that "
      "node or "
      "its cards; add --ram, like --ram 16G, or have DefMemPerCPU set as `berth slurm gres` prints it"};
}

void drop_host_variables(Environment& environment) {
  drop_lease_variables(environment);
  for (const char* name : {"BERTH_SOCKET", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                           "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"}) {
    environment.unset(name);
  }
  if (environment.get("BERTH_HOME")) environment.set("BERTH_HOME", user_state_folder());
  if (!environment.get("SLURM_JOB_ID")) return;
  std::erase_if(environment.entries(), [](const std::string& entry) {
    return entry.starts_with("SLURM") && !entry.starts_with("SLURM_CONF") && !entry.starts_with("SLURM_JWT=");
  });
}

}  // namespace

Result<std::string> parse_sbatch_option(std::string_view text) {
  if (!text.starts_with("--") || text.size() == 2)
    return fail(ErrorCode::invalid, "{} is not a long option; write it like --sbatch=--account=lab",
                quote(text));
  const std::string_view name = text.substr(2, text.find('=') - 2);
  // sbatch takes the start of a name for the whole.
  const auto* own = std::ranges::find_if(
      kOwnOptions, [&](const OwnOption& option) { return option.name.starts_with(name); });
  if (own == kOwnOptions.end()) return std::string(text);
  return fail(ErrorCode::invalid, "{} cannot be passed on to sbatch; {}", quote(text), own->instead);
}

void drop_what_describes_this_host(JobSpec& spec) {
  Environment environment(std::move(spec.environment));
  drop_host_variables(environment);
  spec.environment = std::move(environment.entries());
  spec.limits = {};
  spec.request.cuda_visible_devices = spec.request.rocr_visible_devices = std::nullopt;
  spec.request.takes_all_visible = false;
}

Tools tools_for(const Submission& submission) { return Tools(Environment(submission.environment)); }

Result<Prepared> prepare(Submission& submission, const std::vector<std::uint32_t>& indices,
                         std::optional<Bytes> card_bytes) {
  const Tools tools = tools_for(submission);
  if (auto checked = check_additions(tools, submission); !checked) return fail(std::move(checked.error()));
  auto offers = tools.run(sinfo_for_offers()).and_then([&](const std::string& nodes) {
    return submission.needs_lease() ? parse_offers(nodes, submission.partition) : std::vector<Offer>();
  });
  if (!offers) return fail(explain_refusal(std::move(offers.error()), tools, submission));
  for (Offer& offer : *offers) offer.card_bytes = card_bytes ? card_bytes : offer.card_bytes;
  const Terms& terms = submission.request.terms;
  // A whole GPU is exclusive by itself, and must not stay so once `auto` has learned a size.
  Need need{terms.size, submission.request.gpus, terms.exclusive && !submission.auto_size,
            submission.auto_size};
  if (submission.auto_size) need.size = LearnedPeaks().size_for({{submission.command_key}}).size;
  auto gres = submission.needs_lease() ? choose_gres(*offers, need) : Gres();
  if (!gres) return fail(std::move(gres.error()));
  submission.gres = std::move(*gres);

  auto folder = Folder::create(submission);
  if (!folder) return fail(std::move(folder.error()));
  // A request that no node can hold would be accepted, and wait for ever.
  std::vector<std::string> words = sbatch_options(*folder, submission, indices);
  words.insert(words.end(), {"--test-only", folder->script()});
  auto tested = tools.run(words);
  if (tested) return Prepared{*folder, warn_of_whole_node_memory(tools, submission)};
  // The test also fails for a job that only has to wait for a node to come back. Its GRES fits a card, and
  // the real sbatch refuses whatever else no node has.
  const auto down = std::ranges::find(*offers, false, &Offer::node_is_up);
  if (down != offers->end() && tested.error().message.find("not available") != std::string::npos) {
    return Prepared{
        *folder,
        {formatted("no node that is in service can run it, so it waits for one like {}; see `sinfo -R`",
                   down->node)}};
  }
  folder->remove();
  return fail(explain_refusal(std::move(tested.error()), tools, submission));
}

Result<std::string> send(const Folder& folder, const Submission& submission, const Batch& batch,
                         const std::string& dependency) {
  std::vector<std::uint32_t> indices;
  indices.reserve(batch.members.size());
  for (const Member& member : batch.members) indices.push_back(member.index);
  std::vector<std::string> words = sbatch_options(folder, submission, indices);
  if (!dependency.empty())
    words.insert(words.end(), {"--dependency=" + dependency, "--kill-on-invalid-dep=yes"});
  words.insert(words.end(), {"--parsable", "--comment=" + folder.tag(batch.number), folder.script(),
                             sibling_program("berth-slurm"), "slurm", "member", folder.path(),
                             std::to_string(batch.number)});
  auto output = tools_for(submission).run(words);
  if (!output) return output;
  // A site's wrapper may print more.
  for (const std::string_view line : split(*output, '\n')) {
    const std::string_view id = trim(line.substr(0, line.find(';')));
    if (to_integer<std::uint32_t>(id)) return std::string(id);
  }
  return fail(ErrorCode::system, "sbatch printed no job id, but {}", quote(*output));
}

std::string format_indices(const std::vector<std::uint32_t>& indices) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < indices.size(); first = ++last) {
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(indices[first])
                                   : formatted("{}-{}", indices[first], indices[last]));
  }
  return join(ranges, ",");
}

}  // namespace berth::slurm
