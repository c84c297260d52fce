"""Seeded combinations of faults against the real executables.

The checker trusts nothing that berth says about what ran. Each job takes a kernel lock on its card without waiting,
so one that cannot was started on top of another, and each writes its own name down.

BERTH_CHAOS_FAULTS sets how many faults to inject, in place of a minute's worth. BERTH_SEED chooses them.
"""

import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from harness import CRASHES, PATIENCE, children_of, name_of, running, stat_fields, until
from submitted import jobs, lines_of
from test_host_faults import as_ordinary_user, needs_root, set_soft_limit

FAULTS = int(os.environ.get("BERTH_CHAOS_FAULTS", "0"))
SEED = int(os.environ.get("BERTH_SEED", "1"))
PARTS = ("berth", "berth-keeper", "berth-runner", "berthd")
JOB = 'exec 9>>"$BERTH_DEVICES"; flock -n 9 || echo "$0" >> overlaps; echo "$0" >> ran; sleep "$1"'


class Chaos:
    def __init__(self, berth, user):
        self.berth, self.user = berth, user
        self.chance = random.Random(SEED)
        self.counts = Counter()
        self.repairs = []
        self.fronts = []
        self.submitted = 0
        self.killed_runners = set()
        self.runner_of_killed_keeper = {}

    def for_a_while(self, repair):
        self.repairs.append((time.monotonic() + self.chance.choice([0.02, 0.1, 0.4]) * self.chance.random(), repair))

    def repair(self, everything=False):
        for entry in [entry for entry in self.repairs if everything or entry[0] <= time.monotonic()]:
            self.repairs.remove(entry)
            with suppress(ProcessLookupError, FileNotFoundError):
                entry[1]()

    def any_part(self, *names):
        def parent(pid):
            return int((stat_fields(pid) or [0, 0])[1])
        # Between its fork and its exec, a command has its keeper's name.
        found = [pid for pid in running(self.chance.choice(names)) if name_of(parent(pid)) != "berth-keeper"]
        pid = self.chance.choice(found) if found else None
        return pid, pid and parent(pid)

    def stop(self):
        pid, _ = self.any_part(*PARTS)
        if pid:
            os.kill(pid, signal.SIGSTOP)
            self.for_a_while(lambda: os.kill(pid, signal.SIGCONT))
        return pid

    def kill(self):
        pid, parent = self.any_part(*PARTS)
        if not pid:
            return False
        name = name_of(pid)
        # It is stopped first, so that it cannot go on to another job between the look and the kill.
        os.kill(pid, signal.SIGSTOP)
        title = Path(f"/proc/{pid}/cmdline").read_text().strip("\0").split()
        os.kill(pid, signal.SIGKILL)
        if name == "berth-runner":
            self.killed_runners.add(pid)
        if title[:1] == ["berth-keeper"]:
            self.runner_of_killed_keeper[int(title[1])] = parent
        return True

    def remove(self):
        name = self.chance.choice(["broker.sock", "broker.lock", "runner.sock", "runner.sock.lock", "queue/logs"])
        if name == "runner.sock.lock":
            # A runner whose lock another has taken hands over, and then it cannot see its orphans' ends either.
            self.killed_runners.update(running("berth-runner"))
        path = self.berth.home / name
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
        return True

    def lower_limit(self):
        pid, _ = self.any_part("berth-runner", "berthd")
        kind, value = self.chance.choice([("nofile", self.chance.randint(12, 40)), ("nproc", 1)])
        if pid:
            self.for_a_while(lambda: set_soft_limit(pid, kind, None, self.user))
        return pid and set_soft_limit(pid, kind, value, self.user)

    def fill_disk(self):
        ballast = self.berth.home / "ballast"
        room = os.statvfs(self.berth.home)
        with open(ballast, "ab") as file, suppress(OSError):
            os.posix_fallocate(file.fileno(), file.tell(), room.f_bavail * room.f_bsize)
        self.for_a_while(ballast.unlink)
        return True

    def make_read_only(self):
        folder = self.berth.home / self.chance.choice(["queue/logs", "queue/running", "queue", "."])
        folder.chmod(0o500)
        self.for_a_while(lambda: folder.chmod(0o700))
        return True

    def edit_config(self):
        with suppress(OSError):
            self.berth.configure(self.chance.choice(["hedroom = 1", "max_overtakes = 0", 'placement = "pack"', "[[["]))
        self.for_a_while(self.mend_config)
        return True

    def mend_config(self):
        try:
            self.berth.configure("")
        except OSError:
            self.for_a_while(self.mend_config)

    def upset_driver(self):
        driver, gpu = self.berth.driver, self.chance.randrange(3)
        if self.chance.random() < 0.5:
            driver.set_driver(delay_ms=self.chance.choice([5, 50]))
            self.for_a_while(lambda: driver.set_driver(delay_ms=0))
        else:
            driver.set_gpu(gpu, memory_error=999)
            self.for_a_while(lambda: driver.set_gpu(gpu, memory_error=0))
        return True

    def inject(self):
        fault = self.chance.choice([self.kill, self.kill, self.stop, self.stop, self.remove, self.lower_limit,
                                    self.fill_disk, self.make_read_only, self.edit_config, self.upset_driver])
        with suppress(ProcessLookupError, FileNotFoundError):
            self.counts[fault.__name__] += bool(fault())

    def give_work(self):
        """Submits with no fault in force, so that the checker knows which jobs must run."""
        pause = f"{self.chance.uniform(0, 0.04):.3f}"
        indices = f"{self.submitted + 1}-{self.submitted + 40}"
        while (result := self.berth("submit", "--array", indices, "--vram", "16G", "--",
                                    "sh", "-c", JOB, "{array_index}", pause, **self.user)).returncode != 0:
            assert result.stdout == ""
            time.sleep(0.1)
        self.submitted += 40
        for _ in range(3):
            self.fronts.append(self.berth.start("run", "--vram", "16G", "--", "sh", "-c", JOB, f"run{len(self.fronts)}",
                                                pause, stderr=subprocess.DEVNULL, **self.user))

    def storm(self):
        if self.submitted - len(lines_of(self.berth.folder / "ran")) < 60:
            self.give_work()
        for _ in range(self.chance.randint(5, 40)):
            self.inject()
            time.sleep(self.chance.choice([0.001, 0.01, 0.05]) * self.chance.random())
            self.repair()
        while self.repairs:
            self.repair(everything=True)
        # Someone looks at the queue, which starts a runner if the last was killed with no job under it.
        self.berth("runner", "start", **self.user)
        time.sleep(0.3 * self.chance.random())
        for pid in set(children_of(os.getpid())) - {front.pid for front in self.fronts if front.poll() is None}:
            with suppress(ChildProcessError):
                name, status = name_of(pid), os.waitpid(pid, os.WNOHANG)[1]
                has_crashed = os.WIFSIGNALED(status) and os.WTERMSIG(status) in CRASHES
                assert not has_crashed, f"{name} crashed: {self.last_words()}"

    def last_words(self):
        return [log.read_text()[-1500:] for log in self.berth.home.glob("**/*er.log")]


@pytest.fixture
def small_home(berth):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64M,mode=700", "none", berth.home]).returncode != 0:
        pytest.skip("cannot mount a small disk here")
    yield
    subprocess.run(["umount", "--lazy", berth.home], check=True)


@needs_root
@pytest.mark.timeout(0 if FAULTS else 300)
def test_no_combination_of_faults_loses_or_repeats_anything(berth, small_home, monkeypatch):
    user = as_ordinary_user(berth.with_gpus(24, 24, 24), monkeypatch, 61100 + SEED % 100)
    chaos = Chaos(berth, user)
    deadline = time.monotonic() + 60
    while chaos.counts.total() < FAULTS if FAULTS else time.monotonic() < deadline:
        chaos.storm()
        assert not (berth.folder / "overlaps").exists(), "memory was granted twice"
    berth("wait", "--all", timeout=4 * PATIENCE, **user)
    for front in chaos.fronts:
        front.wait(PATIENCE)
    until(lambda: '"leases":[]' in berth("status", "--json", **user).stdout, "every lease to be freed")

    rows, runs = jobs(berth, **user), Counter(lines_of(berth.folder / "ran"))
    print(f"{chaos.counts.total()} faults {dict(chaos.counts)}; jobs {dict(Counter(row['state'] for row in rows))}")
    assert not (berth.folder / "overlaps").exists(), "memory was granted twice"
    assert max(runs.values()) == 1, "a job ran twice"
    assert sorted(row["index"] for row in rows) == list(range(1, chaos.submitted + 1)), "a job is missing"
    for row in rows:
        if row["state"] == "succeeded":
            assert runs[str(row["index"])] == 1, row
            continue
        runner = chaos.runner_of_killed_keeper.get(row["id"])
        assert row["state"] == "lost" and (runner in chaos.killed_runners or runner == os.getpid()), row
    assert len(+chaos.counts) == 8
