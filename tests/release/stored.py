"""Puts what a release stored into a test's own folder."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from harness import stat_fields

FIRST_RELEASE, LAST_RELEASE = RELEASES = [Path(__file__).parent / commit for commit in ("be0c470", "da69bd8")]
# A Slurm submission names its own folder, so it has to be put back at the same path. Each cluster has its own /tmp.
SLURM_HOME = "/tmp/berth-release"
# Run from "/", this command has a learned peak of 4 GiB.
LEARNING = ["sh", "-c", 'echo "$$ 0 $((4 << 30)) C" >> "$FAKE_NVML_DIR/holders"; berth status > /dev/null; '
                        'echo "$BERTH_VRAM_BYTES"']


def recorded(release, name):
    return json.loads((release / name).read_text())


def restore_home(berth, release, same_boot=True):
    """Returns the pid of the process that stands in for the running job's keeper, unless the host has rebooted."""
    berth.with_gpus(24, 24, 24)
    keeper = berth.foreign(0, kinds="-").pid if same_boot else None
    shutil.copytree(release / "home", berth.home, dirs_exist_ok=True)
    for folder in berth.home.glob("queue/**/"):
        folder.chmod(0o700)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip() if keeper else "an earlier boot"
    process = {"pid": keeper, "start": int(stat_fields(keeper)[19])} if keeper else {"pid": 1, "start": 1}
    with closing(sqlite3.connect(berth.home / "leases.db")) as store, store:
        store.execute("UPDATE broker SET boot_id = ?", [boot])
        for number, text in store.execute("SELECT id, record FROM leases").fetchall():
            lease = {**json.loads(text), "started_ns": time.monotonic_ns(), "renewed_ns": time.monotonic_ns()}
            if lease["holder"] == "job":
                lease["keeper"] = process
            store.execute("UPDATE leases SET record = ? WHERE id = ?", [json.dumps(lease), number])
    with closing(sqlite3.connect(berth.home / "queue/jobs.db")) as store, store:
        store.execute("UPDATE attempts SET boot = ?, keeper_pid = ?, keeper_start = ?",
                      [boot.encode(), process["pid"], process["start"]])
    return keeper
