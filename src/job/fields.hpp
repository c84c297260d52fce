#pragma once

#include "job/attempt.hpp"
#include "job/grid.hpp"
#include "job/job_spec.hpp"
#include "protocol/fields.hpp"

namespace berth {

// The field lists of a job's parts, as the queue and Slurm store them.

void fields(auto& field, JobLimits& limits) { field("cpus", limits.cpus)("soft_limits", limits.soft_limits); }
void fields(auto& field, MpsConfig& mps) {
  field("share_percent", mps.share_percent)("checkpoint_every_steps", mps.checkpoint_every_steps);
}
void fields(auto& field, Command& command) {
  field("arguments", command.arguments)("visible_as", command.visible_as)("on_cancel", command.on_cancel);
  field("ready", command.ready)("on_demand", command.on_demand)("shell", command.shell);
  field("wants_port", command.wants_port)("written", command.written);
  field("has_all_placeholders", command.has_all_placeholders);
}
void fields(auto& field, Param& param) { field("name", param.name)("value", param.value); }
void fields(auto& field, Axis& axis) { field("names", axis.names)("rows", axis.rows)("values", axis.values); }
void fields(auto& field, Grid& grid) {
  field("axes", grid.axes)("size_pattern", grid.size_pattern)("size_by", grid.size_by);
}
void fields(auto& field, ScriptStamp& script) { field("path", script.path)("hash", script.hash); }
void spec_fields(auto& field, JobSpec& spec) {
  field("request", AsLine<Acquire>{spec.request})("command", spec.command)("auto_size", spec.auto_size);
  field("command_key", spec.command_key)("mps", spec.mps)("retries", spec.retries)("folder", spec.folder);
  field("environment", spec.environment)("umask", spec.umask)("limits", spec.limits);
  field("snapshot", spec.snapshot);
  field("script", spec.script)("output", spec.output)("params", spec.params)("program_key", spec.program_key);
  field("if_output_exists", spec.if_output_exists)("threads", spec.threads);
}
void fields(auto& field, Shortfall& shortfall) {
  field("refused_bytes", shortfall.refused_bytes)("driver_refused", shortfall.driver_refused);
  field("grown_to", shortfall.grown_to)("taken_by", shortfall.taken_by);
  field("ceiling", shortfall.ceiling)("gpu_bytes", shortfall.gpu_bytes)("likely_need", shortfall.likely_need);
  field("taken_by_job", shortfall.taken_by_job)("refused_by_guard", shortfall.refused_by_guard);
}
/// The job store has a column of the same name for each field of the next three lists.
void observation_fields(auto& field, Observations& seen) {
  field("peak_bytes", seen.peak_bytes)("peak_is_partial", seen.peak_is_partial);
  field("peak_ram_bytes", seen.peak_ram_bytes)("last_error", seen.last_error);
  field("script_changed", seen.script_changed)("mean_cpus", seen.mean_cpus);
  field("mean_load_percent", seen.mean_load_percent)("code", seen.code);
}
void fields(auto& field, Attempt& attempt) {
  field("reason", attempt.reason)("detail", attempt.detail)("started_ms", attempt.started_ms);
  field("ended_ms", attempt.ended_ms)("exit_code", attempt.exit_code)("bytes", attempt.granted_bytes);
  observation_fields(field("devices", attempt.devices), attempt);
}
void fields(auto& field, Progress& job) {
  Reruns& reruns = job.reruns;
  field("retries_used", reruns.retries)("enlargements", reruns.enlargements);
  field("reruns_at_same_size", reruns.at_same_size)("preemptions", reruns.preemptions);
  fields(field("requeues_by_hand", reruns.by_hand), job.latest);
}

/// A field list reads the names that earlier releases stored, and does not write them.
template <typename Field>
constexpr bool kReads = !std::is_same_v<Field, FieldWriter&>;

void fields(auto& field, Outcome& outcome) {
  field("wait_status", outcome.wait_status)("ended_by", outcome.ended_by)("lingering", outcome.lingering);
  field("start_error", outcome.start_error)("folder_is_gone", outcome.folder_is_gone)("why", outcome.why);
  field("refusal", outcome.refusal)("overran", outcome.overran)("shared", outcome.shared_its_card);
  field("shortfall", outcome.shortfall);
  observation_fields(field, outcome);
  if (kReads<decltype(field)>) field("peak", outcome.peak_bytes)("ram_peak", outcome.peak_ram_bytes);
}

}  // namespace berth
