"""`reserve`, and the ways to use what it returns."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import threading
import time
import warnings
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Iterator, Sequence, TypeVar, cast

from . import _cuda, _environment, _notebook, _self_wait
from ._errors import DeviceChoiceWarning, InvalidError, SelfWaitWarning, warn_caller
from ._lease import Lease, OnPressure
from ._native import Handle, encode, encode_size, lib, whole_number
from ._records import Progress
from ._wait import DEFAULT_REPORTS, DEFAULT_TIMEOUT, OnProgress, Wait, nanoseconds

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Options:
    timeout: float | None
    on_progress: OnProgress | None
    reports: tuple[float, float]
    on_pressure: OnPressure | None
    profile: bool
    set_env: bool


def _warn_of_device(lease: Lease) -> None:
    if _cuda.is_initialised():
        cause = "CUDA was initialised before the device was chosen"
        remedy = "reserve before the first CUDA call, torch.cuda.is_available() included"
    else:
        cause, remedy = "an earlier lease has chosen this process's devices", "release that one first"
    index = lease.cuda_index
    other_remedy = "" if index is None else f", or use cuda:{index} (lease.cuda_index)"
    warn_caller(f"{cause}, so its default device may not be {lease.id}'s GPU {lease.device.index}; {remedy}{other_remedy}",
                DeviceChoiceWarning)


class _Attempt:
    """One wait for a lease."""

    def __init__(self, request: Handle, options: _Options, timeout: float | None, taker: object) -> None:
        self._taker = taker
        self._request = request
        self._options = options
        self._began = time.monotonic()
        self._timeout = timeout
        self._device_lists = _environment.device_lists()
        self._has_warned = False
        needs_reports = options.on_progress or _self_wait.own_leases(taker)
        self.wait = Wait(timeout, self._on_progress if needs_reports else None, options.reports, options.profile)

    def _on_progress(self, progress: Progress) -> None:
        if not self._has_warned and (message := _self_wait.explain(progress, self._taker)):
            self._has_warned = True
            warn_caller(message, SelfWaitWarning)
        if self._options.on_progress:
            self._options.on_progress(progress)

    def reserve(self) -> Lease:
        handle = Handle(lib.berth_lease_free)
        lib.berth_reserve(self._request, self.wait.handle, handle.output)
        return Lease(handle, self.wait.profile() if self._options.profile else {})

    def accept(self, lease: Lease) -> bool:
        """False, having released it, if another lease hid its card during the wait."""
        try:
            if self._options.set_env:
                _environment.apply(lease._key, lease._variables)
                if not _environment.shows_only(lease._variables):
                    if lease.cuda_index is None and _environment.device_lists() != self._device_lists:
                        lease.release()
                        return False
                    _warn_of_device(lease)
            if self._options.on_pressure:
                lease.on_pressure(self._options.on_pressure)
            _self_wait.note_taken(lease, self._taker)
            return True
        except BaseException:
            lease.release()
            raise

    def next(self) -> _Attempt:
        # A time-out that is used up stays above zero, to be reported as one and not as `busy`.
        left = self._timeout and max(self._timeout - (time.monotonic() - self._began), 0.001)
        return _Attempt(self._request, self._options, left, self._taker)


class Reservation:
    """A request that has not been made yet. `with`, `async with`, `acquire` or a decorated call makes it."""

    def __init__(self, request: Handle, options: _Options) -> None:
        self._request = request
        self._options = options
        self._was_used = False
        self._entered = threading.Lock()
        self._lease: Lease | None = None

    def acquire(self) -> Lease:
        """Waits for a lease, which lasts until it is released or dropped."""
        with self._first_attempt(threading.current_thread()) as attempt:
            while not attempt.accept(lease := attempt.wait.run(attempt.reserve, Lease.release)):
                attempt = attempt.next()
        return lease

    async def acquire_async(self) -> Lease:
        import asyncio  # Slow to import, and whoever calls this has done so already.

        with self._first_attempt(asyncio.current_task() or threading.current_thread()) as attempt:
            while not attempt.accept(lease := await attempt.wait.run_async(attempt.reserve, Lease.release)):
                attempt = attempt.next()
        return lease

    def __enter__(self) -> Lease:
        self._begin_block()
        try:
            self._lease = self.acquire()
            return self._lease
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        lease, self._lease = self._lease, None
        self._entered.release()
        if lease:
            lease.release()

    async def __aenter__(self) -> Lease:
        self._begin_block()
        try:
            self._lease = await self.acquire_async()
            return self._lease
        except BaseException:
            self.__exit__()
            raise

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def __call__(self, function: Function) -> Function:
        """Runs each call of the function under a lease of its own."""
        self._note_use()
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidError(f"{function!r} is a generator, which would run after its lease had ended; "
                               "put `with berth.reserve(...)` inside it")

        def leased(*arguments: Any, **keywords: Any) -> Any:
            with self.acquire():
                return function(*arguments, **keywords)

        async def leased_async(*arguments: Any, **keywords: Any) -> Any:
            with await self.acquire_async():
                return await function(*arguments, **keywords)

        wrapper: Callable[..., Any] = leased_async if inspect.iscoroutinefunction(function) else leased
        return cast(Function, functools.wraps(function)(wrapper))

    def __repr__(self) -> str:
        return "<berth.Reservation: `with` or acquire() takes a lease>"

    def __del__(self) -> None:
        if not self._was_used:
            warnings.warn("berth.reserve(...) was never used, so nothing was reserved; put it in a `with`, "
                          "or call its acquire()", RuntimeWarning, stacklevel=2)

    @contextlib.contextmanager
    def _first_attempt(self, taker: object) -> Iterator[_Attempt]:
        self._note_use()
        with _environment.users_own_lists() if self._options.set_env else contextlib.nullcontext():
            yield _Attempt(self._request, self._options, self._options.timeout, taker)

    def _note_use(self) -> None:
        self._was_used = True
        _notebook.forget(self)

    def _begin_block(self) -> None:
        if not self._entered.acquire(blocking=False):
            raise InvalidError("this reservation is already in a `with` block; call berth.reserve(...) for each block")


def _entries(what: str, value: str | int | Iterable[str | int]) -> list[bytes]:
    items: Iterable[str | int] = str(value).split(",") if isinstance(value, (str, int)) else value
    return [encode(what, str(item).strip()) for item in items]


def reserve(vram: str | int | None = None, *, gpus: int = 1, exclusive: bool = False,
            device: str | int | Sequence[str | int] | None = None, require: str | Sequence[str] = (),
            name: str | None = None, priority: int = 0, service: bool = False, ignore_gate: bool = False,
            group: str | None = None, ram: str | int | None = None, time_limit: float | None = None,
            timeout: float | None = DEFAULT_TIMEOUT, on_progress: OnProgress | None = None,
            reports: tuple[float, float] = DEFAULT_REPORTS, on_pressure: OnPressure | None = None,
            profile: bool = False, set_env: bool = True) -> Reservation:
    """Describes a lease, for `with`, `async with`, a decorator or `acquire()`.

    `vram` is "8G", "50%", a number of bytes, or None for a whole GPU. The arguments up to `ram` are the
    options of `berth run`. After `time_limit` seconds the lease is flagged as overdue, but not ended.
    `timeout` is in seconds: 0 tries once, and None waits without limit. `on_progress` is called
    when a wait begins, and then after pauses that double from `reports[0]` to `reports[1]` seconds.

    With `set_env`, os.environ points CUDA at the lease's devices for as long as it is held.
    """
    if callable(vram):
        raise InvalidError(f'{vram!r} is not a size; write the decorator as @berth.reserve("8G") or @berth.reserve()')
    request = Handle(lib.berth_request_free)
    lib.berth_request_new(request.output)
    lib.berth_request_set_vram(request, encode_size(vram))
    lib.berth_request_set_gpus(request, whole_number("gpus", gpus, 1))
    lib.berth_request_set_exclusive(request, bool(exclusive))
    for entry in _entries("device", () if device is None else device):
        lib.berth_request_add_device(request, entry)
    for entry in _entries("require", require):
        lib.berth_request_add_requirement(request, entry)
    # Left to the library, every script would be called "python3".
    script = os.path.basename(sys.argv[0]) if sys.argv and not sys.argv[0].startswith("-") else ""
    lib.berth_request_set_name(request, encode("name", script if name is None else name))
    lib.berth_request_set_group(request, encode("group", "" if group is None else group))
    lib.berth_request_set_priority(request, whole_number("priority", priority, -2**31))
    lib.berth_request_set_service(request, bool(service))
    lib.berth_request_set_ignore_gate(request, bool(ignore_gate))
    lib.berth_request_set_ram(request, encode_size(ram, "ram"))
    lib.berth_request_set_time_limit(request, nanoseconds("time_limit", time_limit))
    reservation = Reservation(request, _Options(timeout, on_progress, reports, on_pressure, profile, set_env))
    _notebook.watch(reservation, sys._getframe(1))
    return reservation
