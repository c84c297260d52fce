"""Arrays, command files, dependencies, retries and `--vram auto`."""

import json
import os

import pytest
from fake_driver import GIB, MIB
from harness import refusal, stays, until
from submitted import Submitted, jobs, lines_of, states, submit

# Each member reports its pid, and ends as the test says in a file of its own.
MEMBER = 'echo $$ > pid$0.tmp; mv pid$0.tmp pid$0; until [ -e end$0 ]; do sleep 0.02; done; . ./end$0'


@pytest.fixture
def queue(berth):
    return berth.with_gpus(24)


def members(queue, *options):
    return submit(queue, *options, "--", "sh", "-c", MEMBER, "{array_index}")


def pid_of(queue, index):
    return int(until(lambda: lines_of(queue.folder / f"pid{index}"), f"member {index} to start")[0])


def end(queue, index):
    (queue.folder / f"end{index}").touch()


def test_an_array_has_a_job_for_each_index(queue):
    assert submit(queue, "--array", "0-20:10,7", "--", "sh", "-c", "echo $BERTH_ARRAY_INDEX $0", "s{array_index}") == "1-4"
    queue.ok("wait", "1-4")
    assert [queue.ok("logs", str(job)) for job in (1, 2, 3, 4)] == ["0 s0\n", "10 s10\n", "20 s20\n", "7 s7\n"]


def test_a_limit_holds_back_only_its_own_array(queue):
    members(queue, "--array", "1-5%2", "--vram", "1G")
    pid_of(queue, 1), pid_of(queue, 2)
    queue.ok("wait", submit(queue, "--vram", "1G", "--", "true"))
    assert stays(lambda: states(queue, "1-5") == ["running"] * 2 + ["queued"] * 3, 0.3)
    assert jobs(queue, "3")[0]["reason"] == "at_once"
    queue.ok("change", "5", "--priority", "1")
    end(queue, 1)
    pid_of(queue, 5)
    assert states(queue, "1-5") == ["succeeded", "running", "queued", "queued", "running"]


COMMANDS = "echo 'one  # é'\necho two \\\n  and a half\necho three # a remark\n"
SAVED_AS = {
    "clean": COMMANDS.encode(),
    "crlf": COMMANDS.replace("\n", "\r\n").encode(),
    "bom": COMMANDS.encode("utf-8-sig"),
    "utf-16": COMMANDS.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": COMMANDS.encode("utf-16-be"),
    "no last newline": COMMANDS.rstrip().encode(),
    "remarks": ("#!/bin/sh\n\n  # a note \\\n" + COMMANDS.replace("\necho", " \n\t\n#\n  echo") + "\n\x1a").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_command_file_gives_the_same_jobs_however_it_was_saved(queue, form):
    (queue.folder / "sweep.txt").write_bytes(SAVED_AS[form])
    assert submit(queue, "--file", "sweep.txt") == "1-3"
    queue.ok("wait", "--all")
    assert [queue.ok("logs", job) for job in "123"] == ["one  # é\n", "two and a half\n", "three\n"]
    assert [(job["name"], job["index"]) for job in jobs(queue)] == [("sweep.txt", index) for index in (1, 2, 3)]


def test_commands_can_come_from_a_pipe(queue):
    result = queue.shell("seq 3 | sed 's/.*/exit &\\&/' | berth submit; berth submit --file <(echo true); berth wait --all")
    assert result.stdout == "1-3\n4\n" and [job["exit_code"] for job in jobs(queue)] == [1, 2, 3, 0]
    assert "/bin/bash --norc -c 'exit 2'" in queue.ok("jobs", "2")


@pytest.mark.parametrize("text, said", [("true\ntr\0ue\n", "line 2"), ("true \\", "backslash"), ("# none\n", "no command"),
                                        ("true\n" + "x" * 200_000, "line 2"), ("true\n" * 1_000_001, "1,000,000")],
                         ids=["nul", "unfinished", "empty", "long", "many"])
def test_a_bad_command_file_queues_nothing(queue, text, said):
    assert said in refusal(queue("submit", input=text), 125, "invalid")
    assert jobs(queue) == []


def test_a_job_waits_for_all_that_it_depends_on(queue):
    sweep = members(queue, "--array", "1-2", "--vram", "1G")
    last = submit(queue, "--after", sweep, "--vram", "1G", "--", "./built-meanwhile")
    end(queue, 1)
    queue.ok("wait", "1")
    assert [jobs(queue, last)[0][field] for field in ("state", "reason", "detail")] == ["queued", "dependency", "after 1-2"]
    os.symlink("/bin/true", queue.folder / "built-meanwhile")
    end(queue, 2)
    queue.ok("wait", last)


def test_a_failed_dependency_ends_its_dependants_and_theirs(queue):
    first = Submitted(queue)
    submit(queue, "--after", "1", "--array", "1-2", "--", "true")
    submit(queue, "--after", "3", "--", "true")
    submit(queue, "--after-any", "4", "--", "true")
    queue.ok("hold", "4")
    first.leave("exit 1")
    queue.ok("wait", "5")
    assert [(job["state"], job["reason"]) for job in jobs(queue, "2-4")] == [("failed", "dependency")] * 3
    assert "its dependency, job 3, failed" in queue("wait", "4").stderr
    assert "will not run" in queue("submit", "--after", "1", "--", "true").stderr

    queue.ok("retry", "--all")
    first.started()
    assert states(queue) == ["running", "queued", "queued", "queued", "succeeded", "queued"]
    first.finish()
    queue.ok("wait", "--all")


def test_the_history_has_a_job_arrive_when_only_memory_holds_it_back(queue):
    submit(queue, "--vram", "1G", "--array", "1-2%1", "--", "sleep", "0.1")
    queue.ok("wait", submit(queue, "--vram", "1G", "--after", "2", "--", "true"))
    first, second, third = queue.connect().ask("history")["leases"]
    assert second["arrived_ms"] >= first["started_ms"] + 90 and third["arrived_ms"] >= second["started_ms"] + 90


def test_a_dependency_that_failed_stays_unmet_when_it_is_cleaned(queue):
    submit(queue, "--", "false")
    queue("wait", submit(queue, "--after", "1", "--", "true"))
    queue.ok("clean", "1")
    assert "job 1, did not succeed and has been cleaned" in queue("retry", "2").stderr
    assert states(queue) == ["failed"]


def test_cancelling_a_queued_job_ends_its_dependants(queue):
    queue.job().started()
    submit(queue, "--", "true")
    submit(queue, "--after", "1", "--", "true")
    queue.ok("cancel", "1")
    assert jobs(queue, "2")[0]["detail"] == "its dependency, job 1, was cancelled"


def test_retries_are_bounded_and_dependants_wait_for_the_last(queue):
    submit(queue, "--retries", "5", "--", "sh", "-c", "test $BERTH_ATTEMPT = 3")
    submit(queue, "--after", "1", "--retries", "2", "--", "false")
    queue("wait", "--all")
    assert [(job["state"], job["attempts"]) for job in jobs(queue)] == [("succeeded", 3), ("failed", 3)]


def test_auto_measures_the_first_member_alone_and_sizes_the_rest_by_the_highest_peak(queue):
    members(queue, "--array", "1-7", "--vram", "auto")
    queue.driver.hold(pid_of(queue, 1), 0, 4 * GIB)
    until(lambda: jobs(queue, "1")[0]["peak_bytes"] == 4 * GIB)
    assert states(queue) == ["running"] + ["queued"] * 6
    end(queue, 1)
    pid_of(queue, 6)
    queue.driver.hold(pid_of(queue, 2), 0, 6 * GIB)
    until(lambda: jobs(queue, "2")[0]["peak_bytes"] == 6 * GIB)
    for index in (2, 3, 4):
        end(queue, index)
        queue.ok("wait", str(index))
    pid_of(queue, 7)
    sizes = [(job["bytes"] // MIB, job["size_from"]) for job in jobs(queue)]
    assert sizes == [(24576, "measuring")] + [(4720, "learned")] * 5 + [(7072, "learned")]
    assert "measuring" in queue.ok("jobs") and "learned: a peak of 6G, and a margin" in queue.ok("jobs", "7")


def run_using(queue, size, *arguments, status=0, **run):
    """Returns what a `run --vram auto` was granted."""
    script = f'echo $$ 0 $SIZE C >> {queue.driver.folder}/holders; ' \
             'until berth status --json | grep -q "\\"peak_bytes\\":$SIZE"; do sleep 0.02; done; exit $STATUS'
    result = queue("run", "--vram", "auto", "--report", queue.folder / "report", "--", "sh", "-c", script, *arguments,
                   env={"SIZE": str(size), "STATUS": str(status)}, **run)
    assert result.returncode == status, result.stderr
    report = json.loads((queue.folder / "report").read_text())
    assert (report["peak_bytes"], report["exit_code"]) == (size, status)
    return report["bytes"] // MIB


def test_run_learns_a_peak_for_each_folder_and_arguments(queue):
    assert run_using(queue, GIB, status=1) == 24576
    assert run_using(queue, 4 * GIB) == 24576, "a run that failed early teaches nothing"
    assert run_using(queue, GIB) == 4720
    assert run_using(queue, GIB, "other") == 24576
    assert run_using(queue, GIB, cwd=queue.home) == 24576
    assert run_using(queue, 23 * GIB) == 4720
    assert run_using(queue, GIB) == 24576, "that and a margin would never fit"
    queue.ok("clean", "--peaks")
    assert run_using(queue, GIB, "other") == 24576


def measured(queue, size):
    """A job whose command is known to need that much."""
    job = Submitted(queue, "--vram", "auto", name="model").started().use(size)
    job.leave("exit 0")
    job.ended()
    job.close()
    job.path.unlink()
    return Submitted(queue, "--vram", "auto", name="model")


def test_auto_runs_a_job_again_larger_when_it_dies_of_out_of_memory_but_not_for_ever(queue):
    job = measured(queue, 2 * GIB)
    granted = []
    for _ in range(4):
        granted.append(int(job.env["BERTH_VRAM_BYTES"]) // MIB)
        job.leave("echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB' >&2; exit 1")
    assert granted == [2368, 4736, 9472, 24576]
    assert [job.ended()[field] for field in ("state", "reason", "size_from")] == ["failed", "out_of_memory", "enlarged"]
    queue.ok("retry", job.number)
    assert int(job.env["BERTH_VRAM_BYTES"]) == 2368 * MIB, "what it was granted is no peak"


def test_auto_runs_a_job_again_larger_when_it_is_ended_for_an_overrun(queue):
    job = measured(queue.configure('on_overrun = "kill"\n'), GIB)
    pid = job.pid
    os.unlink(f"{job.path}.pid")
    queue.driver.hold(pid, 0, 10 * GIB)
    assert int(job.env["BERTH_VRAM_BYTES"]) == 11776 * MIB
    job.finish()


def test_auto_does_not_retry_other_failures_nor_blame_an_earlier_attempts_output(queue):
    job = measured(queue, GIB)
    job.leave("echo CUDA out of memory; exit 1")
    job.leave("echo KeyError; exit 1")
    assert (job.ended()["reason"], job.row["attempts"]) == ("exit", 2)


def test_a_learned_size_that_no_device_holds_becomes_a_whole_one(queue):
    job = measured(queue, 23 * GIB)
    assert int(job.env["BERTH_VRAM_BYTES"]) == 24 * GIB and job.row["size_from"] == "whole"


def test_auto_measures_within_a_quota(queue):
    queue.configure('[quota]\nvram = "12G"')
    assert run_using(queue, 11 * GIB) == 12288
    assert run_using(queue, GIB) == 12288
    queue("wait", submit(queue, "--vram", "1G", "--", "sh", "-c", "test $BERTH_ATTEMPT = 2"))
    queue.ok("retry", "1", "--vram", "auto")
    queue.ok("wait", submit(queue, "--vram", "auto", "--after", "1", "--", "true"))
    assert [(job["bytes"], job["size_from"]) for job in jobs(queue)] == [(12 * GIB, "measuring")] * 2


def test_an_overrun_of_ram_is_a_failure_that_more_vram_would_not_mend(queue):
    queue.configure('on_overrun = "kill"')
    queue("wait", submit(queue, "--vram", "auto", "--ram", "20M", "--", "/usr/bin/python3", "-c",
                         "import time; held = b'x' * (100 << 20); time.sleep(600)"))
    assert [jobs(queue)[0][field] for field in ("state", "reason", "attempts")] == ["failed", "out_of_ram", 1]
