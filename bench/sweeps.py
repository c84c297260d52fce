#!/usr/bin/env python3
"""Runs sweeps of fake CUDA jobs, which each do a fixed amount of work and share the time of their card.

Usage: bench/sweeps.py [BUILD_FOLDER] [SWEEP...]      Exits with 1 if a "must" is missed.

The first table compares the default with fixed numbers of jobs at once. The second compares `--cap --vram auto` with
exact sizes. As a SWEEP, "loads" or "sizes" names all of one table.
"""

import json
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

BUILD = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve()
# Time runs about fifty times as fast as it would: a job of five minutes takes 6 s, and settle_time is 100 ms.
RUN_S = 6.0
SETTLE_TIME = "100ms"
# A context of the fake driver, and some slack.
CONTEXT_MIB = 450


@dataclass
class Job:
    mib: int
    loads_s: float = 0.3
    spike_mib: int = 0
    load_percent: int = 8
    # It works only in this part of each second.
    burst: float = 1

    def steps(self, dice: random.Random) -> str:
        """For bench_cuda_job. The spike comes after a third of the run."""
        run_s = RUN_S * dice.uniform(0.9, 1.1) - self.loads_s
        load = self.load_percent
        work = f"{run_s / 3:.2f}:{load}:{self.spike_mib} {run_s * 2 / 3:.2f}:{load}:0"
        if self.burst < 1:
            lengths = [run_s / 6 * dice.uniform(0.7, 1.3) for _ in range(6)]
            work = " ".join(f"{each * self.burst:.2f}:{load}:0 {each * (1 - self.burst):.2f}:0:0" for each in lengths)
        return f"{self.loads_s}:0:{self.mib} {work}"

    @property
    def exact(self) -> str:
        return f"{self.mib + self.spike_mib + CONTEXT_MIB}M"


SMALL, MEDIUM, LARGE = Job(1600), Job(6000), Job(16500)
# The jobs for each card.
LIGHT, HEAVY = Job(500, load_percent=15), Job(500, load_percent=100)
BY_LOAD = {
    "light": [LIGHT] * 24,
    "heavy": [HEAVY] * 12,
    "mixed": [LIGHT, LIGHT, HEAVY] * 6,
    "slow-loading": [Job(500, loads_s=RUN_S / 2, load_percent=100)] * 16,
    "bursty": [Job(500, load_percent=100, burst=0.3)] * 20,
}
# Jobs on each card. The last choice is all of them.
FIXED_CHOICES = (1, 2, 4, 8, 1000)
BY_SIZE = {
    "equal": [SMALL] * 10,
    "small first": [SMALL] * 10 + [MEDIUM] * 3 + [LARGE] * 2,
    "large first": [LARGE] * 2 + [MEDIUM] * 3 + [SMALL] * 10,
    "in turn": [SMALL, MEDIUM, LARGE] * 4,
    "slow loaders": [Job(5000, loads_s=RUN_S / 2)] * 12,
    "late spikes": [Job(3000, spike_mib=4000)] * 12,
    "shell loop": [SMALL] * 20,
}


def run_sweep(name: str, cards: int, is_auto: bool = False, options: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="berth-bench-") as scratch:
        folder = Path(scratch)
        gpus = [f"gpu uuid=GPU-0000000{card + 1}-0000-4000-8000-00000000000{card} name=Fake total={24 << 30}\n"
                for card in range(cards)]
        (folder / "state").write_text("driver\n" + "".join(gpus))
        (folder / "holders").touch()
        (folder / "config.toml").write_text(f'settle_time = "{SETTLE_TIME}"\nsample_interval = "50ms"\n')
        env = {"PATH": "/usr/bin:/bin", "BERTH_HOME": scratch, "BERTH_BOARD": scratch, "FAKE_NVML_DIR": scratch,
               "LD_LIBRARY_PATH": str(BUILD / "tests/nvml")}

        def berth(*words: str) -> str:
            return subprocess.run([BUILD / "bin/berth", *words], env=env, cwd=folder, stdout=subprocess.PIPE,
                                  stderr=subprocess.DEVNULL, text=True).stdout

        dice = random.Random(0)
        rows = [(job.exact, job.steps(dice)) for job in (BY_LOAD | BY_SIZE)[name] for _ in range(cards)]
        (folder / "jobs.csv").write_text("size,steps\n" + "".join(f"{size},{steps}\n" for size, steps in rows))

        def submit(size: str, steps: str, *more: str) -> None:
            berth("submit", "--cap", "--vram", "auto" if is_auto else size, *options, *more, "--",
                  str(BUILD / "bench/bench_cuda_job"), steps)

        try:
            if name == "shell loop":
                for row in rows:
                    submit(*row)
            else:
                submit("{size}", "{steps}", "--param-file", "jobs.csv")
            berth("wait", "--all")
            jobs: list[dict[str, Any]] = json.loads(berth("jobs", "--json"))
            assert len(jobs) == len(rows)
            return jobs
        finally:
            berth("cancel", "--all")
            berth("runner", "stop")
            berth("broker", "stop", "--force")


def seconds(jobs: list[dict[str, Any]]) -> float:
    ended_ms: int = max(job["queued_ms"] + job["waited_ms"] + job["run_ms"] for job in jobs)
    began_ms: int = min(job["queued_ms"] for job in jobs)
    return (ended_ms - began_ms) / 1000


def measure_sizes(name: str, cards: int) -> tuple[str, bool]:
    exact, auto = (run_sweep(name, cards, is_auto) for is_auto in (False, True))
    # With a whole GPU each, no two jobs share one, so this is the least that the sweep could take.
    whole_s = sum(job["run_ms"] for job in exact) / 1000 / cards
    reruns = [attempt for job in auto for attempt in job["earlier_attempts"]]
    lost = sum(attempt["ended_ms"] - attempt["started_ms"] for attempt in reruns) / sum(job["run_ms"] for job in auto)
    failed = sum(job["state"] != "succeeded" for job in exact + auto)
    crowded_out = sum("inside its lease" in attempt["detail"] for attempt in reruns)
    ratio = seconds(auto) / seconds(exact)
    is_met = ratio <= 1.3 and failed == crowded_out == 0
    return (f"| {name} | {cards} | {seconds(exact):.1f} s | {ratio:.2f} x | {whole_s / seconds(exact):.2f} x "
            f"| {len(reruns)} of {len(auto)} | {lost:.1%} | {failed + crowded_out} "
            f"| {'met' if is_met else 'MISSED'} | {'met' if ratio <= 1.1 else 'MISSED'} |", is_met)


def mean_seconds_to_result(jobs: list[dict[str, Any]]) -> float:
    total_ms: int = sum(job["waited_ms"] + job["run_ms"] for job in jobs)
    return total_ms / len(jobs) / 1000


def measure_loads(name: str, cards: int) -> tuple[str, bool]:
    # A choice is left out if the jobs' own lengths prove that it is slower than keeping the cards busy.
    busy = sum(job.load_percent / 100 * job.burst * (1 - job.loads_s / RUN_S) for job in BY_LOAD[name]) / len(BY_LOAD[name])
    choices = [count for count in FIXED_CHOICES if count * busy >= 0.75]
    with ThreadPoolExecutor() as threads:
        fixed = threads.map(lambda count: run_sweep(name, cards, False, ("--pack", f"--at-once={count * cards}")), choices)
        default = run_sweep(name, cards)
        by_count = dict(zip(choices, fixed))
    best = min(choices, key=lambda count: seconds(by_count[count]))
    ratio = seconds(default) / seconds(by_count[best])
    to_result = mean_seconds_to_result(default) / mean_seconds_to_result(by_count[FIXED_CHOICES[-1]])
    is_met = (ratio <= 1.1 and (name != "heavy" or to_result <= 0.65)
              and all(job["state"] == "succeeded" for jobs in (default, *by_count.values()) for job in jobs))
    return (f"| {name} | {cards} | {'all' if best == FIXED_CHOICES[-1] else best} | {seconds(by_count[best]):.1f} s "
            f"| {ratio:.2f} x | {to_result:.2f} x | {'met' if is_met else 'MISSED'} |", is_met)


def print_table(headings: str, measure: Callable[[str, int], tuple[str, bool]], names: list[str], at_once: int) -> bool:
    if names:
        print(f"| {headings} |\n" + "| --- " * (headings.count("|") + 1) + "|")
    all_met = True
    # The jobs only wait for their share of time, so several sweeps can run side by side.
    with ThreadPoolExecutor(at_once) as threads:
        for row, is_met in threads.map(lambda case: measure(*case), [(name, cards) for name in names for cards in (1, 4)]):
            print(row, flush=True)
            all_met &= is_met
    return all_met


def main() -> int:
    chosen = sys.argv[2:] or ["loads", "sizes"]
    loads_met = print_table("Sweep | Cards | Best at once, on each | Its time | Default "
                            "| Mean time to a result, against all at once | Must", measure_loads,
                            [name for name in BY_LOAD if {name, "loads"} & set(chosen)], 2)
    sizes_met = print_table("Sweep | Cards | Exact sizes | auto | Whole GPUs | Reruns | Work lost | Failed or crowded out "
                            "| Must | Aim", measure_sizes, [name for name in BY_SIZE if {name, "sizes"} & set(chosen)], 7)
    return 0 if loads_met and sizes_met else 1


if __name__ == "__main__":
    sys.exit(main())
