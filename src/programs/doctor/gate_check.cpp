#include "programs/doctor/checks.hpp"

namespace berth {

void check_gate(const Site& site, const GateReport& gate, const Chart& chart) {
  if (!gate.enabled) return chart.ok(Topic::gate, "off");
  const std::string feed = "run `berth gate feed` in the desktop's own login";
  const std::string note = gate.note.value_or("");
  if (!gate.probe_healthy) {
    const std::string_view by_hand = site.config.gate.probe.empty() ? "`berth-probe --once`" : "the probe";
    return chart.add({Topic::gate, Level::problem, "on, but its probe gives no samples, so no job starts",
                      formatted("try {} by hand and check [gate] in the config, or {}", by_hand, feed),
                      note});
  }
  chart.ok(Topic::gate, formatted("on, and {}: {}", gate.in_use ? "closed" : "open", gate.message));
  if (gate.note) {
    chart.add({Topic::gate, Level::warning, "the probe reports a difficulty, and may miss a game",
               "if it cannot see the desktop, " + feed, note});
  }
}

void check_gate_without_broker(const Site& site, const Chart& chart) {
  if (!site.config_is_good || site.paths.config.empty()) return;
  chart.ok(Topic::gate,
           site.config.gate.enabled ? "on in the config; its state is the broker's to say" : "off");
}

}  // namespace berth
