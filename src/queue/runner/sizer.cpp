#include "queue/runner/sizer.hpp"

namespace berth {

ChosenSize choose_size(const Job& job, std::optional<Bytes> learned) {
  // A size that was enlarged stands, unless another job has shown that even more is needed.
  const bool is_outgrown = job.auto_size && job.size && job.size->unit == Size::Unit::bytes && learned &&
                           with_margin(*learned) > job.size->amount;
  if (job.size && !is_outgrown) return {*job.size, job.size_from};
  if (!learned) return {Size(), "measuring: a whole GPU, as its peak is not known yet"};
  return {Size::of_bytes(with_margin(*learned)),
          formatted("learned: a peak of {}, and a margin", format_bytes(*learned))};
}

}  // namespace berth
