"""One call of an Executor: its future, and the `berth run` that carries it out."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Callable

from . import _command_line, _pickling, _worker
from ._errors import CallFailedError

# `berth run` ends its wait, or its whole job, when the process with this pid ends or sends it TERM.
_CALLER = "BERTH_CALLER"
REPORT_START = '{"lease":'
_READ_BYTES = 1 << 18


@dataclass(frozen=True)
class Order:
    """All that a call needs, as it was when the call was submitted."""

    #: The function's name, which makes `vram="auto"` learn a size for each function.
    name: str
    #: The options of `berth run`.
    options: list[str]
    #: The file that the user gave as `report`.
    report: str | os.PathLike[str] | None
    folder: str
    environment: dict[str, str]
    #: The pickle that the worker reads.
    message: bytes


class _Ending:
    """What a `berth run` and its worker left behind."""

    def __init__(self, status: int, messages: bytes, reply: bytes) -> None:
        self.status = status
        lines = messages.decode(errors="replace").splitlines()
        #: The JSON of --report. There is none if no lease was granted, or if `berth run` was killed.
        self.report = next((line for line in lines if line.startswith(REPORT_START)), None)
        self._said = "\n".join(line for line in lines if line is not self.report)
        self._ended_by = json.loads(self.report)["ended_by"] if self.report else None
        try:
            self._trace, self._outcome, got_interrupt = pickle.loads(reply)
        except (EOFError, pickle.UnpicklingError):
            self._trace, self._outcome, got_interrupt = None, None, False
        #: Whether Ctrl-C reached it. A preemption can send the same signal.
        self.was_interrupted = self._ended_by in (None, "itself") and (got_interrupt or status == -signal.SIGINT)

    def result(self, name: str) -> Any:
        # A call that berth ended may have caught the signal, and returned or raised with its work half done.
        if self._outcome is None or self._ended_by != "itself":
            failure = CallFailedError(f"{name} did not finish, and ended with status {self.status}. {self._said}".strip())
            failure.exit_status = self.status
            raise _command_line.refusal(self._said) or failure
        if self._trace is None:
            return pickle.loads(self._outcome)
        raise _pickling.unpack_failure(self._trace + self._said, self._outcome)


class Call(Future[Any]):
    """A future that stays pending, and so can be cancelled, until its worker has a lease."""

    def __init__(self, order: Order) -> None:
        super().__init__()
        self._order: Order | None = order
        self._lock = threading.RLock()
        self._may_run: bool | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        self._leave_pending()
        self._order = None
        if process := self._process:
            process.terminate()
        return True

    def carry_out(self, on_interrupt: Callable[[], None]) -> None:
        """Returns when the future is done. The calling thread must live until then, since berth watches it."""
        order, self._order = self._order, None
        if order is None or self.cancelled():
            return
        try:
            ending = self._run(order)
            if ending.was_interrupted:
                on_interrupt()
            if order.report and ending.report:
                Path(order.folder, order.report).write_text(ending.report + "\n")
            if self._leave_pending():
                self.set_result(ending.result(order.name))
        except BaseException as error:
            if self._leave_pending():
                self.set_exception(error)

    def _leave_pending(self) -> bool:
        """Marks the future as running and returns True, or tells wait() and as_completed() that it is cancelled."""
        with self._lock:
            if self._may_run is None:
                self._may_run = self.set_running_or_notify_cancel()
            return self._may_run

    def _run(self, order: Order) -> _Ending:
        command = [_command_line.program(), "run", "--quiet", "--paced", f"--name={order.name}", *order.options,
                   "--report=/dev/stderr", "--", sys.executable, _worker.__file__, order.name]
        link, workers_link = socket.socketpair()
        with link:
            # berth's own messages go to a pipe, and the worker takes up this process's stderr again.
            with workers_link, open(os.dup(2), "wb") as stderr:
                # Both ends must wait without limit, whatever socket.setdefaulttimeout() was given.
                link.setblocking(True)
                workers_link.setblocking(True)
                passed = [stderr.fileno(), workers_link.fileno()]
                environment = {**order.environment, _CALLER: str(os.getpid()),
                               _worker.DESCRIPTORS: ":".join(map(str, passed))}
                self._process = process = subprocess.Popen(command, cwd=order.folder, env=environment, pass_fds=passed,
                                                           stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
            with process:
                assert process.stderr is not None
                try:
                    # cancel() may have come before there was a process to end.
                    if self.cancelled():
                        process.terminate()
                    messages, reply = self._converse(process.stderr, link, order.message)
                except BaseException:
                    process.terminate()
                    raise
        return _Ending(process.returncode, messages, reply)

    def _converse(self, stderr: IO[bytes], link: socket.socket, order: bytes) -> tuple[bytes, bytes]:
        """Returns berth's messages and the worker's reply, once `berth run` has ended.

        The end of the socket cannot be waited for, since a process that the call forked may keep it open.
        """
        messages, reply = bytearray(), bytearray()
        with selectors.PollSelector() as selector:
            selector.register(stderr, selectors.EVENT_READ, messages)
            selector.register(link, selectors.EVENT_READ, reply)
            while ready := selector.select(None if stderr in selector.get_map() else 0):
                for source, _ in ready:
                    try:
                        piece = os.read(source.fd, _READ_BYTES)
                    except ConnectionResetError:
                        piece = b""
                    if not piece:
                        selector.unregister(source.fileobj)
                    elif source.data is reply and not reply:
                        self._send_order(link, order)
                    source.data.extend(piece)
        return bytes(messages), bytes(memoryview(reply)[len(_worker.HAS_LEASE):])

    def _send_order(self, link: socket.socket, order: bytes) -> None:
        # If the worker has gone, the status of `berth run` will say why.
        with contextlib.suppress(ConnectionError):
            if self._leave_pending():
                link.sendall(order, socket.MSG_NOSIGNAL)
            link.shutdown(socket.SHUT_WR)
