#include "ui/plain_lines.hpp"

#include "base/text.hpp"
#include "job/log_reading.hpp"

namespace berth {

std::vector<std::string> plain_lines(std::string_view output) {
  std::vector<std::string> lines;
  if (output.empty()) return lines;
  if (output.ends_with('\n')) output.remove_suffix(1);
  for (const std::string_view raw : split(output, '\n'))
    lines.push_back(printable(as_last_shown(raw), kLongestLogLine));
  return lines;
}

}  // namespace berth
