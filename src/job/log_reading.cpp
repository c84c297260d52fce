#include "job/log_reading.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "base/text.hpp"

namespace berth {
namespace {

// In lower case.
constexpr auto kOutOfMemoryMarks = std::to_array<std::string_view>({
    "out of memory",              // PyTorch, CUDA, HIP, CuPy, llama.cpp
    "memoryerror",                // Python, and torch.OutOfMemoryError
    "out_of_memory",              // CUDA_ERROR_OUT_OF_MEMORY, RMM
    "outofmemory",                // hipErrorOutOfMemory
    "cudaerrormemoryallocation",  // the CUDA runtime
    "_status_alloc_failed",       // cuBLAS, cuDNN, cuSOLVER
    // Web APIs say RESOURCE_EXHAUSTED too, of a rate limit, so that word alone is not enough.
    "xlaruntimeerror: resource_exhausted",  // JAX, as are the next two
    "jaxruntimeerror: resource_exhausted", "resource_exhausted: failed to allocate",
    "errors_impl.resourceexhaustederror",        // TensorFlow
    "oom when allocating",                       // TensorFlow
    "no available memory for the cache blocks",  // vLLM, as are the next three
    "is less than desired gpu memory utilization", "larger than the available kv cache memory",
    "that can be stored in kv cache",
    "std::bad_alloc",             // C++
    "cannot allocate memory",     // ENOMEM
    "can't allocate memory",      // PyTorch on the host
    "failed to allocate memory",  // ONNX Runtime
});

// `text` starts just after an escape.
size_t length_of_sequence(std::string_view text) {
  if (text.starts_with(']')) {
    const size_t end = text.find_first_of("\a\x1b");
    return end == std::string_view::npos ? text.size() : end + (text[end] == '\a' ? 1 : 0);
  }
  const char least_final = text.starts_with('[') ? '@' : '0';
  size_t length = text.starts_with('[') ? 1 : 0;
  while (length < text.size() && text[length] >= ' ' && text[length] < least_final) ++length;
  return std::min(length + 1, text.size());
}

// As in `KeyError: 'lr'`, `torch.OutOfMemoryError` or `[rank0]: RuntimeError: ...`.
bool names_an_exception(std::string_view line) {
  if (line.starts_with("[rank")) line.remove_prefix(line.find(' ') + 1);
  const std::string_view word = line.substr(0, line.find_first_of(": "));
  const bool has_form = line.size() == word.size() || line[word.size()] == ':';
  // With this one, torchrun only says that a worker failed, after the worker has said why.
  return has_form && (word.ends_with("Error") || word.ends_with("Exception")) &&
         !word.ends_with("ChildFailedError");
}

bool sounds_like_an_error(std::string_view line) {
  const std::string text = lowercase(line);
  return std::ranges::any_of(
      std::array{"error:", "fatal", "panic", "not found", "no such file", "denied", "failed to"},
      [&](const char* word) { return text.find(word) != std::string::npos; });
}

// Hydra prints its error with no exception's name, and follows it with details and advice.
bool follows_hydras_error(std::string_view line) {
  const std::array starts{" ",
                          "Set the environment variable HYDRA_FULL_ERROR",
                          "To append",
                          "Did you mean",
                          "See https://",
                          "Available options",
                          "Config search path",
                          "full_key:",
                          "Either remove",
                          "Or add a second",
                          "1. To ",
                          "2. To ",
                          "3. To "};
  return line.ends_with("' is not in struct") ||
         std::ranges::any_of(starts, [&](const char* start) { return line.starts_with(start); });
}

}  // namespace

std::string as_last_shown(std::string_view raw) {
  constexpr size_t kTabStop = 8;
  std::string line;
  size_t measured = 0;
  size_t column = 0;
  bool starts_over = false;
  while (!raw.empty()) {
    const char letter = raw[0];
    raw.remove_prefix(1);
    if (letter == '\x1b') raw.remove_prefix(length_of_sequence(raw));
    starts_over = starts_over || letter == '\r';
    if (letter == '\x1b' || letter == '\r') continue;
    if (std::exchange(starts_over, false)) {
      line.clear();
      measured = column = 0;
    }
    if (letter != '\t') {
      line += letter;
      continue;
    }
    column += display_width(printable(std::string_view(line).substr(measured)));
    line.append(kTabStop - column % kTabStop, ' ');
    measured = line.size();
    column = 0;
  }
  return line;
}

bool tells_of_out_of_memory(std::string_view output_tail) {
  const std::string text = lowercase(output_tail);
  return std::ranges::any_of(kOutOfMemoryMarks,
                             [&](std::string_view mark) { return text.find(mark) != std::string::npos; });
}

bool ends_with_other_error(std::string_view output_tail) {
  // In lower case. A GPU library that lacks memory seldom says so, and a process whose worker or peer has
  // died reports only that.
  constexpr auto kMayHideLackOfMemory = std::to_array<std::string_view>(
      {"cuda", "cudnn", "cublas", "cufft", "cusolver", "cusparse", "nccl", "hip error", "miopen",
       "xlaruntimeerror", "jaxruntimeerror", "calledprocesserror", "processexitedexception",
       "brokenprocesspool", "distbackenderror", "distnetworkerror", "connection closed by peer",
       "connection reset by peer", "engine"});
  bool is_other = false;
  // Python prints the first exception of a chain first, and that one is the cause.
  bool continues_chain = false;
  for (const std::string_view raw : split(output_tail, '\n')) {
    const std::string line = as_last_shown(raw);
    const std::string text = lowercase(line);
    const auto says = [&](std::string_view words) { return text.find(words) != std::string::npos; };
    if (says("during handling of the above exception") || says("the above exception was the direct cause")) {
      continues_chain = true;
    } else if (std::ranges::any_of(kOutOfMemoryMarks, says) && !line.starts_with(' ')) {
      is_other = continues_chain = false;
    } else if (names_an_exception(line) && !std::exchange(continues_chain, false)) {
      is_other = std::ranges::none_of(kMayHideLackOfMemory, says);
    }
  }
  return is_other;
}

std::string last_error_in(std::string_view output_tail) {
  constexpr size_t kMaxCharacters = 200;
  // An error further from the end than this was most likely handled.
  constexpr size_t kLinesSearched = 60;
  constexpr size_t kLinesSearchedForWords = 5;
  std::vector<std::string> lines;
  for (const std::string_view raw : split(output_tail, '\n')) {
    std::string line = as_last_shown(raw);
    if (!trim(line).empty() && !line.starts_with("berth: ")) lines.push_back(std::move(line));
  }
  if (lines.empty()) return "";
  std::ranges::reverse(lines);
  const auto among_last = [&](size_t count, auto matches) {
    const auto end = lines.begin() + static_cast<std::ptrdiff_t>(std::min(count, lines.size()));
    const auto found = std::find_if(lines.begin(), end, matches);
    return found == end ? nullptr : &*found;
  };
  const std::string* best = among_last(kLinesSearched, names_an_exception);
  if (best == nullptr && lines[0].find("HYDRA_FULL_ERROR=1") != std::string::npos)
    best = among_last(lines.size(), std::not_fn(follows_hydras_error));
  if (best == nullptr) best = among_last(kLinesSearchedForWords, sounds_like_an_error);
  return printable(trim(best != nullptr ? *best : lines[0]), kMaxCharacters);
}

}  // namespace berth
