#include "programs/doctor/output.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "codec/codec.hpp"
#include "os/environment.hpp"
#include "ui/table.hpp"

namespace berth {
namespace {

constexpr size_t kIndent = 20;
constexpr size_t kLeastColumns = 50;

// For text that starts at kIndent. A word is never broken, so that a path can be copied.
std::string wrapped(std::string_view text, size_t columns) {
  std::string lines;
  size_t column = kIndent;
  for (const std::string_view word : split(text, ' ')) {
    if (column > kIndent) {
      const bool fits = column + 1 + display_width(word) <= std::max(columns, kLeastColumns);
      lines += fits ? " " : '\n' + std::string(kIndent, ' ');
      column = fits ? column + 1 : kIndent;
    }
    lines += word;
    column += display_width(word);
  }
  return lines + '\n';
}

std::string counted(const std::vector<Finding>& findings, Level level) {
  const auto count = std::ranges::count(findings, level, &Finding::level);
  return formatted("{} {}{}", count == 0 ? "no" : std::to_string(count), to_string(level),
                   count == 1 ? "" : "s");
}

std::string masked(std::string text) {
  std::string home = printable(setting("HOME").value_or(""));
  while (home.ends_with('/')) home.pop_back();
  if (!home.empty()) replace_all(text, home + '/', "~/");
  utsname host{};
  uname(&host);
  replace_all(text, formatted("/berth/{}", +host.nodename), "/berth/HOST");
  return text;
}

}  // namespace

std::vector<Finding> arranged(std::vector<Finding> findings) {
  std::ranges::stable_sort(findings, {}, &Finding::topic);
  std::vector<Finding> kept;
  for (Finding& finding : findings) {
    const bool repeats = finding.level != Level::ok && std::ranges::any_of(kept, [&](const Finding& earlier) {
                           return earlier.level != Level::ok && finding.message.ends_with(earlier.message);
                         });
    if (!repeats) kept.push_back(std::move(finding));
  }
  return kept;
}

Level worst_of(const std::vector<Finding>& findings) {
  Level worst = Level::ok;
  for (const Finding& finding : findings) worst = std::max(worst, finding.level);
  return worst;
}

std::string findings_as_text(const std::vector<Finding>& findings, const Display& display) {
  constexpr std::array kColors{Color::green, Color::yellow, Color::red};
  const std::string margin(kIndent, ' ');
  std::string text;
  for (const Finding& finding : findings) {
    text += painted(formatted("{:<9}", to_string(finding.level)),
                    kColors.at(static_cast<size_t>(finding.level)), display);
    text += formatted("{:<11}{}", to_string(finding.topic), wrapped(finding.message, display.columns));
    if (!finding.quotation.empty()) text += margin + wrapped(finding.quotation, display.columns);
    if (!finding.remedy.empty()) text += margin + wrapped("Remedy: " + finding.remedy, display.columns);
  }
  return formatted("{}\nFound {} and {}.\n", text, counted(findings, Level::problem),
                   counted(findings, Level::warning));
}

void fields(FieldWriter& field, const Finding& finding) {
  field("topic", finding.topic)("level", finding.level)("message", masked(finding.message));
  field("remedy", finding.remedy.empty() ? std::nullopt : std::optional(masked(finding.remedy)));
}

std::string findings_as_json(const std::vector<Finding>& findings) {
  return json_object([&](FieldWriter& field) {
           field("version", BERTH_VERSION)("level", worst_of(findings))("findings", findings);
         }) +
         '\n';
}

}  // namespace berth
