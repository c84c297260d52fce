#include <unistd.h>

#include <csignal>

#include "base/text.hpp"
#include "job/command.hpp"
#include "job/served.hpp"
#include "os/clock.hpp"
#include "os/environment.hpp"
#include "os/signals.hpp"
#include "os/title.hpp"
#include "programs/serve/gateway.hpp"
#include "programs/serve/serve_file.hpp"
#include "ui/access_token.hpp"
#include "ui/console.hpp"
#include "ui/program.hpp"

namespace berth {
namespace {

constexpr const char* kServeTokenVariable = "BERTH_SERVE_TOKEN";
// How long requests may take to finish once `berth serve` has been told to end.
constexpr Duration kTimeToFinish = std::chrono::seconds(30);

// Runs the loop, and deals with signals and with edits of the file.
class Service {
 public:
  explicit Service(std::optional<ServeFile> file) : file_(std::move(file)) {
    const sigset_t signals = signal_set({SIGINT, SIGTERM, SIGCHLD, SIGPIPE});
    set_signal_mask(signals);
    signals_.emplace(loop_, open_signal_reader(signals), [this] {
      while (const auto signal = read_signal(signals_->descriptor())) on_signal(*signal);
    });
  }

  Result<int> run(ServeSettings settings) {
    if (auto applied = gateway_.apply(std::move(settings)); !applied) return fail(std::move(applied.error()));
    for (;;) {
      const Time now = monotonic_now();
      if (file_ && file_->was_edited(now)) reload();
      if (now >= cuts_off_at_) end();
      const Time due = gateway_.advance(now);
      if (is_ending_ && gateway_.is_finished()) return 0;
      loop_.run_once(std::min({due, cuts_off_at_, file_ ? file_->next_look() : kNever}));
    }
  }

 private:
  void on_signal(const ReceivedSignal& signal) {
    if (signal.number == SIGCHLD) gateway_.reap_children(monotonic_now());
    if (signal.number == SIGINT || signal.number == SIGTERM) end();
  }

  void reload() {
    const auto applied =
        file_->read().and_then([&](ServeSettings read) { return gateway_.apply(std::move(read)); });
    say(applied ? formatted("{} has been read again", printable(file_->path()))
                : formatted("{}; the servers go on as they were", applied.error().message));
  }

  void end() {
    const bool at_once = std::exchange(is_ending_, true);
    if (!at_once) say("ending once the requests under way have finished; a second Ctrl-C cuts them off");
    file_.reset();
    cuts_off_at_ = at_once ? kNever : monotonic_now() + kTimeToFinish;
    gateway_.shut_down(at_once);
  }

  EventLoop loop_;
  std::optional<EventLoop::Watch> signals_;
  Gateway gateway_{loop_};
  std::optional<ServeFile> file_;
  bool is_ending_ = false;
  Time cuts_off_at_ = kNever;
};

void add_server_options(Options& options, ServeSettings& settings, ServerSettings& server) {
  options.option("listen", "ADDRESS", "where requests for the command come, like 8188 or 0.0.0.0:8188",
                 server.listen, parse_address_with_port);
  options.option("name", "TEXT", "what `berth status` and `berth logs` call it", [&](std::string_view text) {
    server.launch.name = text;
    return check_server_name(text);
  });
  options.option("port", "N", "the port that it uses, if it cannot be told {port}",
                 whole_number_into(server.launch.port, 1, 65'535));
  ServerTimes& times = server.times;
  options.option("keep", "DURATION", "it comes before preemptible jobs until idle this long (default: 5m)",
                 times.keep, parse_limit);
  options.option("timeout", "DURATION", "hold a request for at most this long (default: 5m)", times.timeout,
                 parse_limit);
  options.option("ready-timeout", "DURATION", "how long it may take to start (default: 10m)",
                 times.ready_timeout, parse_duration);
  options.option("token-file", "FILE", "ask every client for the token in it (default: $BERTH_SERVE_TOKEN)",
                 settings.token, read_access_token);
  options.option("allow-host", "NAME", "also answer to this host name, as behind a proxy",
                 [&](std::string_view name) {
                   return parse_host_name(name).map(
                       [&](const std::string& host) { settings.allowed_hosts.push_back(host); });
                 });
  for (const JobOption& option : run_options()) {
    options.option(option.name, option.placeholder, option.help, [&](std::string_view value) {
      server.launch.options.push_back(
          formatted("--{}{}{}", option.name, option.placeholder.empty() ? "" : "=", value));
      return Result<>();
    });
  }
}

// For the one server of a command line.
Result<> complete(ServerSettings& server, const std::optional<std::string>& token) {
  ServerLaunch& launch = server.launch;
  if (!server.listen) {
    return fail(
        ErrorCode::invalid,
        "a command needs --listen, like --listen 8188, and a file takes no options; write `berth serve FILE` "
        "or `berth serve --listen ADDRESS [OPTIONS] -- COMMAND...`");
  }
  if (launch.name.empty()) launch.name = default_name(launch.command);
  if (!is_server_name(launch.name)) launch.name = "server";
  return check_is_protected(*server.listen, token, "add --token-file token")
      .and_then([&] { return check_knows_its_port(launch); })
      .and_then(current_folder)
      .and_then([&](std::string folder) {
        launch.folder = std::move(folder);
        return check_launch(launch);
      });
}

Result<int> serve_command(Arguments arguments) {
  if (arguments.empty() || std::string_view(arguments[0]) != "serve")
    return fail(ErrorCode::invalid, "this program is a part of berth; run `berth serve`");
  Options options(
      "serve FILE | --listen ADDRESS [OPTIONS] -- COMMAND...",
      "Listens for HTTP requests, starts a server when one comes for it, and stops idle servers when\n"
      "their memory is wanted. The file is TOML, and may have many servers. A command is one server,\n"
      "which must listen on {port}.");
  ServeSettings settings{.token = setting(kServeTokenVariable)};
  ServerSettings server;
  add_server_options(options, settings, server);
  options.stop_at_command();
  auto words = options.parse(arguments, 0, kAnyNumber);
  if (!words) return fail(std::move(words.error()));
  if (words->empty()) {
    return fail(
        ErrorCode::invalid,
        "nothing is to be served; write `berth serve FILE` or `berth serve --listen ADDRESS -- COMMAND...`");
  }
  // Servers and brokers would inherit it.
  unsetenv(kServeTokenVariable);
  if (auto checked = settings.token ? check_access_token(*settings.token) : Result<>(); !checked)
    return fail(std::move(checked.error()));
  // If the caller ignores it, the kernel throws the children's statuses away.
  std::signal(SIGCHLD, SIG_DFL);
  raise_descriptor_limit();
  if (arguments.size() == 2) {
    ServeFile file(words->front(), settings.token);
    return file.read().and_then([&](ServeSettings read) { return Service(file).run(std::move(read)); });
  }
  // A command's arguments can hold secrets, and `ps` shows those to every user.
  set_title("berth serve");
  server.launch.command = std::move(*words);
  if (auto completed = complete(server, settings.token); !completed)
    return fail(std::move(completed.error()));
  settings.servers.push_back(std::move(server));
  return Service(std::nullopt).run(std::move(settings));
}

}  // namespace
}  // namespace berth

int main(int count, char** words) { return berth::run_program(count, words, berth::serve_command); }
