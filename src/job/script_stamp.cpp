#include "job/script_stamp.hpp"

#include <sys/stat.h>
#include <algorithm>

#include "base/hash.hpp"
#include "job/command.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

// A larger file is no script, and would take too long to read at every start.
constexpr off_t kMaxScriptBytes = 1U << 20U;

std::optional<std::uint64_t> hash_of_script(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode) || file.st_size > kMaxScriptBytes)
    return std::nullopt;
  const auto text = read_file(path, kMaxScriptBytes);
  return text ? std::optional(StableHash().add(*text).value()) : std::nullopt;
}

}  // namespace

ScriptStamp ScriptStamp::of(const std::vector<std::string>& arguments, const std::string& folder) {
  std::string script = script_of(arguments);
  // `python -m pkg.train` runs pkg/train.py.
  if (const auto flag = std::ranges::find(arguments, "-m"); arguments.end() - flag > 1 && flag[1] == script) {
    std::ranges::replace(script, '.', '/');
    script += ".py";
  }
  const auto hash = hash_of_script(script);
  return hash ? ScriptStamp{script.starts_with('/') ? script : folder + '/' + script, *hash} : ScriptStamp();
}

bool ScriptStamp::has_changed() const { return !path.empty() && hash_of_script(path).value_or(hash) != hash; }

}  // namespace berth
