#include "programs/berth/auto_size.hpp"

#include "ui/console.hpp"

namespace berth {

AutoSize::AutoSize(RequestOptions& asked, const std::vector<std::string>& arguments)
    : asked_(asked), key_(command_key(current_folder().value_or(""), arguments)) {
  const auto peak = peaks_.find(key_);
  asked.request().terms.size = choose_size(peak).size;
  asked.request().takes_leftovers = !peak;
  if (asked.quiet()) return;
  say(peak ? formatted("--vram auto is {}: a learned peak of {}, and a margin",
                       format_bytes(with_margin(*peak)), format_bytes(*peak))
           : "--vram auto is a whole GPU (or what your quota or a service leaves), until this command has "
             "been measured");
}

bool AutoSize::fall_back() { return std::exchange(asked_.request().terms.size, Size()) != Size(); }

void AutoSize::learn(const LeaseRecord& lease, const Outcome& outcome) {
  const Measurement run = outcome.measurement(
      lease.bytes_on_each(), asked_.request().terms.size == Size() && !lease.extras.has_leftovers);
  const bool was_raised = peaks_.learn(key_, run);
  if (asked_.quiet()) return;
  if (const auto peak = peaks_.find(key_); peak && was_raised) {
    say(formatted("next time --vram auto is {}, for a peak of {}", format_bytes(with_margin(*peak)),
                  format_bytes(*peak)));
  } else if (!peak && run.succeeded) {
    say("no use was measured, as the job was too short or is untracked; give --vram a size to share the GPU");
  }
}

}  // namespace berth
