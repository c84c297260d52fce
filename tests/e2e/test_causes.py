"""berth names the real cause of a job's end, and the size that would have done."""

import json
import sys

import pytest

from capped import python
from fake_driver import MIB
from harness import until
from submitted import Submitted, jobs, submit

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."


@pytest.fixture
def card(berth):
    return berth.with_gpus(24)


def ended(berth, *words):
    number = submit(berth, *words)
    waited = berth("wait", number)
    return jobs(berth, number)[0], waited


@pytest.mark.parametrize("lines, reason", [
    ([OUT_OF_MEMORY, "trying a smaller batch", "KeyError: 'lr'"], "exit"),
    (["KeyError: 'lr'", OUT_OF_MEMORY], "out_of_memory"),
    ([OUT_OF_MEMORY, "During handling of the above exception, another exception occurred:", "KeyError: 'lr'"],
     "out_of_memory"),
    (["[rank0]: " + OUT_OF_MEMORY, "[rank1]: RuntimeError: Connection closed by peer"], "out_of_memory"),
    ([OUT_OF_MEMORY, "subprocess.CalledProcessError: Command 'train' returned non-zero exit status 1."], "out_of_memory")])
def test_lack_of_memory_is_the_cause_only_if_it_is_the_last_thing_that_went_wrong(card, lines, reason):
    job, _ = ended(card, "--vram", "4G", "--", "sh", "-c", 'printf "%s\\n" "$@"; exit 1', "sh", *lines)
    assert job["reason"] == reason


@pytest.mark.parametrize("then", ["raise KeyError('lr')", "cu.allocate(GIB); sys.exit(1)"])
def test_a_refusal_that_was_handled_is_no_cause_and_no_reason_to_run_again(card, then):
    program = python(f"cu = Cuda(); assert not cu.allocate(30 * GIB); {then}")
    for size in ("4G", "auto"):
        job, _ = ended(card, "--vram", size, "--cap", "--", *program)
        assert (job["state"], job["reason"], job["attempts"]) == ("failed", "exit", 1)


def test_a_job_that_dies_of_its_cap_behind_a_pipe_shows_the_refusal(card):
    program = python("assert Cuda().allocate(8 * GIB)")
    job, waited = ended(card, "--vram", "4G", "--cap", "--", "bash", "-c", '"$@" | tee log', "bash", *program)
    assert (job["state"], job["reason"], waited.returncode) == ("succeeded", "refused", 0)
    assert "ask for --vram" in waited.stderr and "ask for --vram" in card.ok("jobs")


def test_the_advice_on_host_memory_goes_by_the_final_peak(card):
    job = Submitted(card, "--vram", "1G", "--ram", "20M").started()
    for mib in (40, 200):
        job.spawn(f"{sys.executable} -c 'import time; kept = bytes([1]) * ({mib} << 20); time.sleep(600)'")
        until(lambda mib=mib: (job.lease()["ram_peak_bytes"] or 0) > mib * MIB)
    until(lambda: job.lease()["ram_peak_bytes"] > 240 * MIB)
    card.ok("cancel", job.number)
    peak = job.ended()["peak_ram_bytes"]
    [advice] = [line for line in card.ok("logs", job.number).splitlines() if "ask for --ram" in line]
    assert 240 * MIB < peak <= int(advice.split("ask for --ram ")[1].split("M")[0]) * MIB
    assert until(lambda: json.loads(card.ok("history", "--json")))[0]["peak_ram_bytes"] == peak
    assert " RAM " in card.ok("jobs") and " RAM " in card.ok("history")
