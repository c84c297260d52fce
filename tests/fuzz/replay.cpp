// Gives each seed in a folder to the fuzz targets, whole and cut short at every byte.

#include <cstdint>
#include <span>

#include "os/file.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size);

int main(int count, char** words) {
  const std::string folder = std::string(std::span(words, static_cast<size_t>(count)).back()) + "/";
  const std::vector<std::string> seeds = berth::list_folder(folder);
  for (const std::string& name : seeds) {
    const std::string bytes = berth::read_file(folder + name).value_or("");
    for (size_t size = 1; size <= bytes.size(); ++size)
      LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(bytes.data()), size);
  }
  return seeds.empty() ? 1 : 0;
}
