#!/usr/bin/env python3
"""Runs sweeps of fake CUDA jobs with exact sizes and with `--cap --vram auto`.

Usage: bench/sweeps.py [BUILD_FOLDER] [SWEEP...]      Exits with 1 if a "must" is missed.
"""

import json
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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

    def steps(self, dice: random.Random) -> str:
        """Pairs of a pause and an allocation. The spike comes after a third of the run."""
        run_s = RUN_S * dice.uniform(0.9, 1.1) - self.loads_s
        return f"{self.loads_s}:{self.mib} {run_s / 3:.2f}:{self.spike_mib} {run_s * 2 / 3:.2f}:0"

    @property
    def exact(self) -> str:
        return f"{self.mib + self.spike_mib + CONTEXT_MIB}M"


SMALL, MEDIUM, LARGE = Job(1600), Job(6000), Job(16500)
# The jobs for each card.
SWEEPS = {
    "equal": [SMALL] * 10,
    "small first": [SMALL] * 10 + [MEDIUM] * 3 + [LARGE] * 2,
    "large first": [LARGE] * 2 + [MEDIUM] * 3 + [SMALL] * 10,
    "in turn": [SMALL, MEDIUM, LARGE] * 4,
    "slow loaders": [Job(5000, loads_s=RUN_S / 2)] * 12,
    "late spikes": [Job(3000, spike_mib=4000)] * 12,
    "shell loop": [SMALL] * 20,
}


def run_sweep(name: str, cards: int, is_auto: bool) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="berth-bench-") as scratch:
        folder = Path(scratch)
        gpus = [f"gpu uuid=GPU-0000000{card + 1}-0000-4000-8000-00000000000{card} name=Fake total={24 << 30}\n"
                for card in range(cards)]
        (folder / "state").write_text("driver\n" + "".join(gpus))
        (folder / "holders").touch()
        (folder / "config.toml").write_text(f'settle_time = "{SETTLE_TIME}"\nsample_interval = "50ms"\n')
        env = {"PATH": "/usr/bin:/bin", "BERTH_HOME": scratch, "FAKE_NVML_DIR": scratch,
               "LD_LIBRARY_PATH": str(BUILD / "tests/nvml")}

        def berth(*words: str) -> str:
            return subprocess.run([BUILD / "bin/berth", *words], env=env, cwd=folder, stdout=subprocess.PIPE,
                                  stderr=subprocess.DEVNULL, text=True).stdout

        dice = random.Random(0)
        rows = [(job.exact, job.steps(dice)) for job in SWEEPS[name] for _ in range(cards)]
        (folder / "jobs.csv").write_text("size,steps\n" + "".join(f"{size},{steps}\n" for size, steps in rows))

        def submit(size: str, steps: str, *options: str) -> None:
            berth("submit", "--cap", "--vram", "auto" if is_auto else size, *options, "--",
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


def measure(name: str, cards: int) -> tuple[str, bool]:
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


def main() -> int:
    print("| Sweep | Cards | Exact sizes | auto | Whole GPUs | Reruns | Work lost | Failed or crowded out | Must | Aim |")
    print("| --- " * 10 + "|")
    all_met = True
    # The jobs only sleep, so several sweeps can run side by side.
    with ThreadPoolExecutor(7) as threads:
        for row, is_met in threads.map(lambda case: measure(*case),
                                       [(name, cards) for name in sys.argv[2:] or SWEEPS for cards in (1, 4)]):
            print(row, flush=True)
            all_met &= is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
