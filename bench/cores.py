#!/usr/bin/env python3
"""Runs sweeps of real numpy and PyTorch jobs on this host's cores: by default, with hand-set choices, and with other tools.

Usage: bench/cores.py [BUILD_FOLDER [PYTHON [JOBS]]]      Exits with 1 if the default takes over 1.15 x the best choice.

PYTHON must have numpy and torch. By default it is the one that scripts/test-frameworks installs. There are three JOBS
for each core by default.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

BUILD = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve()
PYTHON = str(Path(sys.argv[2] if len(sys.argv) > 2 else "build-frameworks/bin/python3").absolute())
CORES = len(os.sched_getaffinity(0))
JOBS = int(sys.argv[3]) if len(sys.argv) > 3 else 3 * CORES
PATIENCE_S = 25
SCRIPTS = {
    "numpy": """
import numpy
matrix = numpy.random.default_rng(0).random((300, 300))
for _ in range(300):
    numpy.linalg.solve(matrix @ matrix.T + numpy.eye(300), matrix)
""",
    "PyTorch": """
import torch
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
batch = torch.ones(256, 256)
for _ in range(500):
    model(batch).square().mean().backward()
""",
}


class Trial:
    """One way to run one sweep, in a folder of its own."""

    def __init__(self, folder: Path, script: str) -> None:
        (folder / "job.py").write_text(script)
        (folder / "config.toml").write_text("use_gpus = false\n")
        (folder / "board").mkdir()
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder), "BERTH_HOME": str(folder),
                    "BERTH_BOARD": str(folder / "board"), "TS_SOCKET": str(folder / "tsp.socket")}

    def call(self, *words: str | Path, check: bool = True) -> None:
        with subprocess.Popen(words, env=self.env, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                              stderr=subprocess.DEVNULL, start_new_session=True) as process:
            try:
                status = process.wait(PATIENCE_S)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, 9)
                raise
        if check and status != 0:
            sys.exit(f"`{shlex.join(map(str, words))}` failed with status {status}")

    def with_berth(self, at_once: int = 0, threads: int = 0) -> None:
        program = BUILD / "bin/berth"
        if threads:
            self.env["OMP_NUM_THREADS"] = str(threads)
        try:
            self.call(program, "submit", "--vram=500M", f"--array=1-{JOBS}",
                      *(["--pack", f"--at-once={at_once}"] if at_once else []), "--", PYTHON, "job.py")
            self.call(program, "wait", "--all")
        finally:
            for words in (["cancel", "--all"], ["runner", "stop"], ["broker", "stop", "--force"]):
                self.call(program, *words, check=False)

    def with_parallel(self) -> None:
        self.call("parallel", "-N0", shlex.quote(PYTHON), "job.py", ":::", *map(str, range(JOBS)))

    def with_task_spooler(self) -> None:
        try:
            for _ in range(JOBS):
                self.call("tsp", PYTHON, "job.py")
            self.call("tsp", "-w")
        finally:
            self.call("tsp", "-K", check=False)


def seconds(script: str, run: Callable[[Trial], None]) -> float:
    """A trial that is given up counts as endless."""
    with tempfile.TemporaryDirectory(prefix="berth-bench-") as scratch:
        trial = Trial(Path(scratch), script)
        began = time.monotonic()
        try:
            run(trial)
        except subprocess.TimeoutExpired:
            return float("inf")
        return time.monotonic() - began


def by_hand(at_once: int, threads: int) -> Callable[[Trial], None]:
    return lambda trial: trial.with_berth(at_once, threads)


def main() -> int:
    hand_set = {f"{at_once} at once, {threads} thread(s)": by_hand(at_once, threads)
                for at_once, threads in ((1, CORES), (CORES, 1), (JOBS, 1))}
    peers = (("GNU parallel", "parallel", Trial.with_parallel), ("task-spooler", "tsp", Trial.with_task_spooler))
    # scripts/test-frameworks installs GNU parallel there.
    os.environ["PATH"] += f":{Path('build-tools/bin').absolute()}"
    others = {name: run for name, program, run in peers if shutil.which(program)}
    ways: dict[str, Callable[[Trial], None]] = {"berth's default": Trial.with_berth, **hand_set, **others}
    print(f"| {JOBS} jobs on {CORES} cores | {' | '.join(ways)} | Default against the best by hand |")
    print("| --- " * (len(ways) + 2) + "|")
    all_met = True
    for name, script in SCRIPTS.items():
        # The first import reads the disk.
        subprocess.run([PYTHON, "-c", script.split("\n")[1]], check=True)
        times = {way: seconds(script, run) for way, run in ways.items()}
        ratio = times["berth's default"] / min(times[way] for way in hand_set)
        cells = [f"{each:.1f} s" if each < float("inf") else f"over {PATIENCE_S} s" for each in times.values()]
        print(f"| {name} | {' | '.join(cells)} | {ratio:.2f} x |", flush=True)
        all_met &= ratio <= 1.15
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
