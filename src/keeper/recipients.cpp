#include "keeper/recipients.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <map>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "job/command_reading.hpp"
#include "job/shell_line.hpp"

namespace berth {
namespace {

// `key` names one of the masks of signals in /proc/PID/status.
bool has_in_mask(ProcessId process, std::string_view key, int signal) {
  const std::string status = read_process_file(process.pid, "status").value_or("");
  const auto mask = to_integer<std::uint64_t>(text_after(status, key).value_or(""), 16);
  return (mask.value_or(0) >> (signal - 1) & 1U) != 0;
}

// A script's process has the script's name, so only its program tells.
bool is_shell_process(const Process& process) {
  std::array<char, PATH_MAX> program{};
  const bool is_readable =
      readlink(formatted("/proc/{}/exe", process.id.pid).c_str(), program.data(), program.size() - 1) > 0;
  return is_shell(is_readable ? base_name(program.data()) : process.name);
}

// These programs pass a signal on to whole process groups, and so to the data loaders that a checkpoint
// needs. `accelerate launch` runs torchrun's code.
bool signals_whole_groups(const Process& process) {
  if (process.name == "timeout") return true;
  const std::string line = read_process_file(process.id.pid, "cmdline").value_or("");
  const std::vector<std::string_view> words = split(line, '\0');
  // The launcher's name follows that of Python, and perhaps one option and -m.
  return std::ranges::any_of(
      std::span(words).first(std::min<size_t>(words.size(), 4)), [](std::string_view word) {
        return is_among(base_name(word),
                        {"torchrun", "accelerate", "torch.distributed.run", "torch.distributed.launch"});
      });
}

class RecipientSearch {
 public:
  RecipientSearch(std::span<const ProcessId> members, int signal) : signal_(signal) {
    std::vector<Process> processes;
    for (const ProcessId member : members) {
      if (auto process = living(member)) processes.push_back(std::move(*process));
    }
    for (const Process& process : processes) {
      const bool is_root = std::ranges::none_of(
          processes, [&](const Process& other) { return other.id.pid == process.parent; });
      children_[is_root ? 0 : process.parent].push_back(process);
    }
  }

  Recipients run() {
    for (const Process& root : children_[0]) visit(root);
    return std::move(found_);
  }

 private:
  // Returns whether it or a process below it handles the signal.
  bool visit(const Process& process) {
    if (handles_signal(process.id, signal_)) {
      if (signals_whole_groups(process) && visit_children_of(process)) return true;
      found_.handlers.push_back(process.id);
      if (is_shell_process(process)) visit_foreground_of(process);
      return true;
    }
    const bool has_handler = visit_children_of(process);
    if (has_handler && is_shell_process(process)) found_.in_the_way.push_back(process.id);
    return has_handler;
  }

  bool visit_children_of(const Process& process) {
    bool has_handler = false;
    for (const Process& child : children_[process.id.pid]) has_handler = visit(child) || has_handler;
    return has_handler;
  }

  // A shell runs a trap only once its command in the foreground has ended, so that has to be told too. A
  // shell has its commands in the background ignore QUIT, as POSIX requires.
  void visit_foreground_of(const Process& shell) {
    std::vector<Process> foreground = children_[shell.id.pid];
    std::erase_if(foreground, [](const Process& child) { return ignores_signal(child.id, SIGQUIT); });
    bool has_handler = false;
    for (const Process& child : foreground) has_handler = visit(child) || has_handler;
    if (has_handler || signal_ != SIGTERM) return;
    for (const Process& child : foreground) add_with_descendants(child);
  }

  void add_with_descendants(const Process& process) {
    found_.in_the_way.push_back(process.id);
    for (const Process& child : children_[process.id.pid]) add_with_descendants(child);
  }

  int signal_;
  /// By parent. Those whose parents are not among the members are under zero.
  std::map<pid_t, std::vector<Process>> children_;
  Recipients found_;
};

}  // namespace

Recipients find_recipients(std::span<const ProcessId> members, int signal) {
  return RecipientSearch(members, signal).run();
}

bool handles_signal(ProcessId process, int signal) { return has_in_mask(process, "SigCgt:", signal); }

bool ignores_signal(ProcessId process, int signal) { return has_in_mask(process, "SigIgn:", signal); }

}  // namespace berth
