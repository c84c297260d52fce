#include "programs/berth/snapshot_taking.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "job/code_files.hpp"
#include "job/code_version.hpp"
#include "job/command_reading.hpp"
#include "job/program_text.hpp"
#include "job/snapshot.hpp"
#include "os/mark.hpp"
#include "programs/berth/job_choice.hpp"
#include "queue/queue_paths.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

constexpr Bytes kMaxSnapshotBytes = 256 * kMiB;
constexpr size_t kMaxSnapshotFiles = 50'000;
constexpr Duration kListingPatience = std::chrono::minutes(5);
constexpr int kBarrenLevels = 2;
constexpr std::string_view kPythonHook =
#include "snapshot_hook.inc"
    ;

bool replaces_python_path(std::string_view text) {
  return text.find("PYTHONPATH=") != std::string_view::npos &&
         text.find("$PYTHONPATH") == std::string_view::npos &&
         text.find("${PYTHONPATH") == std::string_view::npos;
}

// Python code that adds to the variable has to name it a second time, to read it.
bool sets_python_path_anew(std::string_view code) {
  constexpr std::string_view kName = "PYTHONPATH";
  const size_t place = code.find(kName);
  if (place == std::string_view::npos || place != code.rfind(kName)) return false;
  const size_t next = code.find_first_not_of("\"'] ", place + kName.size());
  return next != std::string_view::npos && (code[next] == '=' || code[next] == ':');
}

// The option with which `python -I` and its like would skip the snapshot's hook, or nothing.
std::string option_that_skips_hook(Words words) {
  const auto is_python = [](const std::string& word) { return base_name(word).starts_with("python"); };
  const auto python = std::ranges::find_if(words, is_python);
  for (auto word = python == words.end() ? python : python + 1;
       word != words.end() && word->starts_with('-') && !is_among(*word, {"-c", "-m"}); ++word) {
    if (word->find_first_of("IES") < word->find_first_of("WXcm-", 1)) return *word;
  }
  return "";
}

// The editing of a compiled program's source changes nothing until that is built, so it is left out.
bool is_copied(std::string_view name) {
  const FileKind kind = kind_of_file(name);
  return kind != FileKind::other && kind != FileKind::compiled_source &&
         name.find("/site-packages/") == std::string_view::npos;
}

/// Takes one snapshot.
class SnapshotTaker {
 public:
  SnapshotTaker(const JobSpec& spec, const std::string& folder)
      : spec_(spec),
        folder_(folder),
        snapshot_(folder),
        root_(project_of(spec)),
        script_(spec.script.path.empty() ? "" : path_within(root_, resolved(spec.script.path)).value_or("")) {
  }

  [[nodiscard]] Result<> take() {
    const bool is_in_git = exists(root_ + "/.git");
    const std::string version = is_in_git ? read_code_version(spec_) : "";
    return (is_in_git ? list_with_git() : Result<>())
        .and_then([&] {
          // git lists nothing of a folder that it ignores.
          if (!is_in_git) add_folder(root_);
          if (const std::string path = root_ + '/' + script_;
              !script_.empty() && names_.insert(script_).second)
            add_folder(path.substr(0, path.rfind('/')));
          return copy_all();
        })
        .and_then([&] { return put(snapshot_.python_hook(), kPythonHook); })
        .and_then([&] { return put(snapshot_.root_file(), root_); })
        .and_then([&] { return put(snapshot_.others_file(), others_); })
        .and_then([&] {
          const bool is_known = !version.empty() && !version.ends_with("unknown");
          return put(snapshot_.version_file(), is_known ? version : "files:" + in_eight_digits(contents_));
        })
        .and_then([&]() -> Result<> {
          // After a power cut an empty copy of a script would succeed at doing nothing.
          if (syncfs(Fd(open(folder_.c_str(), O_RDONLY | O_CLOEXEC)).get()) != 0)
            return system_failure("write the snapshot " + folder_);
          tell_what_is_covered();
          return {};
        });
  }

 private:
  void add_folder(const std::string& folder) {
    for (const std::string& path : find_code_in(folder, kBarrenLevels)) {
      if (is_copied(path)) names_.insert(path.substr(root_.size() + 1));
    }
  }

  Result<> list_with_git() {
    const auto entries =
        ask_git(root_, spec_, {"ls-files", "-z", "--stage", "-t", "--others", "--exclude-standard"},
                kListingPatience);
    if (!entries)
      return fail(entries.error().code, "--snapshot cannot list the code in {}: {}; try `git status` there",
                  printable(root_, 200), entries.error().message);
    for (const std::string& entry : *entries) {
      const bool is_tracked = !entry.starts_with('?');
      const std::string name = entry.substr(is_tracked ? entry.find('\t') + 1 : 2);
      // Of a repository inside this one, git gives only the name.
      if (name.ends_with('/') || entry.substr(2).starts_with("160000 ")) {
        add_folder(root_ + '/' + name.substr(0, name.find_last_not_of('/') + 1));
      } else if (is_copied(name) && (is_tracked || is_source(name))) {
        names_.insert(name);
      }
    }
    add_ignored_python();
    return {};
  }

  // A file such as local_settings.py is often ignored by git, and is imported like its neighbours.
  void add_ignored_python() {
    std::set<std::string> prefixes;
    for (const std::string& name : names_) {
      if (kind_of_file(name) == FileKind::python) prefixes.insert(name.substr(0, name.rfind('/') + 1));
    }
    for (const std::string& prefix : prefixes) {
      for (const std::string& name : list_folder(root_ + '/' + prefix)) {
        if (kind_of_file(name) == FileKind::python) names_.insert(prefix + name);
      }
    }
  }

  static Result<> put(const std::string& path, std::string_view text) {
    return make_folder(path.substr(0, path.rfind('/'))).and_then([&]() -> Result<> {
      Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400));
      if (file && write_all(file.get(), text) && close(file.release()) == 0) return {};
      return system_failure("write " + printable(path, 400));
    });
  }

  Result<> copy_all() {
    for (const std::string& name : names_) {
      const std::string path = root_ + '/' + name;
      struct stat file {};
      // git also lists a file that has been deleted.
      if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) continue;
      bytes_ += static_cast<Bytes>(file.st_size);
      if (++count_ > kMaxSnapshotFiles || bytes_ > kMaxSnapshotBytes) {
        return fail(
            ErrorCode::invalid,
            "the code in {} is over a snapshot's limit of 256M or 50,000 files, which {} passed; make "
            "git ignore what is not your code",
            printable(root_, 200), printable(name, 200));
      }
      const auto text = read_file(path, kMaxSnapshotBytes);
      if (!text) return system_failure("copy " + printable(path, 400));
      if (auto copied = put(snapshot_.copies() + '/' + name, *text); !copied) return copied;
      if (auto fine = note_copy(name, *text); !fine) return fine;
    }
    if (count_ > 0) return {};
    return fail(ErrorCode::invalid, "--snapshot found no code in {}; submit from your project's folder",
                printable(root_, 200));
  }

  Result<> note_copy(const std::string& name, std::string_view text) {
    contents_.add(name).add(text);
    const bool is_python = kind_of_file(name) == FileKind::python ||
                           (text.starts_with("#!") && text.find("python") < text.find('\n'));
    if (is_python && replaces_path_.empty() && sets_python_path_anew(text)) replaces_path_ = name;
    if (is_python) return {};
    others_.append(name).push_back('\0');
    if (name == script_) is_script_python_ = false;
    if (kind_of_file(name) == FileKind::settings || !replaces_python_path(text)) return {};
    if (name != script_) {
      if (replaces_path_.empty()) replaces_path_ = name;
      return {};
    }
    return fail(ErrorCode::invalid,
                "{} replaces PYTHONPATH, through which Python finds the snapshot; add to it, as in "
                "PYTHONPATH=src:$PYTHONPATH",
                printable(name, 200));
  }

  void tell_what_is_covered() const {
    say(formatted("took a snapshot of {} file{} ({}) in {}", count_, count_ == 1 ? "" : "s",
                  format_bytes(bytes_), printable(root_, 200)));
    if (!spec_.script.path.empty() &&
        (script_.empty() ||
         (!is_script_python_ && !snapshot_.shell_script_of(spec_.command.arguments, spec_.folder))))
      say(
          formatted("warning: {} will run as it is when each job starts; a snapshot covers the project's "
                    "Python, and a script "
                    "for sh or bash that does not use BASH_SOURCE",
                    printable(spec_.script.path, 200)));
    if (!replaces_path_.empty())
      say(formatted("warning: {} replaces PYTHONPATH, so any Python that it starts runs without the snapshot",
                    printable(replaces_path_, 200)));
  }

  const JobSpec& spec_;
  const std::string& folder_;
  CodeSnapshot snapshot_;
  std::string root_;
  /// The names of files are relative to `root_`. This one is empty if the project does not hold the script.
  std::string script_;
  std::set<std::string> names_;
  std::string others_;
  std::string replaces_path_;
  bool is_script_python_ = true;
  StableHash contents_;
  size_t count_ = 0;
  Bytes bytes_ = 0;
};

}  // namespace

std::string project_of(const JobSpec& spec) {
  // If there are two, the second is the folder's, and can hold the script's as a submodule.
  if (const auto repositories = repositories_of(spec); !repositories.empty()) return repositories.back();
  const std::string folder = resolved(spec.folder);
  const std::string script = spec.script.path.empty() ? "" : resolved(spec.script.path);
  return script.empty() || path_within(folder, script) ? folder : script.substr(0, script.rfind('/'));
}

Result<> check_snapshot_reaches(const std::vector<std::string>& arguments) {
  const auto refuse = [](std::string_view cause, std::string_view remedy) {
    return fail(ErrorCode::invalid, "--snapshot would have no effect, because {}; {}", cause, remedy);
  };
  const CommandReading reading = read_command(arguments);
  if (!reading.container_engine.empty() || reading.handover.kind != Handover::Kind::none)
    return refuse("the command runs in a container or under another service", "put the code into an image");
  if (!reading.clears_environment.empty())
    return refuse(reading.clears_environment + " drops the job's variables", "leave that out");
  if (std::ranges::any_of(reading.assignments, replaces_python_path))
    return refuse("the command replaces PYTHONPATH", "set that variable before `berth` instead");
  std::string option = option_that_skips_hook(arguments);
  const std::vector<TextKind> kinds = kinds_of(arguments);
  for (size_t place = 0; place < kinds.size(); ++place) {
    if (kinds[place] != TextKind::shell) continue;
    for (const SimpleCommand& command : read_shell_line(arguments[place]).commands) {
      if (option.empty()) option = option_that_skips_hook(command.words);
    }
  }
  if (option.empty()) return {};
  return refuse(formatted("Python does not load it with {}", printable(option, 40)), "leave that option out");
}

Result<std::string> take_snapshot(const JobSpec& spec) {
  std::string folder = formatted("{}/{:016x}", queue_paths().snapshots_folder(), new_token(""));
  if (folder.find(':') != std::string::npos)
    return fail(
        ErrorCode::invalid,
        "a snapshot cannot be kept in {}, since PYTHONPATH cannot hold a colon; choose another BERTH_HOME",
        printable(folder, 200));
  if (const auto both = repositories_of(spec); both.size() == 2 && !path_within(both[1], both[0])) {
    return fail(
        ErrorCode::invalid,
        "a snapshot covers one project, but the script is in the repository {} and this folder is in {}; "
        "submit from the first, or run the script's module with `python -m`",
        printable(both[0], 200), printable(both[1], 200));
  }
  const auto taken = SnapshotTaker(spec, folder).take();
  if (taken) return folder;
  CodeSnapshot(folder).remove();
  return fail(taken.error());
}

Result<std::string> snapshot_of(JobId job) {
  return RunnerLink()
      .ask<JobDetails>(DescribeJob{job})
      .and_then([&](JobDetails details) -> Result<std::string> {
        if (!details.snapshot.empty()) return std::move(details.snapshot);
        return fail(ErrorCode::invalid, "job {} has no snapshot; give --snapshot to take a new one", job);
      });
}

void discard_snapshot(const std::string& folder, const Error& error) {
  // A runner that gave no answer may have queued them after all.
  if (!folder.empty() && error.code != ErrorCode::unavailable) CodeSnapshot(folder).remove();
}

}  // namespace berth
