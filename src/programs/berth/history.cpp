#include <unistd.h>

#include <array>

#include "base/csv.hpp"
#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "os/clock.hpp"
#include "os/local_time.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/job_views.hpp"
#include "programs/berth/output_form.hpp"
#include "protocol/fields.hpp"
#include "protocol/group.hpp"
#include "ui/usage_view.hpp"

namespace berth {
namespace {

Result<std::int64_t> parse_time_ago(std::string_view text) { return parse_past_time(text, wall_now_ms()); }

std::string between_ms(std::int64_t from_ms, std::int64_t to_ms) {
  return whole_seconds(std::chrono::milliseconds(std::max<std::int64_t>(to_ms - from_ms, 0)));
}

// Its use from its start to its end, against its size.
std::string use_as_bars(const EndedLease& lease, const Display& display) {
  constexpr size_t kBars = 8;
  constexpr std::array<std::string_view, 8> kBlocks{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr std::string_view kLetters = "_.:-=+*#";
  const std::span steps(lease.use_over_time);
  const size_t bars = std::min(kBars, steps.size());
  std::string text;
  for (size_t bar = 0; bar < bars; ++bar) {
    const size_t first = bar * steps.size() / bars;
    const Bytes most = std::ranges::max(steps.subspan(first, (bar + 1) * steps.size() / bars - first));
    const size_t level =
        std::min<size_t>(most * kBlocks.size() / std::max<Bytes>(lease.bytes, 1), kBlocks.size() - 1);
    text += display.unicode ? kBlocks.at(level) : kLetters.substr(level, 1);
  }
  return text;
}

std::string history_table(const std::vector<EndedLease>& leases, const Status& status,
                          const Display& display) {
  constexpr size_t kHistoryNameWidth = 28;
  Table table({"ENDED", "LEASE", "NAME", "USER", "?GROUP", "ON", ">SIZE", ">PEAK", "USE", "?>RAM", "?>LOAD",
               "?>CPUS", ">WAITED", ">RAN", "OUTCOME"});
  for (const EndedLease& lease : leases) {
    const Phrase outcome = outcome_of(lease);
    table.add_row({{local_time(lease.ended_ms)},
                   {format_lease_id(lease.id)},
                   {cut_to_width(printable(lease.name), kHistoryNameWidth) +
                    (lease.job ? formatted(" (job {})", *lease.job) : "")},
                   {user_name(lease.uid)},
                   {printable(lease.group.value_or(""))},
                   {short_names(lease.devices, status)},
                   {format_bytes(lease.bytes)},
                   {bytes_or_unknown(lease.peak_bytes), lease.overrun ? Color::red : Color::plain},
                   {use_as_bars(lease, display)},
                   {lease.peak_ram_bytes ? format_bytes(*lease.peak_ram_bytes) : ""},
                   {lease.mean_load_percent ? percent_or_unknown(lease.mean_load_percent) : ""},
                   {cpus_if_known(lease.mean_cpus)},
                   {between_ms(lease.arrived_ms, lease.started_ms)},
                   {between_ms(lease.started_ms, lease.ended_ms)},
                   {outcome.text + (lease.overrun_cause.empty() ? "" : "; " + lease.overrun_cause),
                    color_for(outcome.tone)}});
  }
  return table.render(display);
}

std::string history_csv(const std::vector<EndedLease>& leases) {
  std::string text =
      "id,name,user,uid,job,devices,bytes,peak_bytes,reserved_byte_seconds,used_byte_seconds,started,ended,"
      "wait_s,run_s,outcome,exit_code,overrun,peak_ram_bytes,group,mean_cpus,mean_load_percent,cause,"
      "detail\n";
  for (const EndedLease& lease : leases) {
    text += formatted("{},{},{},{},{},{},{},{},{:.0f},{},{},{},{:.3f},{:.3f},{},{},{},{},{},{},{},{},{}\n",
                      format_lease_id(lease.id), csv_cell(lease.name), csv_cell(user_name(lease.uid)),
                      lease.uid, csv_number(lease.job), csv_cell(join(lease.devices, " ")), lease.bytes,
                      csv_number(lease.peak_bytes), lease.reserved_byte_seconds,
                      lease.used_byte_seconds ? formatted("{:.0f}", *lease.used_byte_seconds) : "",
                      local_time(lease.started_ms), local_time(lease.ended_ms),
                      static_cast<double>(lease.started_ms - lease.arrived_ms) / 1000,
                      static_cast<double>(lease.ended_ms - lease.started_ms) / 1000, to_string(lease.outcome),
                      csv_number(lease.exit_code), lease.overrun, csv_number(lease.peak_ram_bytes),
                      csv_cell(lease.group.value_or("")),
                      lease.mean_cpus ? formatted("{}", *lease.mean_cpus) : "",
                      csv_number(lease.mean_load_percent), to_string(lease.cause.value_or(Cause::none)),
                      csv_cell(lease.detail));
  }
  return text;
}

std::string usage_csv(const std::vector<UsageRow>& rows) {
  std::string text =
      "key,jobs,failed,reserved_byte_seconds,used_byte_seconds,unmeasured_byte_seconds,wait_s\n";
  for (const UsageRow& row : rows) {
    text +=
        formatted("{},{},{},{:.0f},{:.0f},{:.0f},{:.3f}\n", csv_cell(row.key), row.jobs, row.failed,
                  row.reserved_byte_seconds, row.used_byte_seconds, row.unmeasured_byte_seconds, row.wait_s);
  }
  return text;
}

// It serves only to give the devices their numbers, so the history is shown without it too.
Status status_if_any() { return ask_broker<StatusReply>(GetStatus{0}).value_or(StatusReply()).status; }

Result<UsageKey> parse_usage_key(std::string_view text) {
  if (const auto key = value_named<UsageKey>(text)) return *key;
  return fail(ErrorCode::invalid, "{} is nothing to add up by; give user, group, name, device or day",
              quote(text));
}

// `berth status` shows the other users' jobs, so a reader would expect them in the history too.
void say_if_other_users_are_left_out() {
  if (client_paths().starts_by_itself())
    say("this covers only your own broker's jobs; a record of all users needs the system broker");
}

std::string usage_as_text(std::vector<UsageRow> rows, const GetUsageSums& question) {
  const std::string since = local_time_with_zone(question.since_ms - question.since_ms % 60'000);
  if (rows.empty()) return formatted("No lease has been held since {}.\n", since);
  if (question.by == UsageKey::device) {
    const Status status = status_if_any();
    for (UsageRow& row : rows) {
      const auto device = std::ranges::find(status.devices, row.key, &DeviceStatus::id);
      if (device != status.devices.end()) row.key = view_of(*device).label;
    }
  }
  return usage_table(rows, question.by).render(Display::of(STDOUT_FILENO)) +
         formatted("\nThis is since {}. One G-h is a gigabyte for an hour.\n", since);
}

}  // namespace

Result<int> history_command(Arguments arguments) {
  constexpr std::uint32_t kRowsOfTable = 40;
  Options options("history [OPTIONS]",
                  "Lists the leases that have ended, the last at the bottom. A year of them is kept.");
  GetHistory wanted{.limit = 0};
  options.option("since", "WHEN", "those that ended after this, like 7d, yesterday or 2027-01-05",
                 wanted.since_ms, parse_time_ago);
  options.option("until", "WHEN", "those that ended before this", wanted.until_ms, parse_time_ago);
  options.option("user", "NAME", "those of this user", wanted.uid, parse_user);
  options.option("group", "NAME", "those of this group", wanted.group, parse_group);
  options.option("limit", "N", "the last N (default: 40 in a table with no --since, else 50000)",
                 whole_number_into(wanted.limit, 1, kMaxHistory));
  OutputForm form(options, "print a JSON array", "print a table for a spreadsheet");
  if (auto parsed = options.parse(arguments, 0, 0).and_then([&](const auto&) { return form.check(); });
      !parsed)
    return fail(std::move(parsed.error()));
  const bool has_own_limit = wanted.limit != 0;
  if (!has_own_limit)
    wanted.limit = form.is_json || form.is_csv || wanted.since_ms != 0 ? kMaxHistory : kRowsOfTable;
  const auto reply = ask_broker<HistoryReply>(wanted);
  if (!reply) return fail(reply.error());
  const std::vector<EndedLease>& leases = reply->leases;
  const bool is_chosen = wanted.since_ms != 0 || wanted.until_ms || wanted.uid || wanted.group;
  const auto printed =
      print(form.is_json     ? to_json(leases) + '\n'
            : form.is_csv    ? history_csv(leases)
            : leases.empty() ? (is_chosen ? "No such lease has ended.\n" : "No lease has ended yet.\n")
                             : history_table(leases, status_if_any(), Display::of(STDOUT_FILENO)));
  if (leases.empty() && wanted.uid && *wanted.uid != geteuid()) say_if_other_users_are_left_out();
  if (!has_own_limit && leases.size() == wanted.limit) {
    // More leases than a table holds can end in one second, so --until alone might never get past them.
    say(leases.size() < kMaxHistory
            ? formatted("these are the last {}; --limit or --since shows more", leases.size())
            : formatted("these are the last {}; --until '{}' shows earlier ones", leases.size(),
                        local_time_with_zone(leases[0].ended_ms + 1000)));
  }
  return printed.map([] { return 0; });
}

Result<int> usage_command(Arguments arguments) {
  constexpr std::int64_t kMsPerDay = 86'400'000;
  Options options(
      "usage [--since WHEN] [--by user|group|name|device|day] [--json | --csv]",
      "Adds up jobs, failures and waits, and the memory that was reserved against what was used.");
  const std::int64_t now_ms = wall_now_ms();
  GetUsageSums question = last_week();
  options.option("since", "WHEN", "like 30d, yesterday or 2027-01-05 (default: 7d)", question.since_ms,
                 parse_time_ago);
  options.option("by", "WHAT", "a row for each user (the default), group, name, device or day", question.by,
                 parse_usage_key);
  options.choices({kNames<UsageKey>.begin(), kNames<UsageKey>.end()});
  OutputForm form(options, "print a JSON array", "print a table for a spreadsheet");
  if (auto parsed = options.parse(arguments, 0, 0).and_then([&](const auto&) { return form.check(); });
      !parsed)
    return fail(std::move(parsed.error()));
  if (question.by == UsageKey::day)
    question.day_starts_ms = day_starts(std::max(question.since_ms, now_ms - 390 * kMsPerDay), now_ms);
  auto sums = ask_broker<UsageSums>(question);
  if (!sums) return fail(std::move(sums.error()));
  name_the_keys(sums->rows, question.by);
  const bool seems_to_list_all_users = question.by == UsageKey::user && sums->rows.size() == 1;
  const auto printed = print(form.is_json  ? to_json(sums->rows) + '\n'
                             : form.is_csv ? usage_csv(sums->rows)
                                           : usage_as_text(std::move(sums->rows), question));
  if (seems_to_list_all_users && !form.is_json && !form.is_csv) say_if_other_users_are_left_out();
  return printed.map([] { return 0; });
}

}  // namespace berth
