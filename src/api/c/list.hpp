#pragma once

#include <algorithm>
#include <cstdlib>
#include <new>
#include <string>

namespace berth::c_api {

/// Zeroed, and for berth_free().
[[nodiscard]] inline char* allocate(size_t bytes) {
  void* memory = std::calloc(bytes, 1);
  if (memory == nullptr) throw std::bad_alloc();
  return static_cast<char*>(memory);
}

/// One block that holds the rows, their strings, and pointers to the rows that end with null: pointers, so
/// that a row can grow without breaking callers. `to_row(item, keep)` passes each of its strings through
/// `keep`.
template <typename Row, typename Items, typename ToRow>
[[nodiscard]] Row** make_list(const Items& items, const ToRow& to_row) {
  size_t text_bytes = 0;
  const auto measure = [&](const std::string& text) {
    text_bytes += text.size() + 1;
    return text.c_str();
  };
  for (const auto& item : items) to_row(item, measure);

  // Rounded up for 32-bit systems, where a row is more strictly aligned than a pointer.
  const size_t rows_at =
      ((items.size() + 1) * sizeof(void*) + alignof(Row) - 1) / alignof(Row) * alignof(Row);
  const size_t text_at = rows_at + items.size() * sizeof(Row);
  char* const block = allocate(text_at + text_bytes);
  char* next_text = block + text_at;
  const auto keep = [&](const std::string& text) -> const char* {
    char* const kept = next_text;
    next_text = std::ranges::copy(text, kept).out + 1;
    return kept;
  };
  auto** const list = reinterpret_cast<Row**>(block);
  size_t index = 0;
  for (const auto& item : items) {
    list[index] = new (block + rows_at + index * sizeof(Row)) Row(to_row(item, keep));
    ++index;
  }
  return list;
}

}  // namespace berth::c_api
