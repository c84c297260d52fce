"""Gives a berth a past, without running it."""

import json
import sqlite3
from contextlib import closing, contextmanager

from fake_driver import GIB, MIB
from harness import alive, until

DAY_MS = 86_400_000


@contextmanager
def history_store(berth):
    """The broker makes the file, and is then stopped so that it lets go of it."""
    berth.ok("history")
    broker = berth.broker_pid
    berth.ok("broker", "stop", "--force")
    until(lambda: not alive(broker))
    with closing(sqlite3.connect(berth.home / "history.db")) as store, store:
        yield store


def add_rows(berth, leases):
    with history_store(berth) as store:
        for number, given in enumerate(leases, 1):
            row = {"id": number, "started_ms": given["ended_ms"] - 1000, "outcome": 1, "mean_reserved": GIB, "uid": 0,
                   "devices": "a", "bytes": GIB, **given}
            row.setdefault("arrived_ms", row["started_ms"])
            store.execute(f"INSERT INTO leases ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", list(row.values()))


def released_line(lease, name, ended_ms):
    """A line of the first release's history: an FNV-1a checksum, and the lease."""
    text = json.dumps({"id": lease, "name": name, "uid": 0, "devices": ["a"], "bytes": GIB, "peak_bytes": MIB,
                       "arrived_ms": ended_ms - 1000, "started_ms": ended_ms - 1000, "ended_ms": ended_ms}).encode()
    checksum = 2_166_136_261
    for byte in text:
        checksum = (checksum ^ byte) * 16_777_619 % 2**32
    return b"%08x %s\n" % (checksum, text)
