#pragma once

#include "job/fields.hpp"
#include "slurm/follow.hpp"

namespace berth::slurm {

// The field lists of a submission's files, and of what the runner and `berth-slurm` tell each other.

void fields(auto& field, Gres& gres) {
  field("name", gres.name)("count", gres.count)("shards_per_card", gres.shards_per_card);
  field("card_bytes", gres.card_bytes);
}
void fields(auto& field, MemberCommand& command) {
  field("index", command.index)("argument", command.arguments);
}
/// The fields beside those of the JobSpec. They have the same names in both formats.
void slurm_fields(auto& field, Submission& submission) {
  field("is_array", submission.is_array)("most_at_once", submission.most_at_once);
  field("node_wait_ns", submission.node_wait)("partition", submission.partition);
  field("sbatch_option", submission.sbatch_options)("gres", submission.gres);
}
void fields(auto& field, Submission& submission) {
  spec_fields(field, submission);
  slurm_fields(field("member_commands", submission.commands)("grid", submission.grid), submission);
}
void fields(auto& field, Member& member) {
  field("index", member.index)("job", member.job)("round", member.round);
}
void fields(auto& field, Dependency& dependency) {
  field("folder", dependency.folder)("member", dependency.members)("needs_success", dependency.needs_success);
}
void fields(auto& field, Batch& batch) {
  field("number", batch.number)("member", batch.members)("after", batch.after)("sent_ms", batch.sent_ms);
}
void fields(auto& field, Record& record) {
  field("batch", record.batch)("stage", record.stage)("node", record.node)("runs", record.attempts);
  field("requeues", record.requeues)("shortfalls", record.shortfalls)("avoids_its_node",
                                                                      record.avoids_its_node);
  field("least_size", record.size)("least_size_from", record.size_from)("size", record.asked.size);
  field("sized_by", record.asked.origin)("due_ms", record.due_ms)("has_opened_output",
                                                                  record.has_opened_output);
  berth::fields(field, static_cast<Progress&>(record));
  if (kReads<decltype(field)>) field("granted_bytes", record.latest.granted_bytes);
}
void fields(auto& field, Followed& followed) {
  field("member", followed.member)("order", followed.order)("is_held", followed.is_held);
}
void fields(auto& field, Brief& brief) {
  field("folder", brief.folder)("member", brief.members)("after", brief.after);
  field("awaits_other_jobs", brief.awaits_other_jobs);
}
void fields(auto& field, Briefs& all) { field("brief", all.briefs)("version", all.version); }
void fields(auto& field, MemberNews& news) {
  field("member", news.member)("record", news.record)("is_held", news.is_held)("slurm_job", news.slurm_job);
  field("done", news.done);
}
void fields(auto& field, News& news) {
  field("member", news.members)("problem", news.problem)("is_unanswered", news.is_unanswered);
}

}  // namespace berth::slurm
