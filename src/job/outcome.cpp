#include "job/outcome.hpp"

#include <sys/wait.h>

#include "codec/codec.hpp"
#include "job/command.hpp"
#include "os/file.hpp"
#include "os/stream.hpp"

namespace berth {

void Outcome::read_result(const std::string& path) {
  const auto text = read_file(path);
  ErrorCode code = ErrorCode::system;
  if (const auto result = text ? Source::parse(*text, Format::json) : std::nullopt)
    FieldReader{*result}("code", code);
  found_gpu_in_use = code == ErrorCode::gpu_in_use;
}

void Outcome::read_log(const std::string& path, std::uint64_t offset) {
  told_of_out_of_memory = !succeeded() && tells_of_out_of_memory(read_tail(path, offset, kOutputTailBytes));
}

int Outcome::exit_status() const {
  if (start_error != 0) return cannot_run("", start_error).exit_status;
  if (ended_by == EndedBy::time_limit) return kExitTimeLimit;
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

Measurement Outcome::measurement(Bytes granted, bool had_whole_device) const {
  const bool was_too_small = ran_out_of_memory() && !was_crowded_out();
  return {
      shortfall.grown_to.value_or(granted),          had_whole_device,
      peak_is_partial ? std::nullopt : peak,         succeeded(),
      was_too_small || ended_by == EndedBy::overrun, was_too_small ? shortfall.refused_bytes : std::nullopt};
}

std::string explain_refusal(Bytes refused_bytes, Bytes lease_bytes) {
  return formatted("its cap of {} refused an allocation that would have made {}; ask for --vram {} or more",
                   format_bytes(lease_bytes), format_bytes(refused_bytes), size_to_ask_for(refused_bytes));
}

}  // namespace berth
