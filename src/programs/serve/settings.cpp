#include "programs/serve/settings.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "config/section.hpp"
#include "job/served.hpp"
#include "job/shell_line.hpp"
#include "os/environment.hpp"
#include "programs/serve/model_finder.hpp"
#include "programs/serve/server_job.hpp"
#include "ui/access_token.hpp"

namespace berth {
namespace {

constexpr size_t kMaxServeFileBytes = 1U << 20U;

std::string key_of(const JobOption& option) {
  std::string key = option.name;
  replace_all(key, "-", "_");
  return key;
}

// llama-swap joins the lines of a command, and a shell does not.
bool has_line_of_options(std::string_view text) {
  const std::vector<std::string_view> lines = split(text, '\n');
  return std::ranges::adjacent_find(lines, [](std::string_view line, std::string_view next) {
           return !line.ends_with('\\') && trim(next).starts_with('-');
         }) != lines.end();
}

// Reads one file. Relative paths in it start from its own folder, so that it means the same under systemd.
class ServeFileReader {
 public:
  ServeFileReader(std::string folder, std::optional<std::string> token) : folder_(std::move(folder)) {
    settings_.token = std::move(token);
  }

  void read(Section& top) {
    read_access(top);
    settings_.listen = read_address(top);
    top.bytes("max_body", settings_.max_body);
    top.tables("server", [&](Section& section) { settings_.servers.push_back(read_server(section)); });
    if (settings_.servers.empty())
      top.reject("server",
                 "the file has no server; add a section [[server]] with its name, vram and command");
  }
  [[nodiscard]] const std::string& token_file() const { return token_file_; }
  [[nodiscard]] ServeSettings take() { return std::move(settings_); }

 private:
  static void note(Section& section, std::string_view key, const auto& result) {
    if (!result) section.reject(key, result.error().message);
  }

  [[nodiscard]] std::string full_path(const std::string& path) const {
    if (path.starts_with("~/")) return setting("HOME").value_or("~") + path.substr(1);
    return path.starts_with('/') ? path : folder_ + '/' + path;
  }

  void read_access(Section& top) {
    top.text("token_file", token_file_);
    if (top.has("token_file")) {
      token_file_ = full_path(token_file_);
      note(top, "token_file", read_access_token(token_file_).and_then([&](const std::string& token) {
        settings_.token = token;
        return check_access_token(token);
      }));
    }
    top.list("allow_hosts", settings_.allowed_hosts);
    for (std::string& host : settings_.allowed_hosts)
      note(top, "allow_hosts", parse_host_name(host).map([&](const std::string& name) { host = name; }));
  }

  std::optional<Address> read_address(Section& section) {
    std::string text;
    section.name_or_number("listen", text);
    if (!section.has("listen")) return std::nullopt;
    const auto address = parse_address_with_port(text);
    note(section, "listen", address);
    if (!address) return std::nullopt;
    note(section, "listen",
         check_is_protected(*address, settings_.token, "put token_file = \"token\" at the top of this file"));
    if (std::ranges::count(addresses_, *address) > 0)
      section.reject("listen", formatted("{} is given twice; choose another port", address->text()));
    addresses_.push_back(*address);
    return *address;
  }

  static void read_times(Section& section, ServerTimes& times) {
    section.limit("keep", times.keep);
    section.limit("timeout", times.timeout);
    section.duration("ready_timeout", times.ready_timeout, std::chrono::milliseconds(100));
    section.duration("turn", times.turn, Duration::zero());
    Duration busy_for{};
    section.duration("busy_for", busy_for, Duration::zero());
    if (section.has("busy_for")) times.busy_for = busy_for;
  }

  static void read_run_options(Section& section, std::vector<std::string>& options) {
    for (const JobOption& option : run_options()) {
      const std::string key = key_of(option);
      // The file says `cap = false` for this, as berth's config does.
      if (key == "no_cap") continue;
      std::string value;
      bool is_on = false;
      option.placeholder.empty() ? section.flag(key, is_on) : section.name_or_number(key, value);
      if (!section.has(key)) continue;
      if (!option.placeholder.empty()) options.push_back(formatted("--{}={}", option.name, value));
      if (is_on) options.push_back(formatted("--{}", option.name));
      if (!is_on && key == "cap") options.emplace_back("--no-cap");
    }
  }

  // What `berth run` refuses is blamed on the first option that it names, or else on the command.
  static void blame(Section& section, std::string message) {
    std::string key = "command";
    size_t earliest = std::string::npos;
    for (const JobOption& option : run_options()) {
      const std::string word = formatted("--{}", option.name);
      const size_t place = std::min(message.find(word + ':'), message.find(word + ' '));
      if (place >= earliest || !section.has(key_of(option))) continue;
      earliest = place;
      key = key_of(option);
    }
    if (earliest == 0 && message[key.size() + 2] == ':') message.erase(0, key.size() + 4);
    section.reject(key, message);
  }

  ServerLaunch read_launch(Section& section) const {
    ServerLaunch launch;
    section.text("name", launch.name);
    note(section, "name", check_server_name(launch.name));
    for (const ServerSettings& other : settings_.servers) {
      if (other.launch.name == launch.name)
        section.reject("name",
                       formatted("{} is given twice; give each server its own name", quote(launch.name)));
    }
    read_run_options(section, launch.options);
    section.command("command", launch.command);
    section.count("port", launch.port, 1, 65'535);
    section.text("folder", launch.folder);
    launch.folder = launch.folder.empty() ? folder_ : full_path(launch.folder);
    if (!exists(launch.folder + "/."))
      section.reject("folder",
                     formatted("{} is not a folder; name the one to start in", quote(launch.folder)));
    if (launch.command.empty())
      section.reject("command", "it is missing; give one like \"llama-server --port {port} -m chat.gguf\"");
    if (!launch.command.empty() && has_line_of_options(launch.command.back()))
      section.reject("command",
                     "a line of it starts with an option, which the shell would take for another command; "
                     "end the line before it with a backslash");
    note(section, "command", check_knows_its_port(launch));
    if (auto checked = check_launch(launch); !checked) blame(section, std::move(checked.error().message));
    return launch;
  }

  void read_models(Section& section, ServerSettings& server) const {
    server.models = {server.launch.name};
    section.list("models", server.models);
    for (const std::string& model : server.models) {
      if (model.empty() || model.size() > kMaxModelBytes || printable(model) != model)
        section.reject(
            "models", formatted("{} is not a name; use 1 to {} bytes of text", quote(model), kMaxModelBytes));
      for (const ServerSettings& other : settings_.servers) {
        if (std::ranges::count(other.models, model) == 0) continue;
        section.reject("models", formatted("{} already chooses the server {}; give it to only one",
                                           quote(model), quote(other.launch.name)));
      }
    }
    if (!server.listen && (!settings_.listen || server.models.empty())) {
      section.reject(
          "listen",
          "no request can reach this server; give it an address like \"127.0.0.1:8188\", or " +
              std::string(settings_.listen ? "a name in `models`" : "put one at the top of the file"));
    }
  }

  static void check_path(Section& section, std::string_view key, const std::string& path) {
    const auto is_allowed = [](char letter) { return letter > ' ' && letter <= '~'; };
    if (!path.starts_with('/') || !std::ranges::all_of(path, is_allowed))
      section.reject(key, formatted("{} is not the path of a URL; write it like \"/health\"", quote(path)));
  }

  ServerSettings read_server(Section& section) {
    if (settings_.servers.size() >= kMaxServersInFile) {
      section.reject("name", formatted("a file can have at most {} servers; start another `berth serve`",
                                       kMaxServersInFile));
    }
    ServerSettings server{read_launch(section)};
    read_times(section, server.times);
    server.listen = read_address(section);
    read_models(section, server);
    section.text("ready_path", server.ready_path);
    check_path(section, "ready_path", server.ready_path);
    section.list("passive_paths", server.passive_paths);
    for (const std::string& path : server.passive_paths) check_path(section, "passive_paths", path);
    return server;
  }

  std::string folder_;
  std::string token_file_;
  ServeSettings settings_;
  std::vector<Address> addresses_;
};

}  // namespace

std::span<const JobOption> run_options() {
  static const std::vector<JobOption> kOptions = [] {
    std::vector<JobOption> options{
        {.name = "vram",
         .placeholder = "SIZE",
         .help = "memory on each GPU: 8G, 512M, 50%, auto (default: a whole GPU)"},
        {.name = "gpus", .placeholder = "N", .help = "how many GPUs (default: 1)"}};
    // `berth serve` itself names a server, gives it its port, knows when it is ready, and stops it.
    for (const JobOption& option : job_options()) {
      if (option.scope != JobOption::Scope::submitted &&
          !std::string_view(option.name).starts_with("preempt") &&
          !is_among(option.name,
                    {"name", "port", "ready", "ready-timeout", "service", "on-demand", "time-limit"}))
        options.push_back(option);
    }
    return options;
  }();
  return kOptions;
}

Result<> check_server_name(std::string_view name) {
  if (is_server_name(name)) return {};
  return fail(
      ErrorCode::invalid,
      "{} is not a server's name; use up to 64 letters, digits and any of -_.:/@+, and start with a letter",
      quote(name));
}

Result<> check_knows_its_port(const ServerLaunch& launch) {
  const auto names_port = [](std::string word) {
    replace_all(word, "${port}", "");
    return word.find("{port}") != std::string::npos || word.find("BERTH_PORT") != std::string::npos;
  };
  if (launch.port != 0 || std::ranges::any_of(launch.command, names_port)) return {};
  return fail(
      ErrorCode::invalid,
      "the command is not told on which port to listen; put {{port}} into it, or give `port`, the one "
      "that it uses anyway");
}

Result<> check_is_protected(const Address& address, const std::optional<std::string>& token,
                            std::string_view remedy) {
  if (token || is_loopback(address.host)) return {};
  return fail(ErrorCode::invalid,
              "other machines can reach {}, so it needs a token; make one with `{}`, and {}", address.text(),
              kMakeTokenCommand, remedy);
}

Result<ServeSettings> read_serve_file(const std::string& path, std::optional<std::string> token,
                                      std::string& token_file) {
  const auto bytes = read_file(path, kMaxServeFileBytes + 1);
  std::array<char, PATH_MAX> folder{};
  if (!bytes || realpath((path.substr(0, path.rfind('/') + 1) + '.').c_str(), folder.data()) == nullptr) {
    const std::string cause = errno_text(errno);
    return fail(ErrorCode::invalid, "cannot read {}: {}; name a TOML file of servers", quote(path), cause);
  }
  if (bytes->size() > kMaxServeFileBytes)
    return fail(ErrorCode::invalid, "{} is over 1 MiB; name a TOML file of servers", quote(path));
  ServeFileReader reader(folder.data(), std::move(token));
  const Result<> read = Section::read(plain_text(*bytes), path, [&](Section& top) { reader.read(top); });
  token_file = reader.token_file();
  return read.map([&] { return reader.take(); });
}

}  // namespace berth
