#pragma once

#include "ui/options.hpp"

namespace berth {

/// The options --json and --csv of a command that otherwise prints a table.
struct OutputForm {
  /// Both texts must be literals.
  OutputForm(Options& options, std::string_view help_for_json, std::string_view help_for_csv) {
    options.flag("json", help_for_json, is_json);
    options.flag("csv", help_for_csv, is_csv);
  }

  [[nodiscard]] Result<> check() const {
    if (is_json && is_csv)
      return fail(ErrorCode::invalid, "--json and --csv contradict each other; give one of them");
    return {};
  }

  bool is_json = false;
  bool is_csv = false;
};

}  // namespace berth
