#include "os/logout.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

// As logind.conf(5) has it: the first main file that exists, then the drop-ins by name, /etc overriding.
std::vector<std::string> logind_files(const std::string& root) {
  std::string main;
  std::map<std::string, std::string> drop_ins;
  for (const char* folder : {"/usr/lib", "/usr/local/lib", "/run", "/etc"}) {
    const std::string path = formatted("{}{}/systemd/logind.conf", root, folder);
    if (exists(path)) main = path;
    for (const std::string& name : list_folder(path + ".d")) {
      if (name.ends_with(".conf")) drop_ins[name] = formatted("{}.d/{}", path, name);
    }
  }
  std::vector<std::string> files{main};
  for (const auto& [name, path] : drop_ins) files.push_back(path);
  return files;
}

std::map<std::string, std::string> logind_settings(const std::string& root) {
  std::map<std::string, std::string> settings;
  for (const std::string& path : logind_files(root)) {
    const std::string text = read_file(path).value_or("");
    for (const std::string_view line : split(text, '\n')) {
      const size_t equals = line.find('=');
      if (equals != std::string_view::npos)
        settings[std::string(trim(line.substr(0, equals)))] = trim(line.substr(equals + 1));
    }
  }
  return settings;
}

bool logind_kills_sessions_of(const std::string& user, const std::string& root) {
  auto settings = logind_settings(root);
  const auto names_user = [&](const std::string& list) {
    return std::ranges::count(split(list, ' '), user) > 0;
  };
  if (names_user(settings.try_emplace("KillExcludeUsers", "root").first->second)) return false;
  if (!settings["KillOnlyUsers"].empty()) return names_user(settings["KillOnlyUsers"]);
  // The default is the distribution's choice, which its file shows in a comment.
  const std::string kills =
      lowercase(settings.try_emplace("KillUserProcesses", settings["#KillUserProcesses"]).first->second);
  return kills == "yes" || kills == "true" || kills == "on" || kills == "1";
}

}  // namespace

std::optional<std::string> logout_warning(const std::string& user, const std::string& cgroup,
                                          const std::string& root) {
  if (cgroup.find("/user@") != std::string::npos) {
    if (exists(formatted("{}/var/lib/systemd/linger/{}", root, user))) return std::nullopt;
    return "logging out would end your jobs, as systemd then stops all that you run; to keep them, run "
           "`loginctl enable-linger` (if that is denied, an administrator can)";
  }
  if (cgroup.find("/session-") == std::string::npos || !logind_kills_sessions_of(user, root))
    return std::nullopt;
  return "logging out would end your jobs, as this host sets KillUserProcesses; to keep later ones, run "
         "`loginctl enable-linger` (if that is denied, an administrator can), then "
         "`berth runner stop; systemctl --user enable --now berth-runner`";
}

}  // namespace berth
