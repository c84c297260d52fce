#pragma once

#include <string>

namespace berth {

/// How much of the end of a failed job's output is worth searching.
constexpr size_t kOutputTailBytes = 16U << 10U;

/// A line of output as a terminal leaves it. Escape sequences are dropped, and of a line that was drawn again
/// and again, as a progress bar is, only the last state is kept.
[[nodiscard]] std::string as_last_shown(std::string_view raw);

/// Whether the end of a failed job's output holds an out-of-memory error of a known runtime.
[[nodiscard]] bool tells_of_out_of_memory(std::string_view output_tail);
/// Whether the job's last error is an exception that has nothing to do with memory. Whatever it lacked before
/// that, it has handled.
[[nodiscard]] bool ends_with_other_error(std::string_view output_tail);
/// The line that most likely says why the job failed, as printable text. Empty if the job wrote nothing.
[[nodiscard]] std::string last_error_in(std::string_view output_tail);

}  // namespace berth
