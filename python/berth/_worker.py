"""The process of one call of an Executor. It is run as a script, and imports berth once it has the caller's sys.path.

The worker tells the caller on a socket that it has its lease. The caller then sends the order, or hangs up if the call
was cancelled. The worker answers with one pickled reply. No file is written, so nothing is left if either is killed.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import socket
import sys
from types import FrameType

# The descriptors of the caller's stderr and of the socket, with a colon between them.
DESCRIPTORS = "BERTH_CALL"
# What the worker sends to ask for its order.
HAS_LEASE = b"\n"


class _InterruptHandler:
    """Does what Python's own handler does, and remembers it, since the call may catch the KeyboardInterrupt."""

    was_called = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.was_called = True
        signal.default_int_handler(number, frame)


def _carry_out(call: bytes) -> tuple[str | None, bytes]:
    """Returns no traceback and the pickled result, or a traceback and the pickled exception.

    A process that the call forked comes here too when it ends, and must not answer for the call.
    """
    from berth import _pickling

    worker = os.getpid()
    try:
        function, arguments, keywords = _pickling.unpack_work(call)
        result = function(*arguments, **keywords)
        if os.getpid() != worker:
            raise SystemExit
        return None, _pickling.pack_result(result)
    except BaseException as error:
        if os.getpid() != worker:
            raise
        return _pickling.pack_failure(error)


def _serve(caller: socket.socket) -> None:
    caller.set_inheritable(False)
    try:
        caller.sendall(HAS_LEASE)
        with caller.makefile("rb") as orders:
            sys.path[:], call = pickle.load(orders)
    except (ConnectionError, EOFError, pickle.UnpicklingError):
        raise SystemExit(1) from None
    interrupts = _InterruptHandler()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupts)
    trace, outcome = _carry_out(call)
    # If the caller has gone, berth is ending this process already.
    with contextlib.suppress(ConnectionError):
        caller.sendall(pickle.dumps((trace, outcome, interrupts.was_called)))
    raise SystemExit(trace is not None)


def _main() -> None:
    stderr, link = map(int, os.environ.pop(DESCRIPTORS).split(":"))
    os.dup2(stderr, 2)
    os.close(stderr)
    with socket.socket(fileno=link) as caller:
        _serve(caller)


if __name__ == "__main__":
    _main()
