"""Notices a thread that waits for a lease of its own, as when a notebook's cell is run again."""

from __future__ import annotations

import re
import weakref

from ._lease import Lease
from ._records import Progress

# The thread that took each lease, or its task: the tasks of one thread may well wait for one another.
_takers: weakref.WeakKeyDictionary[Lease, weakref.ref[object]] = weakref.WeakKeyDictionary()


def note_taken(lease: Lease, taker: object) -> None:
    _takers[lease] = weakref.ref(taker)


def own_leases(taker: object) -> list[Lease]:
    leases = [reference() for reference in _takers.keyrefs()]
    return [lease for lease in leases if lease is not None and _takers[lease]() is taker and lease.is_held]


def explain(progress: Progress, taker: object) -> str | None:
    """A message, if the taker's own leases are what it waits for."""
    named = re.findall(r"\bL\d+\b", progress.detail)
    own = [lease for lease in own_leases(taker) if lease.id in named or progress.reason == "quota"]
    if not own:
        return None
    held = sum(lease.bytes for lease in own)
    lacking = (progress.wanted_bytes or 0) - (progress.available_bytes or 0)
    # It can start beside its own leases if the others' are enough, and it has to wait for those in any case.
    if progress.reason != "quota" and held < lacking <= progress.reserved_bytes - held:
        return None
    ids = ", ".join(lease.id for lease in own)
    return (f"this waits for memory that the same thread holds as {ids}, so it may wait until its time-out; "
            "release that lease first, or use lease.resize()")
