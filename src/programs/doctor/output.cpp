#include "programs/doctor/output.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "codec/codec.hpp"
#include "os/environment.hpp"
#include "os/host.hpp"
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
  replace_all(text, formatted("/berth/{}", host_name()), "/berth/HOST");
  return text;
}

// What a finding says of one card, after "GPU 0: ".
struct SaidOfCard {
  std::string_view index;
  std::string_view what;

  static std::optional<SaidOfCard> in(std::string_view message) {
    constexpr std::string_view kPrefix = "GPU ";
    const size_t colon = message.find(": ");
    if (!message.starts_with(kPrefix) || colon == std::string_view::npos) return std::nullopt;
    const std::string_view index = message.substr(kPrefix.size(), colon - kPrefix.size());
    return to_integer<unsigned>(index) ? std::optional(SaidOfCard{index, message.substr(colon)})
                                       : std::nullopt;
  }
};

// A server's eight cards are alike, and so is nearly all that there is to say of them.
std::vector<Finding> once_for_all_cards(const std::vector<Finding>& findings) {
  std::vector<Finding> folded;
  std::vector<bool> is_told(findings.size());
  for (size_t first = 0; first < findings.size(); ++first) {
    if (is_told[first]) continue;
    Finding& finding = folded.emplace_back(findings[first]);
    const auto said = SaidOfCard::in(findings[first].message);
    std::vector<std::string> cards;
    for (size_t index = first; said && index < findings.size(); ++index) {
      const Finding& other = findings[index];
      const auto also_said = SaidOfCard::in(other.message);
      if (!also_said || also_said->what != said->what ||
          std::tie(other.topic, other.level, other.remedy) !=
              std::tie(finding.topic, finding.level, finding.remedy))
        continue;
      cards.emplace_back(also_said->index);
      is_told[index] = true;
    }
    if (cards.size() > 1) finding.message = formatted("GPUs {}{}", join(cards, ", "), said->what);
  }
  return folded;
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
  return once_for_all_cards(kept);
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
