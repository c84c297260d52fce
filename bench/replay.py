#!/usr/bin/env python3
"""Measures `berth replay`: its speed, and the policies on generated workloads and on Alibaba's trace.

Usage: bench/replay.py BUILD_FOLDER [speed] [generated] [ALIBABA_CSV]      Exits with 1 if a "must" is missed.
"""

import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Size in GiB, and duration in seconds.
Draw = Callable[[random.Random], tuple[int, float]]
Rows = dict[str, dict[str, Any]]

CARD_GIB = 24
SEEDS = range(5)
WORKLOADS: dict[str, Draw] = {
    "uniform": lambda dice: (dice.randint(1, 23), dice.expovariate(1 / 3600)),
    "long-tailed": lambda dice: (dice.choice([2, 4, 8, 12, 20]), min(dice.lognormvariate(7, 1.5), 86400)),
    "small and whole": lambda dice: (24 if dice.random() < 0.15 else dice.choice([2, 4, 6, 8]),
                                     min(dice.lognormvariate(7.5, 1.2), 86400)),
}


def generate(path: Path, draw: Draw, count: int, cards: int, load: float, seed: int) -> Path:
    """Poisson arrivals that ask for `load` of the cards' memory over time."""
    dice = random.Random(seed)
    jobs = [draw(dice) for _ in range(count)]
    mean_gap = statistics.fmean(size * duration for size, duration in jobs) / (load * cards * CARD_GIB)
    now = 0.0
    with path.open("w") as file:
        file.write("arrival,size,duration\n")
        for size, duration in jobs:
            now += dice.expovariate(1 / mean_gap)
            file.write(f"{now:.2f},{size}G,{duration:.2f}\n")
    return path


def replay(berth: Path, trace: Path, cards: int, *options: str) -> Rows:
    command = [str(berth), "replay", str(trace), "--cards", str(cards), "--card-size", f"{CARD_GIB}G", "--json"]
    output = subprocess.run([*command, *options], check=True, stdout=subprocess.PIPE).stdout
    return {row["policy"]: row for row in json.loads(output)}


def timed(berth: Path, trace: Path, cards: int, *options: str) -> tuple[float, float]:
    """CPU and elapsed seconds."""
    def so_far() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime, time.monotonic()
    before = so_far()
    replay(berth, trace, cards, *options)
    after = so_far()
    return after[0] - before[0], after[1] - before[1]


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def speed(berth: Path, folder: Path) -> bool:
    print("| Cards, load | Policies | A million jobs: CPU | Elapsed (must: 10 s) | CPU against 100,000 (must: 12 x) |")
    print("| --- " * 5 + "|")
    all_met = True
    for cards, load in [(8, 0.7), (64, 0.7), (8, 1.5)]:
        traces = [generate(folder / f"{count}.csv", WORKLOADS["long-tailed"], count, cards, load, 0)
                  for count in (100_000, 1_000_000)]
        for name, policies in [("default", "default"), ("all four", "whole,strict,greedy,default")]:
            rounds = [[timed(berth, trace, cards, "--policy", policies) for trace in traces] for _ in range(3)]
            cpu = min(large[0] for _, large in rounds)
            elapsed = min(large[1] for _, large in rounds)
            growth = statistics.median(large[0] / small[0] for small, large in rounds)
            print(f"| {cards}, {load} | {name} | {cpu:.1f} s | {elapsed:.1f} s: {verdict(elapsed < 10)} "
                  f"| {growth:.1f} x: {verdict(growth <= 12)} |", flush=True)
            all_met &= elapsed < 10 and growth <= 12
    return all_met


def generated(berth: Path, folder: Path) -> bool:
    print("| Workload | Cards | Mean: strict | greedy | default | Longest: strict | greedy | default |")
    print("| --- " * 8 + "|")
    for name, draw in WORKLOADS.items():
        for cards in (3, 4, 6):
            runs = [replay(berth, generate(folder / "jobs.csv", draw, 20_000, cards, 0.7, seed), cards) for seed in SEEDS]
            cells = [f"{statistics.fmean(rows[policy][key] for rows in runs):,.0f}"
                     for key in ("mean_wait_s", "max_wait_s") for policy in ("strict", "greedy", "default")]
            print(f"| {name} | {cards} | {' | '.join(cells)} |", flush=True)
    return True


def preemption(berth: Path, trace: Path) -> bool:
    print("\n| Cards | Preempted jobs | Mean wait: ordinary | all | Preemptions | Work lost |\n" + "| --- " * 6 + "|")
    rows = {(cards, how): replay(berth, trace, cards, "--policy", "default", "--preempt", how)["default"]
            for cards in (3, 4) for how in ("resume", "restart")}
    for (cards, how), row in rows.items():
        print(f"| {cards} | {how} | {row['ordinary_mean_wait_s']:,.0f} | {row['mean_wait_s']:,.0f} "
              f"| {row['preemptions']} | {row['lost_work']:.0%} |")
    ordinary, everyone = (rows[3, "resume"][key] for key in ("ordinary_mean_wait_s", "mean_wait_s"))
    is_met = bool(ordinary <= 400 and everyone <= 7000)
    print(f"\nWith resume on 3 cards: must be at most 400 s and 7,000 s: {verdict(is_met)}; "
          f"aim 200 s and 6,300 s: {verdict(ordinary <= 200 and everyone <= 6300)}")
    return is_met


def alibaba(berth: Path, trace: Path) -> bool:
    by_cards = {cards: replay(berth, trace, cards) for cards in (3, 4, 6)}
    print("| Cards | Policy | Mean wait | p99 | Longest | Utilization |\n" + "| --- " * 6 + "|")
    for cards, rows in by_cards.items():
        for policy, row in rows.items():
            waits = " | ".join(f"{row[key]:,.0f}" for key in ("mean_wait_s", "p99_wait_s", "max_wait_s"))
            print(f"| {cards} | {policy} | {waits} | {row['utilization']:.1%} |")
    strict, greedy, default = (by_cards[3][policy] for policy in ("strict", "greedy", "default"))
    mean, longest = (default[key] / strict[key] for key in ("mean_wait_s", "max_wait_s"))
    against_greedy = default["mean_wait_s"] / greedy["mean_wait_s"]
    print(f"\nThe default on 3 cards: mean {mean:.2f} x strict (must be at most 0.70: {verdict(mean <= 0.7)}), "
          f"longest {longest:.2f} x strict (must be at most 1: {verdict(longest <= 1)}), "
          f"mean {against_greedy:.2f} x greedy (aim below 1: {verdict(against_greedy < 1)})")
    return preemption(berth, trace) and bool(mean <= 0.7 and longest <= 1)


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    berth = Path(sys.argv[1]).resolve() / "bin/berth"
    measures = {"speed": speed, "generated": generated}
    all_met = True
    with tempfile.TemporaryDirectory() as folder:
        for word in sys.argv[2:] or measures:
            all_met &= measures[word](berth, Path(folder)) if word in measures else alibaba(berth, Path(word))
            print()
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
