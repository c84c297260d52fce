#include "job/outcome.hpp"

#include <sys/wait.h>

#include "codec/codec.hpp"
#include "job/command.hpp"
#include "job/log_reading.hpp"
#include "os/file.hpp"
#include "os/stream.hpp"

namespace berth {

void Outcome::read_result(const std::string& path) {
  const auto text = read_file(path);
  ErrorCode reported = ErrorCode::system;
  bool has_finished = false;
  if (const auto result = text ? Source::parse(*text, Format::json) : std::nullopt) {
    FieldReader{*result}("code", reported);
    FieldReader{*result}("finished", has_finished);
  }
  // The shell around a program that is told to end is itself ended with TERM.
  const bool ended_well = wait_status == 0 || (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGTERM);
  if (has_finished && ended_well && (is_preemption(ended_by) || ended_by == Cause::time_limit)) {
    ended_by = Cause::none;
    wait_status = 0;
  }
  found_gpu_in_use = reported == ErrorCode::gpu_in_use;
}

void Outcome::read_log(const std::string& path, std::uint64_t offset) {
  const std::string tail = succeeded() ? "" : read_tail(path, offset, kOutputTailBytes);
  last_error = ended_by == Cause::none ? last_error_in(tail) : "";
  // A program that checks its own allocations may report one that was just refused in these general words.
  const bool may_report_refusal =
      (shortfall.refused_bytes || shortfall.driver_refused) &&
      (last_error.starts_with("AssertionError") || last_error.starts_with("RuntimeError"));
  has_other_error = !may_report_refusal && ends_with_other_error(tail);
  told_of_out_of_memory = !has_other_error && tells_of_out_of_memory(tail);
  if (has_other_error) shortfall = {.grown_to = shortfall.grown_to};
}

int Outcome::exit_status() const {
  if (start_error != 0) return cannot_run("", start_error).exit_status;
  if (ended_by == Cause::time_limit) return kExitTimeLimit;
  if (is_preemption(ended_by)) return kExitPreempted;
  // A command that exits with 0 when it is told to end has not done its work, and `&&` must not go on.
  if (ended_by != Cause::none && wait_status == 0) return 128 + SIGTERM;
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

Cause Outcome::for_the_history() const {
  if (succeeded() || ended_by != Cause::none) return ended_by;
  if (start_error != 0) return Cause::cannot_run;
  if (ran_out_of_memory()) return Cause::out_of_memory;
  if (!WIFSIGNALED(wait_status)) return Cause::exit;
  // Ctrl-C is how a person cancels `berth run`.
  return WTERMSIG(wait_status) == SIGINT ? Cause::cancelled : Cause::signal;
}

Measurement Outcome::measurement(Bytes granted, bool had_whole_device) const {
  const bool was_too_small = ran_out_of_memory() && !was_crowded_out();
  return {.granted = shortfall.grown_to.value_or(granted),
          .had_whole_device = had_whole_device && shortfall.grown_to.value_or(granted) >= granted,
          .peak = peak_is_partial ? std::nullopt : peak_bytes,
          .succeeded = succeeded(),
          .ran_out_of_memory = was_too_small || ended_by == Cause::overrun,
          .refused_bytes = was_too_small ? shortfall.refused_bytes : std::nullopt,
          .can_grow = shortfall.ceiling != 0,
          .likely_need = was_too_small ? shortfall.likely_need : 0};
}

std::string explain_refusal(const Shortfall& shortfall, Bytes lease_bytes) {
  const Bytes refused = shortfall.refused_bytes.value_or(0);
  const Bytes most = std::max(lease_bytes, shortfall.ceiling);
  if (shortfall.refused_by_guard && refused <= shortfall.gpu_bytes) {
    return formatted(
        "it was refused an allocation that would have made {} on its lease of {}, because other jobs are "
        "promised that memory; ask for --vram {} or more",
        format_bytes(refused), format_bytes(lease_bytes), size_to_ask_for(refused));
  }
  if (shortfall.refused_by_guard) {
    return formatted("it was refused an allocation that would have made {}, which is more than its GPU has",
                     format_bytes(refused));
  }
  if (refused > shortfall.gpu_bytes && shortfall.gpu_bytes != 0) {
    return formatted(
        "its cap of {} refused an allocation that would have made {}, which is more than its GPU has",
        format_bytes(most), format_bytes(refused));
  }
  if (refused <= shortfall.ceiling) {
    return formatted(
        "its lease could not grow from {} to {}, as that was not free for it; start it with --vram {}",
        format_bytes(lease_bytes), format_bytes(refused), size_to_ask_for(refused));
  }
  const char* option = shortfall.ceiling == 0 ? "--vram" : "--vram-max";
  if (only_filled_cap(refused, most))
    return formatted("its cap of {} was full; ask for more, such as {} {}", format_bytes(most), option,
                     size_to_ask_for(most + most / 4));
  return formatted("its cap of {} refused an allocation that would have made {}; ask for {} {} or more",
                   format_bytes(most), format_bytes(refused), option, size_to_ask_for(refused));
}

}  // namespace berth
