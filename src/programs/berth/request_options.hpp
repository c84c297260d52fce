#pragma once

#include "client/lease_wait.hpp"
#include "job/command_reading.hpp"
#include "job/option_table.hpp"
#include "job/served.hpp"
#include "keeper/foreign_servers.hpp"
#include "ui/console.hpp"
#include "ui/options.hpp"

namespace berth {

/// The options that say what is wanted and how long to wait for it, and the wait that they describe.
class RequestOptions {
 public:
  /// The options are written into `spec`. A submitted job has no options about waiting.
  RequestOptions(Options& options, JobSpec& spec, Holder holder, bool is_submitted = false);
  /// For `run` and `submit`, after their own options.
  void add_command_options(Options& options);

  /// After the options have been parsed.
  [[nodiscard]] const GivenOptions& given() const { return given_; }
  [[nodiscard]] bool quiet() const { return quiet_; }
  /// What was given for `--vram`, if that names a parameter.
  [[nodiscard]] std::string size_pattern() const { return size_.find('{') == std::string::npos ? "" : size_; }
  /// Adds what was left unsaid: that no size means a whole GPU, and what this process inherited.
  [[nodiscard]] Result<> finish();
  /// Adds to a refusal what only the words as typed can explain.
  [[nodiscard]] Error with_hint(Error refusal) const;

  /// Shows the wait's progress, and then the broker's notices.
  [[nodiscard]] Result<Admission> wait(const Paths& paths,
                                       const std::function<Result<>(BrokerLink&)>& on_sent);
  /// For a server: `berth serve` is told how the wait goes and ends.
  void report_to(const ServeLink& serve) { serve_ = &serve; }
  /// Once the spec has its arguments: checks the options, and adds what they and the command mean for the
  /// request.
  [[nodiscard]] Result<> complete_command();
  /// For a job of this host. In Slurm, one without a GPU can have host memory.
  [[nodiscard]] Result<> check_ram_has_a_lease() const;

 private:
  void add_wait_options(Options& options);
  [[nodiscard]] Result<> set_size(std::string_view text);
  [[nodiscard]] bool has(std::string_view option) const;
  [[nodiscard]] Result<> complete_cap();
  [[nodiscard]] Result<> complete_mps();

  JobSpec& spec_;
  Acquire& request_ = spec_.request;
  GivenOptions given_;
  CommandReading command_;
  /// As it was typed; empty for a whole GPU.
  std::string size_;
  bool is_submitted_;
  bool no_wait_ = false;
  bool quiet_ = false;
  const ServeLink* serve_ = nullptr;
  /// Outlives the wait, so that a command is not cut short by the very grant that it brought about.
  ForeignServers foreign_servers_{say};
};

/// Makes `row` one of a command's options. Where it is given, it is written into `spec` and noted in `given`.
void add_job_option(Options& options, const JobOption& row, JobSpec& spec, GivenOptions& given);

}  // namespace berth
