#include "queue/runner/job_sizer.hpp"

namespace berth {

JobSizer::Question JobSizer::question_for(const Job& job) const {
  if (!job.auto_size) return {{.own = job.own_size()}};
  const auto submission = store_.submissions.get(job.submission);
  const HolderTraits& extras = submission->request.extras;
  return {{store_.submissions.size_keys_of(job), job.own_size(), extras.max_bytes},
          true,
          job.in_slurm ? CapWish::off : extras.cap};
}

ChosenSize JobSizer::answer(Question question) const {
  question.is_capped = question.cap == CapWish::on || (question.cap == CapWish::by_config && site_caps_jobs_);
  return question.is_learned ? peaks_.size_for(question) : question.own.value_or(ChosenSize());
}

void JobSizer::learn(const Job& job, const Measurement& run) {
  if (!peaks_.learn(store_.submissions.size_keys_of(job).command, run)) return;
  has_news_ = true;
  next_look_ = kLongAgo;
}

void JobSizer::note_grant(CapWish asked, const LeaseRecord& lease) {
  if (asked != CapWish::by_config) return;
  const bool is_capped = lease.extras.cap == CapWish::on;
  if (std::exchange(site_caps_jobs_, is_capped) != is_capped) has_news_ = true;
}

bool JobSizer::take_news(Time now) {
  constexpr Duration kLookInterval = std::chrono::milliseconds(100);
  if (now < next_look_) return false;
  next_look_ = now + kLookInterval;
  const std::int64_t changed_ms = peaks_.changed_ms();
  const bool has_changed = std::exchange(changed_ms_, changed_ms) != changed_ms;
  // A second change can have had the same time as the first, so each is followed by one more look.
  const bool had_changed = std::exchange(has_just_changed_, has_changed);
  return std::exchange(has_news_, false) || has_changed || had_changed;
}

}  // namespace berth
