#!/usr/bin/env python3
"""Measures berth beside flock and task-spooler, through the NVML reader and the tests' fake driver.

Usage: bench/run.py [BUILD_FOLDER] [MEASURE...]      Exits with 1 if a "must" is missed.
"""

import atexit
import json
import os
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILD = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve()
BERTH = str(BUILD / "bin/berth")
PROBE = str(BUILD / "bench/bench_probe")
STAMP = str(BUILD / "bench/bench_stamp")
UUID = "GPU-00000001-0000-4000-8000-000000000000"


@dataclass
class Row:
    measure: str
    result: str
    must: bool | None = None
    aim: bool | None = None


class Bench:
    """A broker with one 24G card, a task-spooler server with one slot, and a lock file."""

    def __init__(self, folder: Path, delay_ms: int, tsp_keeps: int, board: str) -> None:
        self.folder = folder
        (folder / "state").write_text(f"driver delay_ms={delay_ms}\ngpu uuid={UUID} name=Fake total={24 << 30}\n")
        (folder / "holders").touch()
        os.mkfifo(folder / "events")
        self.env = {"PATH": "/usr/bin:/bin", "BERTH_HOME": str(folder), "BERTH_BOARD": board,
                    "TS_SOCKET": str(folder / "tsp"),
                    "TMPDIR": str(folder), "TS_MAXFINISHED": str(tsp_keeps), "FAKE_NVML_DIR": str(folder)}
        self.wrappers = {"berth": [BERTH, "run", "--quiet", "--"], "flock": ["/usr/bin/flock", str(folder / "lock")],
                         "tsp": ["/usr/bin/tsp", "-f", "-n"]}
        # Only the broker gets the library path: searching it would slow every program's start.
        subprocess.run([BERTH, "broker", "start"], env={**self.env, "LD_LIBRARY_PATH": str(BUILD / "tests/nvml")},
                       check=True, stderr=subprocess.DEVNULL)
        self.output("tsp", "-S", "1")
        self.broker_pid = int((folder / "broker.log").read_text().split("(pid ")[1].split(")")[0])

    def output(self, *command: str) -> str:
        return subprocess.run(command, env=self.env, check=True, stdout=subprocess.PIPE, text=True).stdout

    def probe(self, *arguments: str) -> list[int]:
        return [int(word) for word in self.output(PROBE, *arguments).split()]

    def start(self, tool: str, *command: str) -> "subprocess.Popen[bytes]":
        return subprocess.Popen([*self.wrappers[tool], *command], env=self.env,
                                stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def new_board() -> str:
    """It is in memory, as the default board is, but no broker outside the benchmark sees it."""
    folder = tempfile.mkdtemp(prefix="berth-bench-", dir="/dev/shm")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@contextmanager
def fresh(delay_ms: int = 0, tsp_keeps: int = 1, board: str = "") -> Iterator[Bench]:
    folder = tempfile.mkdtemp(prefix="berth-bench-")
    # Not sooner: on ext4, files that have just been removed can make new ones far slower to create.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    bench = Bench(Path(folder), delay_ms, tsp_keeps, board or new_board())
    try:
        yield bench
    finally:
        bench.output(BERTH, "broker", "stop", "--force")
        bench.output("tsp", "-K")


def compared(measure: str, times_ns: dict[str, float], delay_ms: int, aim_below: str) -> Row:
    ratio = times_ns["berth"] / times_ns["tsp"]
    result = " / ".join(f"{times_ns[tool] / 1e6:.2f}" for tool in ("berth", "flock", "tsp")) + f" ms: {ratio:.2f} x tsp"
    if delay_ms:
        return Row(f"{measure}, driver at {delay_ms} ms a call", result)
    return Row(f"{measure} (berth / flock / tsp)", result, ratio <= 1.25, times_ns["berth"] < times_ns[aim_below])


def start_up() -> Iterator[Row]:
    for delay_ms, rounds in ((0, 1000), (5, 100)):
        with fresh(delay_ms) as bench:
            words = [word for wrapper in bench.wrappers.values() for word in ("::", *wrapper, "true")][1:]
            times = dict(zip(bench.wrappers, map(float, bench.probe("spawn", str(rounds), *words))))
            yield compared("`run -- true`, warm broker", times, delay_ms, "tsp")


def one_hand_over(bench: Bench, tool: str, settle_s: float, waiters_bench: Bench | None = None) -> int:
    with bench.start(tool, STAMP, "hold") as holder:
        assert holder.stdout is not None
        holder.stdout.readline()
        with (waiters_bench or bench).start(tool, STAMP) as waiter:
            # No tool can be asked whether it is waiting without being disturbed; this is ample for all.
            time.sleep(settle_s)
            exited = int(holder.communicate()[0])
            return int(waiter.communicate()[0]) - exited


def hand_over() -> Iterator[Row]:
    for delay_ms, rounds, settle_s in ((0, 300, 0.02), (5, 40, 0.1)):
        with fresh(delay_ms) as bench:
            samples: dict[str, list[int]] = {tool: [] for tool in bench.wrappers}
            for _ in range(rounds):
                for tool, times in samples.items():
                    times.append(one_hand_over(bench, tool, settle_s))
            medians = {tool: statistics.median(times) for tool, times in samples.items()}
            yield compared("holder's exit to the next job's start", medians, delay_ms, "flock")


def throughput() -> Iterator[Row]:
    for depth, how in ((1, "one at a time"), (32, "32 under way")):
        with fresh() as bench:
            rate = 1e9 / statistics.median(bench.probe("cycle", "20000", str(depth))[0] for _ in range(3))
            yield Row(f"lease and release over the socket, {how}", f"{rate:,.0f} a second", rate >= 10_000, rate >= 50_000)


def release_cost() -> Iterator[Row]:
    with fresh() as bench:
        runs = [[bench.probe("release", "2000", waiters)[0] for waiters in ("100", "10000")] for _ in range(3)]
    short, long = (statistics.median(times) for times in zip(*runs))
    yield Row("release to next grant, 10,000 waiting against 100",
              f"{long / 1e3:.0f} / {short / 1e3:.0f} us: {long / short:.2f} x", long <= 3 * short, long <= 1.5 * short)


def idle_memory() -> Iterator[Row]:
    with fresh() as bench:
        status = Path(f"/proc/{bench.broker_pid}/status").read_text()
    mib = int(status.split("VmRSS:")[1].split()[0]) / 1024
    yield Row("idle broker, RSS before the driver loads", f"{mib:.1f} MiB", mib <= 10, mib <= 4)


def cpu_ns(pid: int) -> int:
    """Of a process and all below it."""
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    own = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)
    return own + sum(cpu_ns(int(child)) for task in tasks for child in (task / "children").read_text().split())


def waiting_cpu() -> Iterator[Row]:
    seconds = 20
    with fresh() as bench:
        bench.wrappers["loud"] = ["sh", "-c", 'exec "$@" 2>/dev/null', "sh", BERTH, "run", "--"]
        jobs = [bench.start("loud", STAMP, "hold") for _ in range(21)]
        while len((status := json.loads(bench.output(BERTH, "status", "--json")))["waiting"]) < 20:
            time.sleep(0.1)
        (bench.folder / "holders").write_text(f"{status['leases'][0]['pid']} 0 {1 << 30} C\n")
        pids = [bench.broker_pid] + [job.pid for job in jobs]
        before = sum(map(cpu_ns, pids))
        time.sleep(seconds)
        percent = (sum(map(cpu_ns, pids)) - before) / seconds / 1e7
        for job in jobs:
            assert job.stdin is not None
            job.stdin.close()
        for job in jobs:
            job.wait()
    yield Row("CPU while one job runs and 20 wait, broker included", f"{percent:.2f}% of a core",
              percent < 1, percent <= 0.1)


def board() -> Iterator[Row]:
    with fresh() as on_board, fresh(board="/nonexistent") as without:
        rounds = [[bench.probe("spawn", "50", *bench.wrappers["berth"], "true")[0]
                   for bench in (on_board, without)] for _ in range(40)]
    ratio = statistics.median(first / second for first, second in rounds)
    yield Row("`run -- true` alone on a board, against no board", f"{ratio:.3f} x", ratio <= 1.05)
    shared = new_board()
    with ExitStack() as stack:
        first, second = (stack.enter_context(fresh(board=shared)) for _ in range(2))
        times = [one_hand_over(first, "berth", 0.03, second) / 1e6 for _ in range(200)]
        yield Row("hand-over from one broker's job to another's (median / p99 of 200)",
                  f"{statistics.median(times):.2f} / {statistics.quantiles(times, n=100)[-1]:.2f} ms",
                  statistics.median(times) < 20)
        idle = [stack.enter_context(fresh(board=shared)) for _ in range(48)]
        for bench in idle:
            bench.output(BERTH, "run", "--", "true")
        # A broker goes on reading its device for a moment after its last job.
        time.sleep(5)
        before = sum(cpu_ns(bench.broker_pid) for bench in idle)
        start_ns = first.probe("spawn", "1000", *first.wrappers["berth"], "true")[0]
        used_ns = sum(cpu_ns(bench.broker_pid) for bench in idle) - before
        yield Row("CPU of 48 idle brokers together, while another runs 1,000 jobs", f"{used_ns / 1e6:.1f} ms", used_ns < 1e6)
        yield Row("`run -- true` among those 50 brokers", f"{start_ns / 1e6:.2f} ms")


def pressure_check() -> Iterator[Row]:
    with fresh() as bench:
        nanoseconds = bench.probe("pressure", "200000000")[0] / 1000
    yield Row("a pressure check that leaves the level as it is", f"{nanoseconds:.1f} ns", nanoseconds < 20)


def fault_to_refusal() -> Iterator[Row]:
    """Asks for leases without pause, and times the first refusal from the moment that the fault is raised."""
    samples = []
    with fresh() as bench, socket.socket(socket.AF_UNIX) as client, open(bench.folder / "events", "r+b", 0) as faults:
        client.connect(str(bench.folder / "broker.sock"))
        lines = client.makefile("rw")

        def ask(op: str, **fields: object) -> dict[str, Any]:
            print(json.dumps({"v": 1, "op": op, **fields}), file=lines, flush=True)
            reply: dict[str, Any] = json.loads(lines.readline())
            return ask("accept", id=reply["id"]) if reply["op"] == "offer" else reply

        for _ in range(100):
            ask("device", device="0")
            reply = ask("acquire", bytes=1 << 20)
            raised = time.monotonic()
            faults.write(b"0 8 79\n")
            while reply["op"] == "granted":
                ask("release", id=reply["lease"]["id"])
                reply = ask("acquire", bytes=1 << 20)
            assert reply["code"] == "no_healthy_device"
            samples.append((time.monotonic() - raised) * 1000)
    yield Row("a fault's event to the first refusal (median / longest of 100)",
              f"{statistics.median(samples):.2f} / {max(samples):.2f} ms", max(samples) < 100)


def controller() -> Iterator[Row]:
    verdicts = {"met": True, "MISSED": False, "": None}
    for line in subprocess.run([BUILD / "bench/bench_controller"], stdout=subprocess.PIPE, text=True).stdout.splitlines():
        measure, result, must, aim = (cell.strip() for cell in line.split("|")[1:5])
        if must in verdicts:
            yield Row(measure, result, verdicts[must], verdicts[aim])


def cap() -> Iterator[Row]:
    with fresh() as bench:
        state = bench.folder / "state"
        state.write_text(state.read_text().replace("driver ", "driver cuda_fast=1 "))
        bench.env["LD_LIBRARY_PATH"] = str(BUILD / "tests/nvml")
        run = [BERTH, "run", "--quiet", "--vram", "16G"]
        bare, guarded, capped = [*run, "--no-cap", "--"], [*run, "--"], [*run, "--cap", "--"]
        # This first job also has the guard pass its test, which is not to be timed.
        assert "/cap-" in bench.output(*guarded, "printenv", "LD_LIBRARY_PATH")
        words = [word for wrapper in (bench.wrappers["tsp"], bare, guarded, capped) for word in ("::", *wrapper, "true")]
        tsp_ns, *times_ns = bench.probe("spawn", "1000", *words[1:])
        for mode, time_ns, most in zip(("--no-cap", "the guard", "--cap"), times_ns, (1.25, 1.5, None)):
            yield Row(f"`run --vram 16G -- true` with {mode}, and tsp",
                      f"{time_ns / 1e6:.2f} / {tsp_ns / 1e6:.2f} ms: {time_ns / tsp_ns:.2f} x tsp",
                      None if most is None else time_ns <= most * tsp_ns)
        for processes, most_ns in ((1, 300), (16, 1000)):
            rows: list[list[list[float]]] = [[], [], []]
            for _ in range(7):
                for side, wrapper in zip(rows, (bare, guarded, capped)):
                    lines = bench.output(*wrapper, str(BUILD / "bench/bench_cap_calls"), str(processes)).splitlines()
                    side += [[float(word) for word in line.split()] for line in lines]
            without, guard, strict = ([statistics.median(column) for column in zip(*side)] for side in rows)
            # The guard and a cap run the same code within the lease, so they differ only by the noise.
            musts = (strict[0] - without[0] <= most_ns and guard[0] <= 1.05 * strict[0], None,
                     strict[2] <= 1.05 * without[2])
            for call, must, *figures in zip(("Allocation and free", "The same from a pool", "Kernel launch"),
                                            musts, without, guard, strict):
                yield Row(f"{call} in {processes} process(es) (--no-cap / guard / --cap)",
                          " / ".join(f"{figure:.1f}" for figure in figures) + " ns", must)


def year_of_usage() -> Iterator[Row]:
    """A million leases of 20 users and 2,000 names on 8 cards, written straight into the broker's table."""
    with fresh() as bench:
        bench.output(BERTH, "history")
        bench.output(BERTH, "broker", "stop")
        with closing(sqlite3.connect(bench.folder / "history.db", timeout=30)) as store, store:
            store.execute("""
                WITH RECURSIVE jobs(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM jobs WHERE n < 1000000)
                INSERT INTO leases SELECT ?1 + n * 31000, n, ?1 + n * 31000 - 900000, ?1 + n * 31000 - 960000, 1 + n % 2,
                    8e9, 5e9, 1000 + n % 20, 'experiment-' || (n / 500) || '[' || (n % 500) || ']', ?2 || (n % 8), 8e9, n,
                    0, 0, NULL, 6e9, 0, 0, n % 2, '', ?3, NULL, NULL, NULL, NULL, NULL, NULL FROM jobs""",
                          (int(time.time() - 360 * 86400) * 1000, UUID[:-1], ",".join(["5722"] * 28)))
        for words in (*(["usage", "--since", "366d", "--by", by] for by in ("user", "name", "device", "day")), ["history"]):
            times = []
            for _ in range(5):
                began = time.perf_counter()
                bench.output(BERTH, *words)
                times.append(time.perf_counter() - began)
            yield Row(f"`{' '.join(words)}` of a million", f"{statistics.median(times):.2f} s", statistics.median(times) < 1)


def one_preemption(bench: Bench, client: socket.socket) -> tuple[int, int]:
    """From a request to the victim's signal, and from the victim's exit to the start of a waiting job."""
    with bench.start("preemptible", STAMP, "preempt") as victim:
        assert victim.stdout is not None
        victim.stdout.readline()
        asked = time.monotonic_ns()
        client.sendall(b'{"v": 1, "op": "acquire", "token": 1}\n')
        signalled = int(victim.stdout.readline())
        client.sendall(b'{"v": 1, "op": "withdraw", "token": 1}\n')
        client.recv(1 << 16)
        with bench.start("berth", STAMP) as waiter:
            time.sleep(0.02)
            exited = int(victim.communicate()[0])
            return signalled - asked, int(waiter.communicate()[0]) - exited


def preemption() -> Iterator[Row]:
    with fresh() as bench, socket.socket(socket.AF_UNIX) as client:
        client.connect(str(bench.folder / "broker.sock"))
        bench.wrappers["preemptible"] = ["sh", "-c", 'exec "$@" 2>/dev/null', "sh", BERTH, "run", "--preemptible",
                                         "--preempt-signal", "USR1", "--"]
        samples = [one_preemption(bench, client) for _ in range(200)]
    measures = ("a request to the victim's signal", "the victim's exit to the waiter's start")
    for measure, times in zip(measures, zip(*samples)):
        median, p99 = statistics.median(times) / 1e6, statistics.quantiles(times, n=100)[-1] / 1e6
        yield Row(f"{measure} (median / p99 of 200)", f"{median:.2f} / {p99:.2f} ms", median < 10)


MEASURES: list[Callable[[], Iterator[Row]]] = [start_up, hand_over, throughput, release_cost, idle_memory, waiting_cpu,
                                               board, pressure_check, fault_to_refusal, controller, cap, preemption,
                                               year_of_usage]


def report(measures: list[Callable[[], Iterator[Row]]]) -> int:
    if not shutil.which("tsp") or not os.path.exists(PROBE):
        sys.exit("run `scripts/install-deps --bench` and `scripts/test` first")
    # Inside a git repository, each submitted job would also run `git status`, and be timed by that repository's size.
    os.chdir("/")
    verdicts = {True: "met", False: "MISSED", None: ""}
    print("| Measure | Result | Must | Aim |\n| --- | --- | --- | --- |")
    missed = False
    for measure in measures:
        if measure.__name__ in sys.argv[2:] or len(sys.argv) <= 2:
            for row in measure():
                print(f"| {row.measure} | {row.result} | {verdicts[row.must]} | {verdicts[row.aim]} |", flush=True)
                missed = missed or row.must is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(report(MEASURES))
