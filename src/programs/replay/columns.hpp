#pragma once

#include <array>
#include <optional>

#include "base/csv.hpp"
#include "base/names.hpp"

namespace berth::replay {

enum class Field : std::uint8_t {
  arrival,
  size,
  duration,
  gpus,
  time_limit,
  user,
  priority,
  exclusive,
  service,
  name,
  preemptible,
  load,
  // Alibaba's.
  num_gpu,
  gpu_milli,
  creation_time,
  deletion_time,
  scheduled_time,
  qos,
  // Those of traces that count GPUs, and of Slurm's sacct.
  job_id,
  submit,
  jobid,
  jobname,
  start,
  end,
  elapsed,
  elapsedraw,
  timelimit,
  alloctres,
};
constexpr auto names_of(Field /*field*/) {
  return names("arrival", "size", "duration", "gpus", "time_limit", "user", "priority", "exclusive",
               "service", "name", "preemptible", "load", "num_gpu", "gpu_milli", "creation_time",
               "deletion_time", "scheduled_time", "qos", "job_id", "submit", "jobid", "jobname", "start",
               "end", "elapsed", "elapsedraw", "timelimit", "alloctres");
}
constexpr size_t kFieldCount = kNames<Field>.size();

enum class Format : std::uint8_t {
  own,
  alibaba,
  /// `job_id,num_gpu,submit_time,duration`, as research on cluster schedulers publishes them.
  gpu_counts,
  /// What `sacct -P` prints.
  sacct,
};

/// What a trace's header says.
struct Columns {
  struct Column {
    size_t index = 0;
    /// Of its bare numbers, from a heading such as `size (MiB)` or `duration_min`.
    std::string unit;
  };

  /// Only the fields that its format reads.
  std::array<std::optional<Column>, kFieldCount> by_field;
  std::vector<std::string> headings;
  Format format = Format::own;

  [[nodiscard]] const std::optional<Column>& operator[](Field field) const {
    return by_field[static_cast<size_t>(field)];
  }
};

struct Header {
  Columns columns;
  /// Its next row is the first below the header.
  CsvReader rows;
};

/// Finds the header, below any title, and with it the delimiter.
[[nodiscard]] Result<Header> find_header(std::string_view text);

}  // namespace berth::replay
