"""What a release stored or printed still works. tests/release has the fixtures, and says how they were made."""

import shutil
import subprocess
from pathlib import Path

import pytest
from fake_driver import GIB
from harness import BUILD, kill_and_wait, stays, until
from outputs import print_everything
from stored import FIRST_RELEASE, LAST_RELEASE, LEARNING, RELEASES, recorded, restore_home
from submitted import jobs, states

ROOT = Path(__file__).parents[2]
# These differ from one run to the next, or are sentences for a person.
VARYING = {"detail"}


def differences(now, then, path=""):
    """Where `now` lacks or contradicts what was recorded. It may have more fields."""
    key = path.rpartition(".")[2]
    if key in VARYING or key.endswith(("_ms", "_ns")):
        return [] if then is None or type(now) is type(then) else [f"{path}: {now!r} is not like {then!r}"]
    if isinstance(then, dict) and isinstance(now, dict):
        return [difference for name, value in then.items()
                for difference in (differences(now[name], value, f"{path}.{name}") if name in now
                                   else [f"{path}.{name} is gone"])]
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return [difference for place, value in enumerate(then)
                for difference in differences(now[place], value, f"{path}[{place}]")]
    return [] if now == then else [f"{path}: {now!r} was {then!r}"]


def test_the_comparison_notices_a_lost_field_a_changed_value_and_a_changed_type():
    then = {"a": [{"b": 1}], "c": 2, "age_ms": 5}
    assert not differences({**then, "new": 0, "age_ms": 6}, then)
    assert len(differences({"a": [{"b": 2}], "age_ms": "5"}, then)) == 3


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def test_every_json_field_and_metric_is_still_there(berth):
    now = print_everything(berth)
    for release in RELEASES:
        assert {name: set(fields) - set(now[name]) for name, fields in recorded(release, "outputs.json").items()} == {
            name: set() for name in now}


def test_the_config_is_read(berth):
    berth.with_gpus(24).write_config((FIRST_RELEASE / "config.toml").read_bytes())
    status = berth.status()
    assert status["config_ok"] and status["pressure_warning"] == 0.7
    assert [device["capacity_bytes"] for device in status["devices"]] == [23 * GIB, GIB]
    berth.ok("run", "--require", "fast", "--vram", "1G", "--", "true")


def test_the_lease_store_and_the_history_open_whole(berth, release):
    restore_home(berth, release)
    status = berth.status()
    assert [(lease["name"], lease["bytes"], lease["job"]) for lease in status["leases"]] == [
        ("running", 20 * GIB, 5), ("reserved", 2 * GIB, None)]
    assert [device["state"] for device in status["devices"]] == ["open", "drained", "fenced"]
    assert "Xid 79" in status["devices"][2]["problem"] and not status["notices"]
    history = berth.connect().ask("history")["leases"]
    assert len(history) == 5 and differences(history, recorded(release, "history.json")) == []
    assert int(berth.ok("reserve", "--vram", "1G").strip()[1:]) > int(status["leases"][-1]["id"][1:])


def test_the_job_store_opens_with_jobs_in_every_state_and_its_queued_jobs_run(berth, release):
    restore_home(berth, release)
    then = recorded(release, "jobs.json")
    assert {job["state"] for job in then} == {"succeeded", "failed", "cancelled", "lost", "running", "queued", "held"}
    # The peak of the job that ran came from the driver, and not from the store.
    del then[4]["peak_bytes"]
    until(lambda: differences(jobs(berth), then) == [], "the jobs to be listed as they were")
    for now, finished in zip(jobs(berth), then[:4]):
        assert {**now, "earlier_attempts": []}.items() >= {**finished, "earlier_attempts": []}.items()
    assert berth.ok("logs", "2").count("failing") == 2

    berth.ok("device", "resume", "1")
    berth.ok("resume", "9")
    berth.ok("wait", "6-10")
    logs = [berth.ok("logs", str(number), text=False) for number in range(6, 11)]
    # A line is run by the shell that it was written for.
    assert logs == [b"3 caf\xe9 kept", b"5 caf\xe9 kept", b"/bin/sh\n" if release == FIRST_RELEASE else b"/bin/bash\n",
                    b"held\n", b"after\n"]
    assert berth.ok("submit", "--vram", "1G", "--", "true") == f"{len(then) + 1}\n"


def test_a_grid_that_was_changed_keeps_its_values_its_new_device_and_its_new_limit(berth):
    restore_home(berth, LAST_RELEASE)
    berth.ok("device", "resume", "1")
    berth.ok("wait", "11-12")
    assert [berth.ok("logs", number) for number in ("11", "12")] == ["0.1 1\n", "0.2 1\n"]
    ended = until(lambda: [row for row in berth.connect().ask("history")["leases"] if row["job"] == 11])
    assert ended[0]["time_limit_ms"] == 7_200_000


def test_a_job_that_ran_during_the_upgrade_keeps_its_lease_and_its_exit_status(berth, release):
    keeper = restore_home(berth, release)
    waiter = berth.job("--vram", "8G", "--device", "0").waiting()
    assert stays(lambda: states(berth, "5") == ["running"] and not waiter.has_started)
    shutil.copytree(release / "records-after-exit", berth.home / "queue/running", dirs_exist_ok=True)
    kill_and_wait(keeper)
    assert berth("wait", "5").returncode == 7
    waiter.started()


def test_after_a_reboot_the_stores_keep_the_queue_and_the_drain(berth, release):
    restore_home(berth, release, same_boot=False)
    until(lambda: states(berth, "1-10") == ["succeeded", "failed", "cancelled", "lost", "lost"]
          + ["queued"] * 3 + ["held", "queued"])
    status = berth.status()
    assert not status["leases"] and status["devices"][1]["state"] == "drained"


def test_a_learned_peak_is_used(berth, release):
    restore_home(berth, release, same_boot=False)
    assert 4 * GIB < int(berth.ok("run", "--vram", "auto", "--device", "0", "--", *LEARNING, cwd="/")) < 5 * GIB


@pytest.mark.parametrize(
    "compiler, source, arguments, output",
    [
        (["cc"], "client.c", ["8G", "2G"], "L1 holds 2048 MiB of GPU-"),
        (["c++", "-std=c++20", "-pthread"], "engine.cpp", [], "240 queries gave the right answer"),
        (["c++", "-std=c++20"], "leases.cpp", [], "L1 went from 8589934592 to 2147483648 bytes; the second was busy"),
    ],
    ids=["client.c", "engine.cpp", "leases.cpp"],
)
def test_a_program_that_was_written_against_it_builds_and_runs(berth, compiler, source, arguments, output):
    program = berth.with_gpus(24).folder / "program"
    subprocess.run([*compiler, FIRST_RELEASE / source, f"-I{ROOT}/include", f"-L{BUILD}/lib",
                    f"-Wl,-rpath,{BUILD}/lib", "-lberth", "-o", program], check=True)
    assert output in subprocess.check_output([program, *arguments], env=berth.env, text=True)
