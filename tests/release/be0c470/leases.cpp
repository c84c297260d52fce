// Takes, shrinks and is refused a lease, through the C++ library.
#include <berth/berth.hpp>
#include <iostream>

int main() {  // NOLINT(bugprone-exception-escape)
  berth::WaitOptions options;
  options.timeout = std::chrono::seconds(30);
  auto lease = berth::reserve({.vram = "8G", .name = "written for the release"}, options);
  if (!lease) return 1;
  const std::uint64_t before = lease->devices().front().bytes;
  if (!lease->resize("2G") || !lease->environment().contains("CUDA_VISIBLE_DEVICES")) return 2;
  const auto second = berth::try_reserve({.vram = "23G"});
  if (second || !berth::status_json()) return 3;
  std::cout << lease->id() << " went from " << before << " to " << lease->bytes() << " bytes; the second was "
            << to_string(second.error().code) << '\n';
  return 0;
}
