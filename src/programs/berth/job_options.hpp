#pragma once

#include "job/job_spec.hpp"
#include "programs/berth/request_options.hpp"

namespace berth {

/// The options about a command that `run` and `submit` share. They are written into a JobSpec.
class JobOptions {
 public:
  JobOptions(Options& options, JobSpec& spec);

  /// Once the spec has its arguments: checks the options, and adds what they and the command mean for the
  /// request.
  [[nodiscard]] Result<> complete(RequestOptions& asked);

 private:
  void add_mps_options(Options& options);
  void add_cap_options(Options& options);
  void add_preemption_options(Options& options);
  [[nodiscard]] Result<> complete_cap();
  [[nodiscard]] Result<> complete_mps();

  JobSpec& spec_;
  bool wants_mps_ = false;
  bool wants_cap_ = false;
  bool refuses_cap_ = false;
  bool tunes_mps_ = false;
  MpsConfig mps_;
};

[[nodiscard]] Result<std::string> parse_shell_command(std::string_view text);

}  // namespace berth
