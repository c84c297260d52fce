#include "programs/replay/workload.hpp"

#include <algorithm>

#include "base/csv.hpp"
#include "base/text.hpp"

namespace berth::replay {
namespace {

std::string exact_seconds(Duration duration) {
  const auto microseconds = std::chrono::duration_cast<std::chrono::microseconds>(duration).count();
  std::string text = formatted("{}.{:06}", microseconds / 1'000'000, microseconds % 1'000'000);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.back() == '.') text.pop_back();
  return text;
}

std::string exact_size(Size size) {
  if (size.unit == Size::Unit::share) return format_size(size);
  if (size.amount % kGiB == 0) return formatted("{}G", size.amount / kGiB);
  return size.amount % kMiB == 0 ? formatted("{}M", size.amount / kMiB) : formatted("{}B", size.amount);
}

}  // namespace

void put_in_order(std::vector<Job>& jobs) {
  if (jobs.empty()) return;
  if (!std::ranges::is_sorted(jobs, {}, &Job::arrival)) std::ranges::stable_sort(jobs, {}, &Job::arrival);
  const Duration first = jobs.front().arrival;
  for (Job& job : jobs) job.arrival -= first;
}

std::string describe(const Job& job) {
  return job.line != 0 ? formatted("line {}", job.line) : quote(job.name);
}

std::string to_csv(const std::vector<Job>& jobs) {
  const bool any_preemptible =
      std::ranges::any_of(jobs, [](const Job& job) { return job.terms.preemptible; });
  const bool any_load = std::ranges::any_of(jobs, [](const Job& job) { return job.load_percent() > 0; });
  std::string text =
      formatted("arrival,size,duration,gpus,time_limit,user,priority,exclusive,service,name{}{}\n",
                any_preemptible ? ",preemptible" : "", any_load ? ",load" : "");
  for (const Job& job : jobs) {
    const Terms& terms = job.terms;
    text += formatted("{},{},{},{},{},{},{},{},{},{}{}{}\n", exact_seconds(job.arrival),
                      exact_size(terms.size), exact_seconds(job.duration), job.gpus,
                      terms.time_limit == kForever ? "" : exact_seconds(terms.time_limit), terms.uid,
                      job.priority, terms.exclusive, terms.service, csv_cell(printable(job.name)),
                      any_preemptible ? formatted(",{}", terms.preemptible) : "",
                      any_load ? "," + csv_number(terms.pace.expected.load_percent) : "");
  }
  return text;
}

}  // namespace berth::replay
