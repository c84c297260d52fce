#include "job/command_reading.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "job/program_text.hpp"

namespace berth {
namespace {

// A shell inside a shell inside a shell is read; what lies deeper is not.
constexpr int kMaxShellDepth = 3;

/// A program that runs the command which follows its own arguments.
struct Wrapper {
  std::string_view name;
  /// Its options that take the next word as their value, with spaces between them.
  std::string_view valued_options;
  /// How many words that are no options it takes for itself.
  size_t operands = 0;
};

constexpr auto kWrappers = std::to_array<Wrapper>({
    {"env", "-u -C --unset --chdir"},
    {"sudo", "-u -g -h -p -C -D -R -T -U --user --group"},
    {"doas", "-u -C"},
    {"pkexec", "--user"},
    {"nice", "-n --adjustment"},
    {"time", "-f -o --format --output"},
    {"timeout", "-s -k --signal --kill-after", 1},
    {"stdbuf", "-i -o -e"},
    {"taskset", "", 1},
    {"nohup", ""},
    {"exec", "-a"},
});

// Returns the words that follow the wrapper's own.
Words after_wrapper(const Wrapper& wrapper, Words words) {
  size_t index = 1;
  while (index < words.size() && words[index].starts_with('-'))
    index += std::ranges::count(split(wrapper.valued_options, ' '), words[index]) > 0 ? 2 : 1;
  return words.subspan(std::min(index + wrapper.operands, words.size()));
}

// `own` is a wrapper with its options.
std::string name_if_it_clears_environment(Words own) {
  const std::string name(base_name(own[0]));
  const auto has = [&](auto is_meant) { return std::ranges::any_of(own, is_meant); };
  if (name == "env")
    return has([](const std::string& word) {
      return is_among(word, {"-i", "-", "--ignore-environment"});
    })
               ? "env -i"
               : "";
  const bool keeps_it = has([](const std::string& word) {
    return word.starts_with("--") ? word.starts_with("--preserve-env")
                                  : word.starts_with('-') && word.find('E') != std::string::npos;
  });
  return is_among(name, {"sudo", "doas", "pkexec"}) && !keeps_it ? name : "";
}

Words unwrap(Words words, CommandReading& reading) {
  while (!words.empty()) {
    if (is_assignment(words[0])) {
      reading.assignments.push_back(words[0]);
      if (words[0].substr(0, words[0].find('=')).ends_with("_VISIBLE_DEVICES"))
        reading.clears_environment.clear();
      words = words.subspan(1);
      continue;
    }
    const auto* wrapper = std::ranges::find(kWrappers, base_name(words[0]), &Wrapper::name);
    if (wrapper == kWrappers.end()) break;
    const Words wrapped = after_wrapper(*wrapper, words);
    if (std::string name = name_if_it_clears_environment(words.first(words.size() - wrapped.size()));
        !name.empty())
      reading.clears_environment = std::move(name);
    words = wrapped;
  }
  return words;
}

/// What a command is to the job that it is part of.
struct Role {
  /// No other work comes after it.
  bool is_last_work = true;
  /// Nor before it. In `./train; docker compose restart web`, the job does its own work in its own tree.
  bool is_only_work = true;
};

void read_into(CommandReading& reading, Words words, Role role, int depth);

// The others prepare for the work, report on it, or tidy up after it.
bool starts_work(const SimpleCommand& command) {
  const Words words = without_wrappers(command.words);
  return !command.is_piped && !words.empty() &&
         !is_among(words[0], {"cd", "export", "source", ".", "set", "module", "mkdir", "echo", "printf",
                              "date", "touch", "rm", "mv", "cp", "true", "exit"});
}

void read_line_into(CommandReading& reading, const ShellLine& line, Role role, int depth) {
  const auto works = std::ranges::count_if(line.commands, starts_work);
  std::ptrdiff_t works_seen = 0;
  bool is_work = false;
  for (const SimpleCommand& command : line.commands) {
    works_seen += starts_work(command) ? 1 : 0;
    is_work = starts_work(command) || (is_work && command.is_piped);
    const bool is_last = role.is_last_work && is_work && works_seen == works;
    read_into(reading, command.words, {is_last, is_last && role.is_only_work && works == 1}, depth);
  }
}

void read_into(CommandReading& reading, Words words, Role role, int depth) {
  if (!words.empty() && words[0] == "export") words = words.subspan(1);
  CommandReading own;
  const Words with_wrappers = words;
  words = unwrap(words, own);
  reading.assignments.insert(reading.assignments.end(), own.assignments.begin(), own.assignments.end());
  if (words.empty()) return;
  Handover handover = handover_by(words);
  if (const auto container = read_container_command(words)) {
    // In text for a shell, berth gets in front of the engine through PATH, which a full path or sudo goes
    // around.
    const bool is_reached =
        depth == 0 || (own.clears_environment.empty() && words[0].find('/') == std::string::npos);
    const Words engine = (depth == 0 ? with_wrappers : words)
                             .first((depth == 0 ? with_wrappers.size() - words.size() : 0) + container->verb);
    if (is_reached && reading.container_engine.empty())
      reading.container_engine.assign(engine.begin(), engine.end());
    if (!is_reached && container->engine == ContainerCommand::Engine::docker)
      handover = {Handover::Kind::attached};
    // Apptainer is no daemon, and passes the lease's variables on.
    if (container->engine == ContainerCommand::Engine::apptainer) handover = {};
  }
  if (role.is_only_work && handover.kind != Handover::Kind::none) reading.handover = handover;
  // A container is told its cards by an option, and a helper such as `sudo nvidia-smi -pm 1` needs none.
  if (role.is_last_work && handover.kind == Handover::Kind::none && !own.clears_environment.empty())
    reading.clears_environment = own.clears_environment;
  const size_t text =
      depth < kMaxShellDepth && is_shell(base_name(words[0])) ? place_of_shell_text(words) : 0;
  if (text != 0) read_line_into(reading, read_shell_line(words[text]), role, depth + 1);
}

bool names_a_card(std::string_view entry) {
  const bool is_uuid = entry.starts_with("GPU-") || entry.starts_with("MIG-");
  return to_integer<std::uint32_t>(entry) ||
         (is_uuid && entry.find_first_of("$`{") == std::string_view::npos);
}

std::optional<std::string> rocm_cards_of(const CommandReading& reading) {
  return reading.cards_in(reading.sets("ROCR_VISIBLE_DEVICES") ? "ROCR_VISIBLE_DEVICES"
                                                               : "HIP_VISIBLE_DEVICES");
}

}  // namespace

bool CommandReading::runs_docker() const {
  return !container_engine.empty() && base_name(without_wrappers(container_engine)[0]) == "docker";
}

bool CommandReading::sets(std::string_view variable) const {
  return std::ranges::any_of(
      assignments, [&](std::string_view word) { return word.substr(0, word.find('=')) == variable; });
}

std::optional<std::string> CommandReading::cards_in(std::string_view variable) const {
  std::vector<std::string> cards;
  for (const std::string_view word : assignments) {
    if (word.substr(0, word.find('=')) != variable) continue;
    // As for CUDA, the first entry that names no card ends the list.
    for (const std::string_view entry : split(word.substr(variable.size() + 1), ',')) {
      if (!names_a_card(trim(entry))) break;
      if (cards.size() < kMaxDevices && std::ranges::count(cards, trim(entry)) == 0)
        cards.emplace_back(trim(entry));
    }
  }
  return cards.empty() ? std::nullopt : std::optional(join(cards, ","));
}

std::optional<std::string> CommandReading::warn_of_unreserved_cards() const {
  if (!clears_environment.empty()) {
    return formatted(
        "{} drops the variables that name the job's cards, so the command may use others; "
        "put `env CUDA_VISIBLE_DEVICES={{devices}}` right before the program",
        clears_environment);
  }
  const auto computed = std::ranges::find_if(assignments, [](std::string_view word) {
    const std::string_view value = word.substr(word.find('=') + 1);
    // A value that is made from berth's own variables stays within the lease.
    return word.substr(0, word.find('=')).ends_with("_VISIBLE_DEVICES") &&
           value.find_first_of("$`") != std::string_view::npos &&
           value.find("_DEVICES") == std::string_view::npos;
  });
  if (computed == assignments.end()) return std::nullopt;
  return formatted(
      "berth cannot tell which cards {} names, so the command may use one that it has not reserved; "
      "leave it out, and berth chooses",
      quote(*computed));
}

std::string CommandReading::choice_of_cards() const {
  const auto cuda = cards_in("CUDA_VISIBLE_DEVICES");
  const auto rocm = rocm_cards_of(*this);
  return cuda || rocm ? formatted("{};{}", cuda.value_or(""), rocm.value_or("")) : "";
}

void CommandReading::limit_to_named_cards(Acquire& request) const {
  if (choice_of_cards().empty()) return;
  const auto cuda = cards_in("CUDA_VISIBLE_DEVICES");
  // The cards of an inherited CUDA_VISIBLE_DEVICES are a choice, and not all needed.
  request.takes_all_visible = cuda || !request.cuda_visible_devices;
  if (cuda) request.cuda_visible_devices = cuda;
  if (const auto rocm = rocm_cards_of(*this)) request.rocr_visible_devices = rocm;
}

Result<> CommandReading::check_waits_for_its_work() const {
  if (handover.kind != Handover::Kind::detached) return {};
  return fail(
      ErrorCode::invalid,
      "the command returns at once, so the lease would end while its work runs; {}, or use `berth reserve`",
      handover.remedy);
}

CommandReading read_command(Words arguments) {
  CommandReading reading;
  read_into(reading, arguments, {}, 0);
  return reading;
}

CommandReading read_command(const ShellLine& line) {
  CommandReading reading;
  read_line_into(reading, line, {}, 1);
  return reading;
}

Words without_wrappers(Words words) {
  CommandReading unused;
  return unwrap(words, unused);
}

bool is_shell(std::string_view program) { return is_among(program, {"sh", "bash", "dash", "zsh", "ksh"}); }

}  // namespace berth
