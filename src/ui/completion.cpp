#include "ui/completion.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "job/shell_line.hpp"
#include "queue/client/runner_link.hpp"

namespace berth {

namespace {

/// The candidates that begin like the word at the cursor.
class Candidates {
 public:
  /// `kept` is the start of that word which is not being completed, like `--device=`.
  Candidates(std::string_view kept, std::string_view typed) : kept_(kept), typed_(typed) {}

  void offer(std::string_view word, std::string_view description = "") {
    if (word.starts_with(typed_))
      answer_ += formatted("{}{}\t{}\n", kept_, printable(word), printable(description));
  }
  [[nodiscard]] const std::string& answer() const { return answer_; }

 private:
  std::string_view kept_;
  std::string_view typed_;
  std::string answer_ = "words\n";
};

Status status_now() { return fetch_status().value_or(Status()); }

void offer_leases(Candidates& candidates) {
  const Status status = status_now();
  const auto offer = [&](const auto& row) {
    if (!is_elsewhere(row.id)) candidates.offer(format_lease_id(row.id), row.name);
  };
  std::ranges::for_each(status.leases, offer);
  std::ranges::for_each(status.waiting, offer);
}

void offer_jobs(Candidates& candidates) {
  constexpr std::uint32_t kMostRows = 40;
  RunnerLink runner;
  if (!exists(runner.paths().store())) return;
  for (const JobStates states : {kUnfinished, kFinished}) {
    const JobList list = runner.ask<JobList>(ListJobs{{JobRange()}, states, kMostRows, states == kFinished})
                             .value_or(JobList{});
    for (const ListedJob& job : list.jobs)
      candidates.offer(format_jobs(job.ids()), formatted("{} {}", job.name, to_string(job.state)));
  }
}

std::string complete_value(std::string_view placeholder, Candidates candidates) {
  if (is_among(placeholder, {"FILE", "DIR", "PATH"})) return "files\n";
  for (const std::string_view kind : split(placeholder, '|')) {
    if (kind == "LEASE") offer_leases(candidates);
    if (kind.starts_with("JOB") || kind.starts_with("ID")) offer_jobs(candidates);
    if (kind == lowercase(kind)) candidates.offer(kind);
    if (!kind.starts_with("DEVICE")) continue;
    for (const DeviceStatus& device : status_now().devices)
      candidates.offer(short_label(device), device.name);
  }
  return candidates.answer();
}

const OptionHelp* option_with_value(const CommandHelp& help, std::string_view word) {
  const auto found = std::ranges::find_if(help.options, [&](const OptionHelp& option) {
    return !option.placeholder.empty() &&
           (word == formatted("--{}", option.name) || word == formatted("-{}", option.letter));
  });
  return found == help.options.end() ? nullptr : &*found;
}

std::string complete_option_value(const OptionHelp& option, Candidates candidates) {
  for (const std::string_view choice : option.choices) candidates.offer(choice);
  return complete_value(std::string_view(option.name) == "device" ? "DEVICE" : option.placeholder,
                        candidates);
}

}  // namespace

std::string complete(const CommandHelp& help, std::span<char* const> words) {
  // A broker that is stuck must not freeze the shell.
  alarm(2);
  const auto operand_at = [&](size_t place) {
    return help.operands.empty() ? "" : help.operands[std::min(place, help.operands.size() - 1)];
  };
  const OptionHelp* awaits_value = nullptr;
  bool options_have_ended = false;
  size_t place = 0;
  for (size_t index = 0; index + 1 < words.size(); ++index) {
    const std::string_view word = words[index];
    if (awaits_value != nullptr) {
      // bash splits words at = and : as well.
      if (word != "=" && word != ":" && std::string_view(words[index + 1]) != ":") awaits_value = nullptr;
    } else if (word.starts_with('-') && !options_have_ended) {
      options_have_ended = word == "--";
      awaits_value = option_with_value(help, word);
    } else if (operand_at(place++) == "COMMAND") {
      return formatted("command {}\n", words.size() - index);
    }
  }
  const std::string_view current = words.empty() ? "" : words.back();
  if (awaits_value != nullptr)
    return complete_option_value(*awaits_value, {"", current == "=" ? "" : current});
  if (const size_t equals = current.find('='); equals != std::string_view::npos && !options_have_ended) {
    if (const OptionHelp* option = option_with_value(help, current.substr(0, equals)))
      return complete_option_value(*option, {current.substr(0, equals + 1), current.substr(equals + 1)});
  }
  Candidates candidates("", current);
  if (options_have_ended || (!current.starts_with('-') && !help.operands.empty()))
    return operand_at(place) == "COMMAND" ? "command 1\n" : complete_value(operand_at(place), candidates);
  for (const SubcommandHelp& command : help.subcommands) candidates.offer(command.name, command.summary);
  if (!help.subcommands.empty() && !current.starts_with('-')) return candidates.answer();
  for (const OptionHelp& option : help.options) candidates.offer(formatted("--{}", option.name), option.help);
  candidates.offer("--help", "list the options");
  return candidates.answer();
}

}  // namespace berth
