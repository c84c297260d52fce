"""Makes a release's fixtures with that release's programs. They are made once, and never changed afterwards.

    BERTH_BIN=PREFIX/bin BERTH_RELEASE=COMMIT python3 -m pytest tests/release/record.py

It needs root, for the Slurm cluster.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest
from harness import alive, kill_and_wait, running, until
from outputs import print_everything
from slurm_cluster import Cluster
from stored import LEARNING, SLURM_HOME
from submitted import Submitted, jobs, kill_runner, submit


@pytest.fixture
def fixtures():
    folder = Path(__file__).parent / os.environ["BERTH_RELEASE"]
    folder.mkdir(exist_ok=True)
    return folder


def save_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def save_state(home, target):
    shutil.copytree(home, target, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("*.sock", "*.lock", "*.toml", "broker.log", "runner.log", "job-*"))


def test_record_the_outputs(berth, fixtures):
    save_json(fixtures / "outputs.json", print_everything(berth))


def test_record_the_stores(berth, fixtures):
    berth.with_gpus(24, 24, 24)
    anywhere = {"cwd": "/"}
    submit(berth, "--vram", "auto", "--device", "0", "--name", "learns", "--", *LEARNING, **anywhere)
    submit(berth, "--vram", "1G", "--retries", "1", "--", "sh", "-c", "echo failing; exit 3", **anywhere)
    berth("wait", "1-2")
    cancelled = Submitted(berth, "--vram", "1G", name="cancelled").started()
    berth.ok("cancel", cancelled.number)
    lost = Submitted(berth, "--vram", "1G", name="lost").started()
    keeper = lost.keeper
    kill_runner()
    for pid in (keeper, lost.pid):
        kill_and_wait(pid)
    assert lost.ended()["state"] == "lost"
    long = Submitted(berth, "--vram", "20G", "--device", "0", name="running").started()
    berth.ok("reserve", "--vram", "2G", "--device", "0", "--ttl", "365d", "--name", "reserved")
    berth.ok("device", "drain", "1")
    berth.driver.raise_xid(2, 79)
    until(lambda: berth.device(2)["state"] == "fenced")

    on_drained = ["--vram", "1G", "--device", "1"]
    submit(berth, *on_drained, "--array", "3,5", "--priority", "4", "--ram", "100M", "--time-limit", "1h", "--",
           "sh", "-c", 'printf "%s %s %s" "$0" "$1" "$KEPT"', "{array_index}", b"caf\xe9", env={"KEPT": "kept"}, **anywhere)
    submit(berth, *on_drained, input="echo $0\n", **anywhere)
    held = submit(berth, *on_drained, "--", "echo", "held", **anywhere)
    berth.ok("hold", held)
    submit(berth, *on_drained, "--after", held, "--", "echo", "after", **anywhere)
    grid = submit(berth, "--vram", "1G", "--device", "2", "--param", "rate=0.1,0.2", "--on-done", "true", "--",
                  "sh", "-c", "echo {rate} $CUDA_VISIBLE_DEVICES", **anywhere)
    berth.ok("change", grid, "--device", "1", "--time-limit", "2h")
    save_json(fixtures / "jobs.json", jobs(berth))
    history = berth.connect().ask("history")["leases"]
    save_json(fixtures / "history.json", history)

    berth.ok("runner", "stop")
    until(lambda: not running("berth-runner"))
    broker = berth.broker_pid
    berth.ok("broker", "stop", "--force")
    until(lambda: not alive(broker))
    save_state(berth.home, fixtures / "home")
    keeper = long.keeper
    long.do("exit 7")
    until(lambda: not alive(keeper))
    save_state(berth.home / "queue/running", fixtures / "records-after-exit")


def test_record_a_slurm_submission(fixtures):
    with contextlib.closing(Cluster()) as cluster:
        cluster.boot()
        user = cluster.new_user()
        user.env["BERTH_HOME"] = SLURM_HOME
        user.ok("mkdir", "-m", "700", SLURM_HOME)
        wait = "until [ -e go ]; do sleep 0.1; done"
        user.submit("--vram", "4G", "--name", "stored", folder=SLURM_HOME,
                    input=f"{wait}; echo first\n{wait}; echo $0; [ -e mended ] || exit 3\n")
        for number in (1, 2):
            user.wait_for(number, "running")
        # With no runner, only the nodes' records say how the two ended.
        user.ok("berth", "runner", "stop")
        user.ok("touch", f"{SLURM_HOME}/go")
        until(lambda: sorted(user.squeue("state")) == [["COMPLETED"], ["FAILED"]])
        home = cluster.folder / SLURM_HOME.lstrip("/")
        (home / "go").unlink()
        save_state(home, fixtures / "slurm-home")
        (fixtures / "slurm-cluster.txt").write_text(f"{cluster.folder}\n")
