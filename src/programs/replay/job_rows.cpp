#include "programs/replay/job_rows.hpp"

#include <algorithm>
#include <limits>

#include "base/text.hpp"

namespace berth::replay {
namespace {

using namespace std::chrono_literals;

// Above the uids that systems hand out.
constexpr Uid kFirstNamedUser = 0xF000'0000;
constexpr std::string_view kWithoutGpu = "job(s) with no GPU";
constexpr std::string_view kNeverRan = "job(s) that never ran";

// Empty unless the task shared one GPU, and ran. Its thousandths of a GPU are taken as a share of memory.
std::optional<Job> read_alibaba_row(Row& row) {
  const std::int64_t gpus = row.whole_number(Field::num_gpu, 0, kMaxDevices);
  const auto thousandths = static_cast<Share>(row.whole_number(Field::gpu_milli, 0, 1000));
  if (gpus != 1 || thousandths == 0 || thousandths == 1000 || !row.has(Field::scheduled_time))
    return std::nullopt;
  const Duration started = row.moment(Field::scheduled_time);
  return Job{.arrival = row.moment(Field::creation_time),
             .duration = std::clamp<Duration>(row.moment(Field::deletion_time) - started, 1s, 24h),
             .terms = {.size = Size::of_share(thousandths * (kWholeShare / 1000)),
                       // Best effort.
                       .preemptible = row.text(Field::qos) == "BE"},
             .name = std::string(row.text(Field::name))};
}

// AllocTRES reads like `cpu=4,gres/gpu=2,gres/gpu:a100=2`. The entry with no type is the sum of the others,
// but a site may record only those.
std::uint64_t count_in_tres(std::string_view list, std::string_view resource) {
  std::uint64_t of_types = 0;
  for (const std::string_view entry : split(list, ',')) {
    const std::string_view name = entry.substr(0, entry.find('='));
    if (name.substr(0, name.find(':')) != resource) continue;
    const auto count = to_integer<std::uint32_t>(entry.substr(entry.find('=') + 1)).value_or(0);
    if (name == resource) return count;
    of_types += count;
  }
  return of_types;
}

// sacct writes words such as Unknown, None and UNLIMITED where it has no time.
bool has_slurm_time(const Row& row, Field field) {
  return row.has(field) && row.text(field)[0] >= '0' && row.text(field)[0] <= '9';
}

// Here, unlike on a command line, 05:30 is sure to be minutes and seconds.
Duration slurm_duration(Row& row, Field field) {
  const std::string_view text = row.text(field);
  if (std::ranges::count(text, ':') != 1 || text.find('-') != std::string_view::npos)
    return row.duration(field);
  const auto duration = parse_duration(formatted("0:{}", text));
  if (!duration) row.refuse(field, formatted("{} is not a time; write it like 1-02:00:00", quote(text)));
  return duration.value_or(0s);
}

}  // namespace

std::optional<Job> JobRows::read(Row& row) {
  switch (format_) {
    case Format::alibaba: return read_alibaba_row(row);
    case Format::gpu_counts: return read_gpu_count(row);
    case Format::sacct: return read_sacct(row);
    case Format::own: break;
  }
  return read_own(row);
}

Job JobRows::read_own(Row& row) {
  Job job{.arrival = read_arrival(row, Field::arrival)};
  Terms& terms = job.terms;
  terms.size = row.size(Field::size);
  job.duration = row.duration(Field::duration);
  terms.exclusive = row.flag(Field::exclusive) || terms.size == Size();
  terms.service = row.flag(Field::service);
  terms.preemptible = row.flag(Field::preemptible);
  terms.uid = uid_of(row.text(Field::user));
  if (row.has(Field::time_limit) && lowercase(row.text(Field::time_limit)) != "none") {
    terms.time_limit = row.duration(Field::time_limit);
    if (terms.time_limit == 0s) row.refuse(Field::time_limit, "it is zero; for no limit, leave it empty");
  }
  if (row.has(Field::gpus))
    job.gpus = static_cast<std::uint32_t>(row.whole_number(Field::gpus, 1, kMaxDevices));
  if (row.has(Field::priority)) {
    constexpr int kMost = std::numeric_limits<int>::max();
    job.priority = static_cast<int>(row.whole_number(Field::priority, -kMost, kMost));
  }
  if (row.has(Field::load)) terms.pace.expected.load_percent = row.percentage(Field::load);
  job.name = row.text(Field::name);
  return job;
}

std::optional<Job> JobRows::read_gpu_count(Row& row) {
  const auto gpus = static_cast<std::uint32_t>(row.whole_number(Field::num_gpu, 0, kMaxDevices));
  if (gpus == 0) return leave_out(kWithoutGpu);
  Job job{read_arrival(row, Field::submit), row.duration(Field::duration), {}, gpus};
  job.terms.size = row.has(Field::size) ? row.size(Field::size) : Size();
  job.terms.exclusive = job.terms.size == Size();
  job.terms.uid = uid_of(row.text(Field::user));
  job.name = row.text(Field::job_id);
  return job;
}

std::optional<Job> JobRows::read_sacct(Row& row) {
  if (row.text(Field::jobid).find('.') != std::string_view::npos) return leave_out("step(s) of jobs");
  if (!row.has(Field::alloctres) || (row.has(Field::start) && !has_slurm_time(row, Field::start)))
    return leave_out(kNeverRan);
  const std::uint64_t gpus = count_in_tres(row.text(Field::alloctres), "gres/gpu");
  const std::uint64_t shards = count_in_tres(row.text(Field::alloctres), "gres/shard");
  if (gpus == 0 && shards == 0) return leave_out(kWithoutGpu);
  if (gpus > kMaxDevices) return leave_out("job(s) with more GPUs than one host can have");
  if (row.has(Field::end) && !has_slurm_time(row, Field::end)) return leave_out("job(s) that had not ended");

  Job job{.arrival = read_arrival(row, Field::submit),
          .gpus = static_cast<std::uint32_t>(std::max<std::uint64_t>(gpus, 1))};
  if (row.has(Field::end)) {
    job.duration = std::max<Duration>(row.moment(Field::end) - row.moment(Field::start), 0s);
  } else {
    job.duration = slurm_duration(row, row.has(Field::elapsedraw) ? Field::elapsedraw : Field::elapsed);
  }
  has_shards_ = has_shards_ || gpus == 0;
  job.terms.size = gpus == 0 ? Size::of_bytes(std::min(shards * kGiB, kMaxBytes)) : Size();
  job.terms.exclusive = gpus > 0;
  job.terms.uid = uid_of(row.text(Field::user));
  if (const Duration limit =
          has_slurm_time(row, Field::timelimit) ? slurm_duration(row, Field::timelimit) : 0s;
      limit > 0s)
    job.terms.time_limit = limit;
  job.name = row.text(row.has(Field::jobname) ? Field::jobname : Field::jobid);
  return job;
}

std::nullopt_t JobRows::leave_out(std::string_view what) {
  ++left_out_[what];
  return std::nullopt;
}

Duration JobRows::read_arrival(Row& row, Field field) {
  const Duration arrival = row.moment(field);
  // A bare number among dates would arrive in 1970.
  const bool is_date = looks_like_date(row.text(field));
  if (has_dates_.value_or(is_date) != is_date)
    row.refuse(field, "dates and numbers are mixed; write every arrival the same way");
  has_dates_ = is_date;
  return arrival;
}

Uid JobRows::uid_of(std::string_view user) {
  if (user.empty()) return 0;
  if (const auto uid = to_integer<Uid>(user)) return *uid;
  return named_.try_emplace(std::string(user), kFirstNamedUser + static_cast<Uid>(named_.size()))
      .first->second;
}

std::vector<std::string> JobRows::notes() const {
  std::vector<std::string> notes;
  notes.reserve(left_out_.size() + 1);
  for (const auto& [what, count] : left_out_) notes.push_back(formatted("left out {} {}", count, what));
  if (has_shards_) notes.emplace_back("taking each shard as 1G");
  return notes;
}

}  // namespace berth::replay
