"""Tells a user of IPython or Jupyter about a reservation that a cell has left unused.

In a script, the reservation says so itself when it is dropped. A notebook keeps it for ever, in a variable or in `Out`.
"""

from __future__ import annotations

import sys
import warnings
import weakref
from types import FrameType

# The file and the line in which each was made.
_unused: weakref.WeakKeyDictionary[object, tuple[str, int]] = weakref.WeakKeyDictionary()


def watch(reservation: object, caller: FrameType) -> None:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if shell := get_shell and get_shell():
        _unused[reservation] = (caller.f_code.co_filename, caller.f_lineno)
        if _tell_of_unused not in shell.events.callbacks["post_run_cell"]:
            shell.events.register("post_run_cell", _tell_of_unused)


def forget(reservation: object) -> None:
    _unused.pop(reservation, None)


def _tell_of_unused(result: object) -> None:
    places = sorted(set(_unused.values()))
    _unused.clear()
    for file, line in places:
        # Unlike warn(), this warns again when the cell is run again.
        warnings.warn_explicit("berth.reserve(...) has reserved nothing yet; write `lease = berth.reserve(...).acquire()`, "
                               "or put it in a `with`", RuntimeWarning, file, line)
