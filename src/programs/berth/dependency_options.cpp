#include "programs/berth/dependency_options.hpp"

namespace berth {
namespace {

constexpr size_t kMaxDependencies = 10'000;

Options::Setter dependency_into(std::optional<std::vector<Dependency>>& after, Dependency kind) {
  return [&after, kind](std::string_view text) -> Result<> {
    if (!after) after.emplace();
    if (text == "none") return {};
    const auto ranges = parse_jobs({std::string(text)});
    if (!ranges) return fail(ranges.error());
    for (const JobRange& jobs : *ranges) after->emplace_back(kind).jobs = jobs;
    if (after->size() <= kMaxDependencies) return {};
    return fail(ErrorCode::invalid, "there are over {} dependencies; name them as ranges, like 7-106",
                kMaxDependencies);
  };
}

}  // namespace

void add_dependency_options(Options& options, std::optional<std::vector<Dependency>>& after) {
  options.option("after", "ID", "start once these jobs have succeeded; fail if one does not",
                 dependency_into(after, {}));
  options.option("after-any", "ID", "start once these jobs have ended, however they did",
                 dependency_into(after, {.on_any_end = true}));
  options.option("after-each", "ID", "start each job once the one of these with its index has succeeded",
                 dependency_into(after, {.is_paired = true}));
}

}  // namespace berth
