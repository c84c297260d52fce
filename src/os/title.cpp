#include "os/title.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "os/environment.hpp"

namespace berth {
namespace {

std::span<char>& title_room() {
  static std::span<char> room;
  return room;
}

}  // namespace

char** make_room_for_title(std::span<char*> words) {
  static std::vector<std::string> copies(words.begin(), words.end());
  static std::vector<char*> pointers = pointers_to(copies);
  // The kernel puts the arguments one after the other.
  if (!words.empty()) title_room() = {words.front(), words.back() + std::strlen(words.back())};
  return pointers.data();
}

void set_title(std::string_view title) {
  std::ranges::fill(title_room(), 0);
  title.copy(title_room().data(), title_room().size());
}

}  // namespace berth
