"""Four real users race for the same cards, with no set-up, under the faults of test_chaos.py.

As there, a kernel lock is the judge. BERTH_BOARD_JOBS sets how many jobs they run.
"""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from harness import PATIENCE, running, until
from neighbours import needs_root, users_of
from submitted import jobs, lines_of
from test_chaos import JOB, SEED
from test_host_faults import set_soft_limit

JOBS = int(os.environ.get("BERTH_BOARD_JOBS", "200"))


class Storm:
    def __init__(self, users):
        self.users = users
        self.chance = random.Random(SEED)
        self.counts = Counter()
        self.repairs = []

    def part(self, *names):
        return self.chance.choice(running(self.chance.choice(names)) or [None])

    def kill(self):
        # Keepers are left alone, so that no job may be lost. test_chaos.py kills those.
        if pid := self.part("berthd", "berthd", "berth-runner"):
            os.kill(pid, signal.SIGKILL)

    def stop(self):
        if pid := self.part("berthd", "berthd", "berth-runner", "berth-keeper"):
            os.kill(pid, signal.SIGSTOP)
            self.repairs.append(lambda: os.kill(pid, signal.SIGCONT))

    def remove_entries(self):
        for path in self.chance.choice(self.users).entries():
            path.unlink()

    def remove_socket(self):
        Path(f"/tmp/berth-{self.chance.choice(self.users).uid}", self.chance.choice(["broker.sock", "broker.lock"])).unlink()

    def lower_limit(self):
        if pid := self.part("berthd"):
            who = next(user.who for user in self.users if user.uid == os.stat(f"/proc/{pid}").st_uid)
            self.repairs.append(lambda: set_soft_limit(pid, "nofile", None, who))
            set_soft_limit(pid, "nofile", self.chance.randint(12, 40), who)

    def upset_driver(self):
        driver, gpu = self.users[0].driver, self.chance.randrange(2)
        driver.set_gpu(gpu, memory_error=999)
        self.repairs.append(lambda: driver.set_gpu(gpu, memory_error=0))

    def blow(self):
        for _ in range(self.chance.randint(1, 4)):
            fault = self.chance.choice([self.kill, self.stop, self.stop, self.remove_entries, self.remove_entries,
                                        self.remove_socket, self.lower_limit, self.upset_driver])
            with suppress(ProcessLookupError, FileNotFoundError, StopIteration):
                fault()
                self.counts[fault.__name__] += 1
            time.sleep(0.1 * self.chance.random())
        while self.repairs:
            with suppress(ProcessLookupError, FileNotFoundError):
                self.repairs.pop()()
        # Someone looks at the queue, which starts a runner if the last was killed with no job under it.
        self.chance.choice(self.users)("runner", "start")
        time.sleep(0.3 * self.chance.random())


@needs_root
@pytest.mark.timeout(100 + JOBS)
@pytest.mark.parametrize("hidepid, umask", [(False, 0o022), (True, 0o077)])
def test_four_users_never_overlap_and_lose_no_job(berth, monkeypatch, hidepid, umask):
    with users_of(berth.with_gpus(24, 24), monkeypatch, 4, hidepid, umask) as users:
        for name in ("ran", "overlaps", *(gpu["uuid"] for gpu in berth.driver.gpus)):
            (berth.folder / name).touch()
            (berth.folder / name).chmod(0o666)
        for user in users:
            user.ok("submit", "--array", f"1-{JOBS // 4}", "--vram", "16G", "--",
                    "sh", "-c", JOB, f"{user.uid}-{{array_index}}", "0.02")
        storm = Storm(users)
        while len(lines_of(berth.folder / "ran")) < JOBS - 10 and not lines_of(berth.folder / "overlaps"):
            storm.blow()
        assert not lines_of(berth.folder / "overlaps"), "memory was granted twice"
        for user in users:
            user("wait", "--all", timeout=2 * PATIENCE)
        print(f"{storm.counts.total()} faults {dict(storm.counts)}")
        assert not lines_of(berth.folder / "overlaps"), "memory was granted twice"
        assert Counter(Counter(lines_of(berth.folder / "ran")).values()) == {1: JOBS}
        assert [row for user in users for row in jobs(user) if row["state"] != "succeeded"] == []
        until(lambda: all(user.status()["leases"] == [] for user in users), "every lease to be freed")
