"""Runs each call in a fresh process, under a lease of its own."""

from __future__ import annotations

import concurrent.futures
import operator
import os
import pickle
import sys
import threading
import weakref
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Callable, Iterable, Iterator, Literal

from . import _command_line, _pickling
from ._call import REPORT_START, Call, Order
from ._errors import InvalidError

_executors: weakref.WeakSet[Executor] = weakref.WeakSet()


def _withdraw_calls_if_interrupted() -> None:
    """Python waits for every pending call before it exits, and would do so even after a Ctrl-C that nobody caught."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        for executor in list(_executors):
            executor._withdraw_calls()


def _check_holds_only_a_report(path: str | os.PathLike[str]) -> None:
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(len(REPORT_START)) not in (b"", REPORT_START.encode()):
                raise InvalidError(f"report={path!r} has content that would be lost; name another file, "
                                   "or add overwrite=True")


@dataclass(frozen=True)
class _Mapped:
    """The function of a `map`, and how many of its calls may run at once. `berth run` divides the cores among them."""

    function: Callable[..., Any]
    at_once: int

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


class Executor(concurrent.futures.Executor):
    """Each call is a `berth run` of a fresh Python process, so calls spread over all GPUs, several to each.

    The keywords are the options of `berth run`, such as `vram="8G"`, `cap=True` or `time_limit=600`. By default a call
    waits for its memory without limit, and can be cancelled until it has it. With cloudpickle installed, a function may
    be a closure or come from a notebook. At most `max_workers` calls run or wait at the broker; the rest wait here.
    """

    def __init__(self, vram: str | int | None = None, *, max_workers: int = 64, **options: Any) -> None:
        # Each call needs a report of its own, so the user's file gets a copy.
        self._report = options.pop("report", None)
        if self._report and not options.pop("overwrite", False):
            _check_holds_only_a_report(self._report)
        self._options = _command_line.options({"vram": vram, "timeout": "none", **options})
        self._max_workers = max_workers
        self._threads = concurrent.futures.ThreadPoolExecutor(max_workers, thread_name_prefix="berth-call")
        # Re-entrant, since a signal handler may shut the executor down.
        self._lock = threading.RLock()
        # Oldest first.
        self._unfinished: dict[Call, None] = {}
        if not _executors:
            # concurrent.futures waits in such a hook, before any function of atexit runs. The newest hook runs first.
            threading._register_atexit(_withdraw_calls_if_interrupted)  # type: ignore[attr-defined]
        _executors.add(self)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> concurrent.futures.Future[Any]:
        environment = dict(os.environ)
        if isinstance(function, _Mapped):
            environment["BERTH_CALLS_AT_ONCE"] = str(function.at_once)
            function = function.function
        name = getattr(getattr(function, "func", function), "__name__", "call")
        message = pickle.dumps((sys.path, _pickling.pack_work((function, arguments, keywords))))
        call = Call(Order(name, self._options, self._report, os.getcwd(), environment, message))
        try:
            with self._lock:
                self._unfinished[call] = None
                self._threads.submit(self._carry_out, call)
        except BaseException:
            call.cancel()
            self._unfinished.pop(call, None)
            raise
        return call

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any], **keywords: Any) -> Iterator[Any]:
        at_once = min([self._max_workers, *(operator.length_hint(each, self._max_workers) for each in iterables)])
        return super().map(_Mapped(fn, at_once), *iterables, **keywords)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        try:
            with self._lock:
                self._threads.shutdown(wait=False)
            if cancel_futures:
                self._withdraw_calls()
            self._threads.shutdown(wait)
        except KeyboardInterrupt:
            self._withdraw_calls()
            raise

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 traceback: TracebackType | None) -> Literal[False]:
        self.shutdown(cancel_futures=isinstance(error, KeyboardInterrupt))
        return False

    def _carry_out(self, call: Call) -> None:
        try:
            call.carry_out(on_interrupt=self._withdraw_calls)
        finally:
            self._unfinished.pop(call, None)

    def _withdraw_calls(self) -> None:
        """Cancels every call that has no lease yet. The newest go first, so that none takes the place of an older one."""
        for call in reversed(self._unfinished.copy()):
            call.cancel()
