#!/usr/bin/env python3
"""Measures what `berth top` and `berth web` cost with 8 devices, 200 jobs and 10,000 waiters, on the fake driver.

Usage: bench/views.py [BUILD_FOLDER]      Exits with 1 if a view adds 3% of a core or more, or is slow to answer.
"""

import fcntl
import json
import os
import pty
import select
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

BUILD = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve()
BERTH = str(BUILD / "bin/berth")
DEVICES, JOBS, WAITERS = 8, 200, 10_000
ROUNDS, ROUND_SECONDS = 7, 5
MOST_PERCENT = 3
# What a person takes for an instant.
SLOWEST_MS = 100


def drain(read: Callable[[], bytes]) -> None:
    def run() -> None:
        try:
            while read():
                pass
        except (OSError, HTTPException):
            pass
    threading.Thread(target=run, daemon=True).start()


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def percent_of_a_core(*pids: int) -> list[float]:
    before, began = [cpu_seconds(pid) for pid in pids], time.monotonic()
    time.sleep(ROUND_SECONDS)
    return [100 * (cpu_seconds(pid) - earlier) / (time.monotonic() - began) for pid, earlier in zip(pids, before)]


def times_ms(action: Callable[[], object], count: int = 10, pause: float = 0.05) -> list[float]:
    times = []
    for _ in range(count):
        time.sleep(pause)
        began = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - began))
    return times


class Host:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        cards = [f"gpu uuid=GPU-{index} name=Fake total={80 << 30} bus={index + 1}\n" for index in range(DEVICES)]
        (folder / "state").write_text("driver\n" + "".join(cards))
        (folder / "holders").touch()
        os.mkfifo(folder / "events")
        self.env = {"PATH": "/usr/bin:/bin", "BERTH_HOME": str(folder), "BERTH_BOARD": str(folder),
                    "FAKE_NVML_DIR": str(folder), "LANG": "C.UTF-8",
                    "LD_LIBRARY_PATH": str(BUILD / "tests/nvml"), "TERM": "xterm-256color"}
        self.broker: int = self.status()["broker"]["pid"]
        stack.callback(lambda: subprocess.run([BERTH, "broker", "stop", "--force"], env=self.env, capture_output=True))
        for number in range(JOBS):
            stack.enter_context(self.start("run", "--quiet", "--vram", "3G", "--name", f"job-{number}", "--", "sleep", "1h"))
        status = self.wait_for(lambda status: sum(lease["state"] == "running" for lease in status["leases"]) == JOBS)
        (folder / "holders").write_text("".join(f"{lease['pid']} {lease['devices'][0][4:]} {2 << 30} C\n"
                                                for lease in status["leases"]))
        queue = stack.enter_context(socket.socket(socket.AF_UNIX))
        queue.connect(str(folder / "broker.sock"))
        drain(lambda: queue.recv(1 << 20))
        for token in range(1, WAITERS + 1):
            queue.sendall(json.dumps({"v": 1, "op": "acquire", "token": token, "name": f"waiter-{token}",
                                      "bytes": (8 << 30) + (token << 20), "timeout_ms": None}).encode() + b"\n")
        self.wait_for(lambda status: status["waiting_count"] == WAITERS)

    def status(self) -> Any:
        return json.loads(subprocess.check_output([BERTH, "status", "--json"], env=self.env))

    def wait_for(self, test: Callable[[Any], object]) -> Any:
        for _ in range(120):
            if test(status := self.status()):
                return status
            time.sleep(0.5)
        sys.exit("The broker did not take the load.")

    @contextmanager
    def start(self, *arguments: str, stdin: int = subprocess.DEVNULL, **popen: Any) -> Iterator["subprocess.Popen[bytes]"]:
        with subprocess.Popen([BERTH, *arguments], env=self.env, stdin=stdin, **popen) as process:
            try:
                yield process
            finally:
                process.terminate()


def measure_top(host: Host, answers_ms: dict[str, list[float]], scrolled: bool) -> list[float]:
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 60, 200, 0, 0))

    def read_until(text: bytes) -> bytes:
        seen = b""
        while text not in seen:
            if not select.select([ours], [], [], 30)[0]:
                sys.exit(f"berth top did not draw {text!r}.")
            seen += os.read(ours, 1 << 16)
        return seen

    def ask_and_think_again() -> None:
        os.write(ours, b"c")
        read_until(b"y/N")
        os.write(ours, b"n")
        read_until(b"alone")

    with host.start("top", stdin=theirs, stdout=theirs, start_new_session=True) as top:
        os.close(theirs)
        read_until(b"10000")
        # End, then Ctrl-L for the whole screen.
        while scrolled and os.write(ours, b"G\f") and b"-1000 of 10000" not in read_until(b"leases/queue"):
            time.sleep(0.05)
        answers_ms["top: a key to the screen"] += [both / 2 for both in times_ms(ask_and_think_again)]
        drain(lambda: os.read(ours, 1 << 16))
        return percent_of_a_core(host.broker, top.pid)


def measure_web(host: Host, answers_ms: dict[str, list[float]]) -> list[float]:
    with host.start("web", "--listen", "0", stderr=subprocess.PIPE) as web:
        assert web.stderr
        address = web.stderr.readline().decode().split("/")[2]

        def get(path: str) -> HTTPResponse:
            connection = HTTPConnection(address, timeout=30)
            connection.request("GET", path)
            response = connection.getresponse()
            assert response.status == 200
            return response

        def open_page() -> None:
            with get("/v1/live") as stream:
                next(line for line in stream if b'"waiting_count":10000' in line)

        answers_ms["web: a new page to its first status"] += times_ms(open_page)
        answers_ms["web: /v1/gate"] += times_ms(lambda: get("/v1/gate").read())
        # A second apart, as from the keenest Prometheus: berth web slows down a client that asks without a pause.
        answers_ms["web: /metrics"] += times_ms(lambda: get("/metrics").read(), 2, pause=1)
        page = get("/v1/live")
        drain(lambda: page.read1(1 << 20))
        return percent_of_a_core(host.broker, web.pid)


def main() -> int:
    alone: list[float] = []
    rounds: dict[str, list[list[float]]] = {"top": [], "top, scrolled,": [], "web": []}
    answers_ms: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="berth-bench-") as folder, ExitStack() as stack:
        host = Host(Path(folder), stack)
        for _ in range(ROUNDS):
            alone += percent_of_a_core(host.broker)
            rounds["top"].append(measure_top(host, answers_ms, scrolled=False))
            rounds["top, scrolled,"].append(measure_top(host, answers_ms, scrolled=True))
            rounds["web"].append(measure_web(host, answers_ms))
    print(f"The broker alone: {statistics.median(alone):.2f}% of a core")
    is_met = all(statistics.median(times) < SLOWEST_MS for times in answers_ms.values())
    for view, figures in rounds.items():
        in_broker = max(statistics.median(broker - base for (broker, _), base in zip(figures, alone)), 0)
        own = statistics.median(own for _, own in figures)
        print(f"{view} adds {own + in_broker:.2f}% of a core: {own:.2f}% its own, {in_broker:.2f}% in the broker")
        is_met = is_met and own + in_broker < MOST_PERCENT
    for name, milliseconds in answers_ms.items():
        print(f"{name}: {statistics.median(milliseconds):.1f} ms")
    print(f"Under {MOST_PERCENT}% and {SLOWEST_MS} ms: {'met' if is_met else 'MISSED'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
