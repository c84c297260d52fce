"""Submitted jobs start only while the card's time, the cores and the host's memory have room."""

import json
import os
import sys

import pytest
from fake_driver import MIB
from harness import GIB, refusal, until
from submitted import Submitted, jobs, lines_of, submit
from test_board import elsewhere, with_another_broker

QUICK = 'settle_time = "200ms"\nsample_interval = "50ms"\n'
THREADS = 'echo "$BERTH_CPUS $OMP_NUM_THREADS $MKL_NUM_THREADS $OPENBLAS_NUM_THREADS" >> threads'
# It takes its memory at once, and says when it has it and when it has done. berth only samples a job's memory, so the job
# keeps it until the test has seen it measured.
HOG = """
import os, sys, time
memory = bytes([1]) * (int(sys.argv[1]) << 20)
print("+", file=open("hogs", "a"))
time.sleep(0.7)
while not os.path.exists("measured-" + os.environ["BERTH_JOB"]):
    time.sleep(0.02)
print("-", file=open("hogs", "a"))
"""


def working(berth, percent, job):
    berth.driver.load(job.allocate(GIB).pid, job.gpus[0], percent)
    until(lambda: job.lease()["load_percent"] == percent)
    return job


def measured(berth, percent, *options):
    """A submitted job, once berth has learned its load."""
    job = working(berth, percent, Submitted(berth, "--vram", "1G", *options))
    until(lambda: job.lease()["mean_cpus"] is not None)
    return job


def on_one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def test_a_heavy_job_keeps_the_next_waiting_but_not_a_run_or_a_packed_job(berth):
    first = measured(berth.with_gpus(24).configure(QUICK), 100)
    second = Submitted(berth, "--vram", "1G")
    until(lambda: second.row["reason"] == "load")
    assert "over max_load, 150%" in second.row["detail"]
    berth.ok("run", "--no-wait", "--vram", "1G", "--", "true")
    packed = Submitted(berth, "--vram", "1G", "--pack").started()
    refusal(berth("run", "--paced", "--no-wait", "--vram", "1G", "--", "true"), 75, "busy")
    packed.finish()
    assert not second.has_started
    first.finish()
    second.finish()
    for row in (first.row, json.loads(berth.ok("history", "--json"))[-2]):
        assert row["mean_load_percent"] > 20 and row["mean_cpus"] < 0.5 and row["peak_ram_bytes"] > 0
    assert "LOAD" in berth.ok("jobs") and "CPUS" in berth.ok("history")


def test_change_can_add_pack(berth):
    measured(berth.with_gpus(24).configure(QUICK), 100)
    second = Submitted(berth, "--vram", "1G")
    until(lambda: second.row["reason"] == "load")
    berth.ok("change", second.number, "--pack")
    second.started()


def test_max_load_says_how_far_a_card_is_packed(berth):
    measured(berth.with_gpus(24).configure(QUICK), 100)
    second = Submitted(berth, "--vram", "1G").waiting()
    berth.configure(QUICK + "max_load = 200\n")
    second.started()


def test_only_the_last_light_job_of_a_sweep_joins_a_full_card(berth):
    berth.with_gpus(24).configure('settle_time = "1s"\nsample_interval = "50ms"\nmax_load = 50\n')
    works = f'cd {berth.driver.folder}; echo "$$ 0 {GIB // 2} C" >> holders; echo "$$ 0 15" >> loads; exec sleep 600'
    submit(berth, "--vram", "1G", "--array", "1-5", "--", "sh", "-c", works)
    until(lambda: [job["reason"] for job in jobs(berth)] == [None, None, None, "load", "load"])
    berth.ok("cancel", "4")
    until(lambda: jobs(berth, "5")[0]["state"] == "running")


def test_another_brokers_load_slows_a_queue_and_does_not_stop_it(berth):
    other = with_another_broker(berth.with_gpus(24).configure(QUICK)).configure(QUICK)
    neighbour = other.job("--vram", "1G").started()
    working(other, 80, neighbour)
    until(lambda: elsewhere(berth) and neighbour.lease()["mean_cpus"] is not None)
    measured(berth, 20)
    second = Submitted(berth, "--vram", "1G")
    until(lambda: second.waiter().get("reason") == "load")
    neighbour.finish()
    second.started()


def test_run_goes_to_the_least_busy_card(berth):
    berth.with_gpus(24, 24).configure(QUICK)
    started = [working(berth, percent, berth.job("--vram", "1G", "--device", card).started())
               for card, percent in (("0", 80), ("1", 5), ("1", 5))]
    until(lambda: all(job.lease()["mean_cpus"] is not None for job in started))
    assert berth.job("--vram", "1G").gpus == [1]


def test_reserved_cores_are_waited_for(berth):
    first = Submitted(berth.with_pools(a="4G"), "--vram", "1G", "--cpus", "1", preexec_fn=on_one_core).started()
    second = Submitted(berth, "--vram", "1G", "--cpus", "1", preexec_fn=on_one_core)
    until(lambda: second.row["reason"] == "cpus")
    first.finish()
    assert second.started().env["BERTH_CPUS"] == second.env["OMP_NUM_THREADS"] == "1"
    assert "--cpus 2 is more than the 1" in berth("submit", "--cpus", "2", "--", "true", preexec_fn=on_one_core).stderr


def test_jobs_that_keep_a_core_busy_take_turns_on_it(berth):
    berth.with_pools(a="8G").configure(QUICK)
    submit(berth, "--vram", "1G", "--array", "1-6", "--", "sh", "-c", "while :; do :; done", preexec_fn=on_one_core)
    until(lambda: jobs(berth, "6")[0]["reason"] == "cpus")
    assert len(berth.status()["leases"]) <= 3


@pytest.mark.parametrize("options, environment, expected", [
    (["--vram", "1G"], {}, "1 1 1 1"),
    (["--vram", "1G"], {"MKL_NUM_THREADS": "7"}, "7"),
    (["--vram", "1G", "--at-once", "1"], {}, ""),
    (["--vram", "3G"], {}, ""),
])
def test_the_jobs_of_a_sweep_get_equal_threads_only_if_several_run_at_once(berth, options, environment, expected):
    submitted = berth.with_pools(a="4G")("submit", *options, "--array", "1-3", "--", "sh", "-c", THREADS, env=environment,
                                         preexec_fn=on_one_core)
    berth.ok("wait", "--all")
    assert [line.strip() for line in lines_of(berth.folder / "threads")] == [expected] * 3
    assert ("OMP_NUM_THREADS=1" in submitted.stderr) == (expected == "1 1 1 1")


def test_cpus_gives_a_run_its_threads_also_inside_another_job(berth):
    berth.with_pools(a="4G").ok("run", "--cpus", "3", "--", "berth", "run", "--cpus", "2", "--", "sh", "-c", THREADS)
    assert lines_of(berth.folder / "threads") == ["2 2 2 2"]


def test_a_sweep_that_wants_three_times_the_hosts_memory_takes_turns_and_is_remembered(berth):
    berth.with_pools(a="24G").configure(QUICK + 'ram_capacity = "150M"\n')
    (berth.folder / "hog.py").write_text(HOG)

    def lets_all_end_once_measured(mib):
        for lease in berth.status()["leases"]:
            if (lease["ram_peak_bytes"] or 0) > mib * MIB:
                (berth.folder / f"measured-{lease['job']}").touch()
        return all(job["state"] in ("succeeded", "failed") for job in jobs(berth))

    for count, mib, most in ((8, 55, 2), (2, 90, 2), (2, 90, 1)):
        submit(berth, "--vram", "1G", "--array", f"1-{count}", "--", sys.executable, "-S", "hog.py", str(mib))
        until(lambda mib=mib: lets_all_end_once_measured(mib))
        berth.ok("wait", "--all")
        marks = "".join(lines_of(berth.folder / "hogs"))
        assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks))) <= most
        (berth.folder / "hogs").unlink()
        # A new broker knows only what was stored.
        berth.ok("broker", "stop")
    assert all(job["state"] == "succeeded" and job["peak_ram_bytes"] > 55 * MIB for job in jobs(berth))


def test_change_and_retry_take_ram(berth):
    number = submit(berth.with_pools(a="4G"), "--vram", "1G", "--ram", "100M", "--", "sh", "-c",
                    "berth status --json > status; false")
    berth("wait", number)
    berth.ok("retry", number, "--ram", "200M")
    berth("wait", number)
    assert json.loads((berth.folder / "status").read_text())["leases"][0]["ram_bytes"] == 200 * MIB
    assert jobs(berth, number)[0]["ram_bytes"] == 200 * MIB
