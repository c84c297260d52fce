#pragma once

#include "client/lease_wait.hpp"
#include "job/command_reading.hpp"
#include "keeper/foreign_servers.hpp"
#include "ui/console.hpp"
#include "ui/options.hpp"

namespace berth {

/// The options that say what is wanted and how long to wait for it, and the wait that they describe.
class RequestOptions {
 public:
  /// The options are written into `request`. A submitted job has no options about waiting.
  RequestOptions(Options& options, Acquire& request, Holder holder, bool is_submitted = false);

  /// After the options have been parsed.
  [[nodiscard]] Acquire& request() { return request_; }
  [[nodiscard]] bool quiet() const { return quiet_; }
  /// `--vram auto`; the request is then for a whole GPU until it is given a size.
  [[nodiscard]] bool is_auto() const { return is_auto_; }
  /// What was given for `--vram`, if that names a parameter.
  [[nodiscard]] std::string size_pattern() const { return size_.find('{') == std::string::npos ? "" : size_; }
  /// Adds what was left unsaid: that no size means a whole GPU, and what this process inherited.
  [[nodiscard]] Result<> finish();
  /// Adds to a refusal what only the words as typed can explain.
  [[nodiscard]] Error with_hint(Error refusal) const;

  /// Shows the wait's progress, and then the broker's notices.
  [[nodiscard]] Result<Admission> wait(const Paths& paths,
                                       const std::function<Result<>(BrokerLink&)>& on_sent);
  /// The cards that the command names take the place of those that this process may see.
  void set_command(CommandReading command) { command_ = std::move(command); }
  /// For a job of this host. In Slurm, one without a GPU can have host memory.
  [[nodiscard]] Result<> check_ram_has_a_lease() const;

 private:
  void add_wait_options(Options& options);
  [[nodiscard]] Result<> set_size(std::string_view text);

  Acquire& request_;
  CommandReading command_;
  /// As it was typed; empty for a whole GPU.
  std::string size_;
  bool is_submitted_;
  bool is_auto_ = false;
  bool no_wait_ = false;
  bool quiet_ = false;
  /// Outlives the wait, so that a command is not cut short by the very grant that it brought about.
  ForeignServers foreign_servers_{say};
};

[[nodiscard]] Result<std::vector<std::string>> parse_devices(std::string_view text);
/// Like parse_limit, but zero is refused: it would end the job or lease at once.
[[nodiscard]] Result<Duration> parse_lifetime(std::string_view text);

}  // namespace berth
