"""An exception for each error code, and the warnings."""

from __future__ import annotations

import inspect
import warnings
from typing import ClassVar


class BerthError(Exception):
    """A refusal. The message has the value, the cause and the remedy."""

    #: As in berth's messages and JSON.
    code: ClassVar[str] = "system"
    #: True if the same request may succeed later, unchanged.
    is_temporary: ClassVar[bool] = False
    #: Where a `gpu_in_use` came from: "admission" or "placement".
    stage: str | None = None
    #: Seconds until it is worth trying again, if that is known.
    retry_after: float | None = None


class BusyError(BerthError):
    """It does not fit now, and the caller would not wait."""

    code = "busy"
    is_temporary = True


class TimedOutError(BerthError):
    """The wait ran out."""

    code = "timed_out"
    is_temporary = True


class QueueFullError(BerthError):
    """Too many requests or connections."""

    code = "queue_full"
    is_temporary = True


class GpuInUseError(BerthError):
    """Someone outside berth is using the GPU."""

    code = "gpu_in_use"
    is_temporary = True


class NoHealthyDeviceError(BerthError):
    """Every device that could hold it is fenced."""

    code = "no_healthy_device"
    is_temporary = True


class NeverFitsError(BerthError):
    """No allowed device is large enough, even when empty."""

    code = "never_fits"


class InvalidError(BerthError, ValueError):
    """A bad value, option, config or message."""

    code = "invalid"


class CancelledError(BerthError):
    """The request was cancelled, as by `berth cancel`."""

    code = "cancelled"


class ClosedError(BerthError):
    """The broker was stopped, or the lease released."""

    code = "closed"


class DeniedError(BerthError):
    """It belongs to another user."""

    code = "denied"


class NoDeviceError(BerthError):
    """No such device, or its driver failed."""

    code = "no_device"


class NotFoundError(BerthError):
    """No such lease or request."""

    code = "not_found"


class UnavailableError(BerthError):
    """The broker cannot be reached or started."""

    code = "unavailable"


class SystemFailureError(BerthError):
    """The operating system refused something."""

    code = "system"


class WouldDeadlockError(BerthError):
    """Leases that grow could only wait for one another."""

    code = "would_deadlock"


class PreemptedError(BerthError):
    """An Executor's call had to make way for another job."""

    code = "preempted"
    is_temporary = True


class CallFailedError(RuntimeError):
    """An Executor's call or a Hydra trial did not finish: it crashed, or berth ended it, as for a time limit."""

    #: As `berth run` gave it; negative for a signal.
    exit_status = 0


class SelfWaitWarning(RuntimeWarning):
    """A thread waits for memory that a lease of its own holds."""


class DeviceChoiceWarning(RuntimeWarning):
    """The lease's device is not the one that CUDA will use by default."""


def warn_caller(message: str, category: type[Warning]) -> None:
    """The warning points at the caller's own line, however deep in this package it arises."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


BY_CODE = {error.code: error for error in BerthError.__subclasses__()}
