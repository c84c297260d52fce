#include "programs/replay/report.hpp"

#include "base/text.hpp"
#include "codec/codec.hpp"
#include "ui/table.hpp"

namespace berth::replay {
namespace {

double in_seconds(Duration duration) {
  return std::chrono::duration<double>(std::chrono::round<std::chrono::microseconds>(duration)).count();
}

}  // namespace

std::string describe_cards(const std::vector<Bytes>& cards) {
  std::vector<std::string> groups;
  for (auto first = cards.begin(); first != cards.end();) {
    const auto last = std::find_if(first, cards.end(), [&](Bytes size) { return size != *first; });
    groups.push_back(formatted("{} x {}", last - first, format_bytes(*first)));
    first = last;
  }
  return join(groups, " + ");
}

std::string to_table(std::span<const Outcome> outcomes, const Display& display) {
  std::vector<std::string_view> headings{"CARDS",     "POLICY",        ">JOBS",       ">MEAN WAIT",
                                         ">P99 WAIT", ">LONGEST WAIT", ">UTILIZATION"};
  if (outcomes[0].preemptions)
    headings.insert(headings.end(), {">ORDINARY WAIT", ">PREEMPTIONS", ">LOST WORK"});
  Table table(headings);
  for (const Outcome& outcome : outcomes) {
    std::vector<Table::Cell> row{
        {describe_cards(outcome.cards)},
        {outcome.policy},
        {std::to_string(outcome.jobs), outcome.refused > 0 ? Color::yellow : Color::plain},
        {format_duration(outcome.mean_wait)},
        {format_duration(outcome.p99_wait)},
        {format_duration(outcome.max_wait)},
        {formatted("{:.1f}%", outcome.utilization * 100)}};
    if (const auto& preemptions = outcome.preemptions) {
      row.insert(row.end(), {{format_duration(preemptions->ordinary_mean_wait)},
                             {std::to_string(preemptions->count)},
                             {formatted("{:.1f}%", preemptions->lost_work * 100)}});
    }
    table.add_row(std::move(row));
  }
  return table.render(display);
}

void fields(FieldWriter& field, const Outcome& outcome) {
  field("policy", outcome.policy)("cards", outcome.cards.size())("card_bytes", outcome.cards);
  field("jobs", outcome.jobs)("refused", outcome.refused)("mean_wait_s", in_seconds(outcome.mean_wait));
  field("p99_wait_s", in_seconds(outcome.p99_wait))("max_wait_s", in_seconds(outcome.max_wait));
  field("span_s", in_seconds(outcome.span))("utilization", outcome.utilization);
  if (!outcome.preemptions) return;
  field("ordinary_mean_wait_s", in_seconds(outcome.preemptions->ordinary_mean_wait));
  field("preemptions", outcome.preemptions->count)("lost_work", outcome.preemptions->lost_work);
}

std::string report_as_json(std::span<const Outcome> outcomes) {
  return to_json(std::vector(outcomes.begin(), outcomes.end())) + '\n';
}

}  // namespace berth::replay
