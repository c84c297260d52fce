#pragma once

#include "base/text.hpp"
#include "job/fields.hpp"
#include "queue/attempt_record.hpp"
#include "queue/job_order.hpp"
#include "queue/messages.hpp"

namespace berth {

// The field lists of what the queue stores and sends. Stored fields must keep their names.

void fields(auto& field, JobRange& jobs) { field("first", jobs.first)("last", jobs.last); }
void fields(auto& field, Tally& tally) { field("counts", tally.counts); }
void fields(auto& field, IndexRun& run) { field("first", run.first)("step", run.step)("count", run.count); }
void fields(auto& field, Dependency& after) {
  field("jobs", after.jobs)("on_any_end", after.on_any_end)("is_paired", after.is_paired);
}

void fields(auto& field, Submission& given) {
  spec_fields(field, given);
  field("array", given.array)("at_once", given.at_once)("after", given.after)("slurm_folder",
                                                                              given.slurm_folder);
  field("not_before_ms", given.not_before_ms)("grid", given.grid)("on_done", given.on_done);
}

void fields(auto& field, GivenOption& option) { field("name", option.name)("value", option.value); }
void fields(auto& field, Amendment& change) {
  field("options", change.options)("environment", change.environment)("snapshot", change.snapshot);
  if (!kReads<decltype(field)>) return;
  std::optional<Duration> limit;
  std::optional<std::vector<std::string>> devices;
  field("time_limit", limit)("devices", devices);
  const std::int64_t limit_ms =
      std::max<std::int64_t>(limit.value_or(kForever) / std::chrono::milliseconds(1), 1);
  if (limit)
    change.options.push_back({"time-limit", limit == kForever ? "none" : formatted("{}ms", limit_ms)});
  if (devices) change.options.push_back({"device", devices->empty() ? "any" : join(*devices, ",")});
}
void fields(auto& field, Estimate& guess) {
  field("first_start_ms", guess.first_start_ms)("last_start_ms", guess.last_start_ms)("length_ms",
                                                                                      guess.length_ms);
}

void fields(auto& field, EndedAttempt& attempt) {
  fields(field("number", attempt.number)("state", attempt.state), static_cast<Attempt&>(attempt));
}
void fields(auto& field, ListedJob& job) {
  field("id", job.id)("last_id", job.last_id)("submission", job.submission)("name", job.name)("index",
                                                                                              job.index);
  field("index_step", job.index_step)("state", job.state)("priority", job.priority)("size", job.size);
  field("size_from", job.size_from)("auto_size", job.auto_size)("gpus", job.gpus)("ram_bytes", job.ram_bytes);
  field("attempts", job.attempts)("queued_ms", job.queued_ms)("in_slurm", job.in_slurm)("slurm_job",
                                                                                        job.slurm_job);
  field("last_failure", job.last_failure)("earlier_attempts", job.earlier_attempts)("params", job.params);
  field("command", job.command)("has_own_name", job.has_own_name)("is_line_of_file", job.is_line_of_file);
  field("group", job.group);
  fields(field("script", job.script)("estimate", job.estimate), static_cast<Progress&>(job));
}
void fields(auto& field, JobOrder& order) {
  spec_fields(field, order.spec);
  field("job", order.facts.job)("attempt", order.facts.attempt)("index", order.facts.array_index);
  field("result_path", order.facts.result_path)("granted", AsLine<Granted>{order.granted});
  field("broker_pid", order.broker_pid)("record_slot", order.record_slot);
  field("log", order.facts.log)("may_shrink", order.facts.may_shrink)("tests_cards", order.tests_cards);
}

void fields(auto& field, AttemptRecord& record) {
  field("phase", record.phase)("command", record.command)("log_offset", record.log_offset);
  field("ended_ms", record.ended_ms)("outcome", record.outcome)("token", record.token)("ended_at",
                                                                                       record.ended_at);
  field("has_no_log", record.has_no_log)("broken_card", record.broken_card);
  field("new_time_limit", record.new_time_limit);
  if (kReads<decltype(field)>)
    field("why", record.outcome.why)("folder_is_gone", record.outcome.folder_is_gone);
}

void fields(auto& field, Versioned<RunnerRequest>& sent) {
  field("version", sent.version)("request", sent.message);
}
void fields(auto& field, Versioned<RunnerReply>& sent) {
  fields(field("version", sent.version), sent.message);
}
void fields(auto& field, Submit& submit) {
  field("token", submit.token)("submission", submit.submission)("lines", submit.lines);
  field("is_dry_run", submit.is_dry_run);
}
void fields(auto& field, ListJobs& list) {
  field("jobs", list.jobs)("states", list.states)("limit", list.limit)("newest_first", list.newest_first);
  field("is_overview", list.is_overview)("only_refused", list.only_refused);
}
void fields(auto& field, CountJobs& count) {
  field("jobs", count.jobs)("follow", count.follow)("wants_errors", count.wants_errors);
  field("wants_notes", count.wants_notes);
}
void fields(auto& field, DescribeJob& describe) { field("id", describe.id); }
void fields(auto& field, ActOnJobs& act) {
  field("action", act.action)("jobs", act.jobs)("states", act.states)("ended_before_ms", act.ended_before_ms);
  field("priority", act.priority)("size", act.size)("auto_size", act.auto_size);
  field("amendment", act.amendment)("at_once", act.at_once);
  field("after", act.after)("is_dry_run", act.is_dry_run);
}
void fields(auto& field, AskSlurm& ask) { field("is_patient", ask.is_patient); }

void fields(auto& field, SelectJobs& select) {
  field("jobs", select.jobs)("name", select.name)("sweep", select.sweep)("params", select.params);
  field("group", select.group);
}
void fields(auto& field, DescribeMembers& describe) {
  field("jobs", describe.jobs)("wants_sweep", describe.wants_sweep);
}

void fields(auto& field, Selected& selected) { field("jobs", selected.jobs); }
void fields(auto& field, Members& members) { field("sweep", members.sweep)("lines", members.lines); }
void fields(auto& field, JobGroup& group) {
  // --on-done has always called it this.
  field("error", group.trait)("count", group.count)("jobs", group.jobs);
}
void fields(auto& field, MixedCode& mixed) { field("count", mixed.count)("versions", mixed.versions); }
void fields(auto& field, Submitted& done) { field("jobs", done.jobs)("warnings", done.warnings); }
void fields(auto& field, JobList& list) { field("jobs", list.jobs)("tally", list.tally); }
void fields(auto& field, JobCount& count) {
  field("tally", count.tally)("problem", count.problem)("warning", count.warning)("errors", count.errors);
  field("mixed_code", count.mixed_code)("reruns", count.reruns);
}
void fields(auto& field, JobDetails& job) {
  field("folder", job.folder)("log", job.log)("request", AsLine<Acquire>{job.request});
  field("command_key", job.command_key)("program_key", job.program_key);
  field("snapshot", job.snapshot)("script", job.script);
  field("log_is_anothers", job.log_is_anothers)("log_replaced_by", job.log_replaced_by)("is_starting",
                                                                                        job.is_starting);
}
void fields(auto& field, Acted& acted) {
  field("count", acted.count)("before", acted.before)("running", acted.running);
  field("concerns_slurm", acted.concerns_slurm)("dependants", acted.dependants)("outdated", acted.outdated);
}
void fields(auto& /*field*/, Agreed& /*agreed*/) {}
void fields(auto& field, SlurmSeen& seen) {
  field("problem", seen.problem)("is_unanswered", seen.is_unanswered);
}

}  // namespace berth
