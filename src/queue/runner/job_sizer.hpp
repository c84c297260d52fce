#pragma once

#include "job/learned_peaks.hpp"
#include "queue/attempt_record.hpp"
#include "queue/store/job_store.hpp"

namespace berth {

/// Says what size a queued job asks for, which with `--vram auto` changes as other jobs run.
class JobSizer {
 public:
  struct Question : SizeQuestion {
    /// Else its own size stands.
    bool is_learned = false;
    CapWish cap = CapWish::by_config;
  };

  explicit JobSizer(JobStore& store) : store_(store) {}

  [[nodiscard]] Question question_for(const Job& job) const;
  [[nodiscard]] ChosenSize answer(Question question) const;
  [[nodiscard]] ChosenSize size_for(const Job& job) const { return answer(question_for(job)); }

  [[nodiscard]] Appetite appetite_of(JobKind kind) const { return peaks_.appetite_of(kind); }
  void learn(const Job& job, const Measurement& run);
  /// Only a grant shows whether the broker's config caps a job that does not ask for it.
  void note_grant(CapWish asked, const LeaseRecord& lease);
  /// Whether any answer may have changed since the last call. Keepers learn too, while their jobs run.
  [[nodiscard]] bool take_news(Time now);
  [[nodiscard]] Time next_look() const { return next_look_; }

 private:
  JobStore& store_;
  LearnedPeaks peaks_;
  bool site_caps_jobs_ = false;
  Time next_look_ = kLongAgo;
  bool has_news_ = false;
  std::int64_t changed_ms_ = 0;
  bool has_just_changed_ = false;
};

}  // namespace berth
