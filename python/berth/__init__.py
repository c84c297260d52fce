"""Share GPUs without running out of memory.

    with berth.reserve("8G") as lease:
        model.cuda()
"""

from ._broker import reclaimed_leases, status
from ._errors import (BerthError, BusyError, CallFailedError, CancelledError, ClosedError, DeniedError, DeviceChoiceWarning,
                      GpuInUseError, InvalidError, NeverFitsError, NoDeviceError, NoHealthyDeviceError, NotFoundError,
                      PreemptedError, QueueFullError, SelfWaitWarning, SystemFailureError, TimedOutError, UnavailableError,
                      WouldDeadlockError)
from ._executor import Executor
from ._lease import Lease
from ._native import version as _version
from ._queue import cancel, jobs, logs, submit, wait
from ._records import Device, Phase, Pressure, PressureChange, Progress, ReclaimedLease
from ._reservation import Reservation, reserve
from ._wait import wait_bound

__version__ = _version()
__all__ = [
    "reserve", "status", "reclaimed_leases", "wait_bound", "Reservation", "Lease",
    "submit", "jobs", "wait", "cancel", "logs", "Executor",
    "Device", "Phase", "Pressure", "PressureChange", "Progress", "ReclaimedLease", "DeviceChoiceWarning",
    "BerthError", "BusyError", "CancelledError", "ClosedError", "DeniedError", "GpuInUseError", "InvalidError",
    "NeverFitsError", "NoDeviceError", "NoHealthyDeviceError", "NotFoundError", "QueueFullError", "SystemFailureError",
    "TimedOutError", "UnavailableError", "WouldDeadlockError", "CallFailedError", "PreemptedError", "SelfWaitWarning",
]
