#pragma once

#include <array>

namespace berth {

// The job store's formats. A script that has been released never changes: add another.
//
// A state is a JobState, a size is as stored_size() has it, and a submission goes by its first job. Only a
// job for Slurm has a slurm_order. SQLite uses a partial index only for a condition that is spelled like its
// own, so the views hold those conditions, and no query needs the number of a state.
constexpr std::array kJobMigrations{R"(
CREATE TABLE counter (next_job INTEGER NOT NULL);
  CREATE TABLE submissions (
    id INTEGER PRIMARY KEY, last_job INTEGER NOT NULL, token INTEGER NOT NULL UNIQUE, name BLOB NOT NULL,
    gpus INTEGER NOT NULL, ram INTEGER NOT NULL, packed BLOB NOT NULL, slurm_folder BLOB);
  CREATE INDEX slurm_submissions ON submissions (id) WHERE slurm_folder IS NOT NULL;
  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, submission INTEGER NOT NULL, array_index INTEGER, state INTEGER NOT NULL,
    shape INTEGER NOT NULL, priority INTEGER NOT NULL, size INTEGER NOT NULL, auto_size INTEGER NOT NULL,
    queued_ms INTEGER NOT NULL, ready_ms INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0, retries_used INTEGER NOT NULL DEFAULT 0,
    enlargements INTEGER NOT NULL DEFAULT 0, started_ms INTEGER, ended_ms INTEGER, exit_code INTEGER,
    granted INTEGER, peak INTEGER, devices BLOB, size_from BLOB, reason BLOB, detail BLOB, line BLOB,
    slurm_order INTEGER, slurm_round INTEGER, slurm_job BLOB);
  CREATE INDEX jobs_by_state ON jobs (state);
  CREATE INDEX lanes ON jobs (shape, priority, size) WHERE state = 0;
  CREATE INDEX unfinished_in_slurm ON jobs (id) WHERE slurm_order IS NOT NULL AND state < 4;
  CREATE TABLE dependencies (
    submission INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL, on_any_end INTEGER NOT NULL,
    pending INTEGER NOT NULL, cleaned_failure INTEGER NOT NULL);
  CREATE INDEX dependencies_of ON dependencies (submission);
  CREATE INDEX pending_dependencies ON dependencies (last) WHERE pending;
  CREATE TABLE attempts (
    job INTEGER PRIMARY KEY, boot BLOB NOT NULL, keeper_pid INTEGER NOT NULL, keeper_start INTEGER NOT NULL,
    token INTEGER NOT NULL, whole_device INTEGER NOT NULL, time_limit_ends_ns INTEGER NOT NULL,
    kill_grace_ns INTEGER NOT NULL, record_slot INTEGER NOT NULL, cancelled INTEGER NOT NULL);
  INSERT INTO counter VALUES (1);
  )",
                                    R"(
CREATE VIEW queued_jobs AS SELECT * FROM jobs INDEXED BY lanes WHERE state = 0;
CREATE VIEW unfinished_slurm_jobs AS
  SELECT * FROM jobs INDEXED BY unfinished_in_slurm WHERE slurm_order IS NOT NULL AND state < 4;

CREATE TABLE job_events (
  id INTEGER PRIMARY KEY, first_job INTEGER NOT NULL, last_job INTEGER NOT NULL, from_state INTEGER,
  to_state INTEGER NOT NULL, reason BLOB NOT NULL, at_ms INTEGER NOT NULL);
CREATE TABLE ended_attempts (
  job INTEGER NOT NULL, number INTEGER NOT NULL, state INTEGER NOT NULL, reason BLOB, detail BLOB,
  started_ms INTEGER, ended_ms INTEGER, exit_code INTEGER, granted INTEGER, peak INTEGER, devices BLOB,
  PRIMARY KEY (job, number)) WITHOUT ROWID;
INSERT INTO ended_attempts
  SELECT id, attempts, state, reason, detail, started_ms, ended_ms, exit_code, granted, peak, devices
  FROM jobs WHERE state >= 4 AND started_ms IS NOT NULL;

ALTER TABLE counter ADD latest_arrival_ms INTEGER NOT NULL DEFAULT 0;
ALTER TABLE counter ADD clock_boot BLOB;
ALTER TABLE counter ADD clock_zero_ns INTEGER;
UPDATE counter SET latest_arrival_ms = coalesce((SELECT max(queued_ms) FROM jobs), 0);
ALTER TABLE jobs ADD arrived_ms INTEGER;
ALTER TABLE jobs ADD peak_is_partial INTEGER;
ALTER TABLE jobs ADD reruns_at_same_size INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD preemptions INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD last_error BLOB;
ALTER TABLE jobs ADD script_changed INTEGER;
ALTER TABLE jobs ADD amendment INTEGER;
CREATE TABLE amendments (id INTEGER PRIMARY KEY, submission INTEGER NOT NULL, packed BLOB NOT NULL);
ALTER TABLE submissions ADD has_on_done INTEGER;
CREATE INDEX with_on_done ON submissions (last_job) WHERE has_on_done;
CREATE TABLE notices (id INTEGER PRIMARY KEY, packed BLOB NOT NULL);
ALTER TABLE attempts ADD output BLOB;
ALTER TABLE attempts ADD started_ns INTEGER NOT NULL DEFAULT 0;

-- `pending` was the same for all dependencies of a submission. Now each has its own.
UPDATE dependencies SET pending = 0 WHERE pending AND NOT EXISTS
  (SELECT 1 FROM jobs WHERE state IN (0, 1, 2, 3) AND id BETWEEN first AND last);
DROP INDEX pending_dependencies;
CREATE INDEX pending_on_one ON dependencies (last) WHERE pending AND first = last;
CREATE INDEX pending_on_many ON dependencies (last) WHERE pending AND first != last;
CREATE INDEX pending_of ON dependencies (submission) WHERE pending;
)",
                                    R"(
CREATE TABLE outputs (job INTEGER PRIMARY KEY, path BLOB NOT NULL, appends INTEGER NOT NULL);
CREATE INDEX outputs_by_path ON outputs (path, appends);
ALTER TABLE jobs ADD peak_ram INTEGER;
ALTER TABLE jobs ADD requeues INTEGER NOT NULL DEFAULT 0;
)",
                                    R"(
DROP TABLE job_events;
ALTER TABLE jobs RENAME granted TO bytes;
ALTER TABLE jobs RENAME peak TO peak_bytes;
ALTER TABLE jobs RENAME peak_ram TO peak_ram_bytes;
ALTER TABLE jobs RENAME requeues TO requeues_by_hand;
UPDATE jobs SET peak_is_partial = 0 WHERE peak_is_partial AND peak_bytes IS NULL;
ALTER TABLE ended_attempts RENAME granted TO bytes;
ALTER TABLE ended_attempts RENAME peak TO peak_bytes;
ALTER TABLE ended_attempts ADD peak_is_partial INTEGER;
ALTER TABLE ended_attempts ADD peak_ram_bytes INTEGER;
ALTER TABLE ended_attempts ADD last_error BLOB;
ALTER TABLE ended_attempts ADD script_changed INTEGER;
ALTER TABLE jobs ADD mean_cpus REAL;
ALTER TABLE jobs ADD mean_load_percent INTEGER;
ALTER TABLE ended_attempts ADD mean_cpus REAL;
ALTER TABLE ended_attempts ADD mean_load_percent INTEGER;
ALTER TABLE jobs ADD code BLOB;
ALTER TABLE ended_attempts ADD code BLOB;
CREATE INDEX ran_code ON jobs (submission, code) WHERE code > x'';
CREATE INDEX ran_again ON jobs (id) WHERE attempts > 1;
CREATE TABLE snapshots (
  folder BLOB NOT NULL, submission INTEGER NOT NULL, PRIMARY KEY (folder, submission)) WITHOUT ROWID;
CREATE TABLE pairs (
  job INTEGER NOT NULL, needed INTEGER NOT NULL, is_cleaned_failure INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY (job, needed)) WITHOUT ROWID;
CREATE INDEX pairs_by_needed ON pairs (needed);
)"};

}  // namespace berth
