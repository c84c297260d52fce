#pragma once

#include <span>

#include "job/option_table.hpp"
#include "ui/address.hpp"

namespace berth {

constexpr size_t kMaxServersInFile = 64;

/// The options of `berth run` that a server takes. In the file their keys have `_` for `-`.
[[nodiscard]] std::span<const JobOption> run_options();

/// How a server is started. A server whose launch is edited has to start again.
struct ServerLaunch {
  std::string name;
  /// For `berth run`, each as one word, like `--vram=14G`.
  std::vector<std::string> options;
  std::vector<std::string> command;
  std::string folder;
  /// For a program that cannot be told its port; else zero, and it is given a free one.
  std::uint32_t port = 0;

  bool operator==(const ServerLaunch&) const = default;
};

struct ServerTimes {
  /// How long after its last request it still comes before preemptible jobs.
  Duration keep = std::chrono::minutes(5);
  /// How long a request is held before it gets 503.
  Duration timeout = std::chrono::minutes(5);
  /// How long it may take from its start to its first answer.
  Duration ready_timeout = std::chrono::minutes(10);
  /// How long it runs before it has to make way although it is busy.
  Duration turn = std::chrono::seconds(30);
  /// How long after a request it still counts as busy. Empty: as long as its start took, within limits.
  std::optional<Duration> busy_for;
};

struct ServerSettings {
  ServerLaunch launch;
  ServerTimes times;
  /// An address of its own.
  std::optional<Address> listen;
  /// The names that choose it on the common address.
  std::vector<std::string> models;
  std::string ready_path = "/health";
  /// Further paths on its own address that neither wake it nor keep it awake.
  std::vector<std::string> passive_paths;
};

struct ServeSettings {
  /// The common address.
  std::optional<Address> listen;
  std::optional<std::string> token;
  /// Further host names that it is reached by, in lower case.
  std::vector<std::string> allowed_hosts;
  Bytes max_body = 4 * kGiB;
  std::vector<ServerSettings> servers;
};

/// A name is also that of a log file.
[[nodiscard]] Result<> check_server_name(std::string_view name);
/// Refuses a command that has no way to learn the port on which berth will look for it.
[[nodiscard]] Result<> check_knows_its_port(const ServerLaunch& launch);
/// `remedy` says where the token's file is named.
[[nodiscard]] Result<> check_is_protected(const Address& address, const std::optional<std::string>& token,
                                          std::string_view remedy);

/// Reads and checks the whole file. An error names the line. `token` is used if the file names none.
/// `token_file` is set to the path of the one that it names, even if that cannot be read.
[[nodiscard]] Result<ServeSettings> read_serve_file(const std::string& path, std::optional<std::string> token,
                                                    std::string& token_file);

}  // namespace berth
