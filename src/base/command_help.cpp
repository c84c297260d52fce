#include "base/command_help.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace berth {

namespace {

std::string as_roff(std::string_view words) {
  std::string text;
  bool is_bold = false;
  for (const char letter : words) {
    if (letter == '`') is_bold = !is_bold;
    switch (letter) {
      case '`': text += is_bold ? "\\fB" : "\\fR"; break;
      case '\\': text += "\\e"; break;
      case '-': text += "\\-"; break;
      case '\'': text += "\\(aq"; break;
      default: text += letter;
    }
  }
  return text.starts_with('.') ? "\\&" + text : text;
}

}  // namespace

std::string CommandHelp::text() const {
  std::string text = formatted("Usage: {}\n\n{}\n", usage, summary);
  if (!subcommands.empty()) text += "\nCommands:\n";
  for (const SubcommandHelp& command : subcommands)
    text += formatted("  {:<9} {}\n", command.name, command.summary);
  if (!options.empty()) text += "\nOptions:\n";
  for (const OptionHelp& option : options) {
    const std::string letter = option.letter == 0 ? "" : formatted("-{}, ", option.letter);
    text += formatted("  {:<24} {}\n", formatted("{}--{} {}", letter, option.name, option.placeholder),
                      option.help);
  }
  return text;
}

std::string CommandHelp::man_page(std::string_view title) const {
  std::string_view first_sentence = summary.substr(0, std::min(summary.find(". "), summary.find('\n')));
  if (first_sentence.ends_with('.') || first_sentence.ends_with(':')) first_sentence.remove_suffix(1);
  std::string page = formatted(".TH {0} 1 @DATE@ \"berth " BERTH_VERSION
                               "\" \"berth manual\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {1}\n"
                               ".SH SYNOPSIS\n\\fB{2}\\fR\n.SH DESCRIPTION\n",
                               as_roff(title), as_roff(first_sentence), as_roff(usage));
  for (const std::string_view line : split(summary, '\n')) {
    if (!line.empty())
      page += line.starts_with(' ') ? formatted(".EX\n{}\n.EE\n.nh\n", as_roff(line)) : as_roff(line) + '\n';
  }
  if (!options.empty()) page += ".SH OPTIONS\n";
  for (const OptionHelp& option : options) {
    page +=
        formatted(".TP\n{}\\fB\\-\\-{}\\fR{}\n{}\n",
                  option.letter == 0 ? "" : formatted("\\fB\\-{}\\fR, ", option.letter), as_roff(option.name),
                  option.placeholder.empty() ? "" : formatted(" \\fI{}\\fR", as_roff(option.placeholder)),
                  as_roff(option.help));
  }
  if (!subcommands.empty()) page += ".SH COMMANDS\n";
  for (const SubcommandHelp& command : subcommands)
    page += formatted(".TP\n.BR {}\\-{} (1)\n{}\n", as_roff(title), command.name, as_roff(command.summary));
  return page;
}

std::string help_asked_by(std::string_view word, const CommandHelp& help) {
  if (word.starts_with(kManPageOption)) return help.man_page(word.substr(kManPageOption.size()));
  return word == "--help" || word == "-h" ? help.text() : "";
}

}  // namespace berth
