"""berth.h, through ctypes, which releases the GIL for each call."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Callable, TypeVar

from ._errors import BY_CODE, BerthError, InvalidError

T = TypeVar("T")

FOREVER = 2**63 - 1
UNKNOWN_BYTES = 2**64 - 1
PHASES = ("connect", "device_read", "decide", "store", "wait")


class Progress(ctypes.Structure):
    _fields_ = [("attempt", c_uint32), ("elapsed_ns", c_int64), ("remaining_ns", c_int64), ("wanted_bytes", c_uint64),
                ("available_bytes", c_uint64), ("reserved_bytes", c_uint64), ("reason", c_char_p), ("detail", c_char_p)]


class Device(ctypes.Structure):
    _fields_ = [("id", c_char_p), ("kind", c_char_p), ("index", c_uint32), ("bytes", c_uint64), ("total_bytes", c_uint64)]


class Variable(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("value", c_char_p)]


class PressureChange(ctypes.Structure):
    _fields_ = [("previous", c_int), ("level", c_int), ("fraction", c_double), ("used_bytes", c_uint64),
                ("budget_bytes", c_uint64)]


class ReclaimedLease(ctypes.Structure):
    _fields_ = [("id", c_char_p), ("name", c_char_p), ("reason", c_char_p), ("uid", c_uint32), ("bytes", c_uint64),
                ("when_ns", c_int64)]


ProgressCallback = ctypes.CFUNCTYPE(None, POINTER(Progress), c_void_p)
PressureCallback = ctypes.CFUNCTYPE(None, POINTER(PressureChange), c_void_p)


def _raise_for(code: int) -> None:
    """Runs on the thread that made the call, which is where the library keeps the details."""
    if code == 0:
        return
    error = BY_CODE.get(decode(lib.berth_code_name(code)), BerthError)(decode(lib.berth_error_message()))
    error.stage = {1: "admission", 2: "placement"}.get(lib.berth_error_stage())
    error.retry_after = lib.berth_error_retry_after_ns() / 1e9 or None
    raise error


# The result, and then the parameters.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "free": (None, c_void_p),
    "code_name": (c_char_p, c_int),
    "error_message": (c_char_p,),
    "error_stage": (c_int,),
    "error_retry_after_ns": (c_int64,),
    "request_new": (_raise_for, c_void_p),
    "request_free": (None, c_void_p),
    "request_set_vram": (_raise_for, c_void_p, c_char_p),
    "request_set_gpus": (_raise_for, c_void_p, c_uint32),
    "request_set_exclusive": (_raise_for, c_void_p, c_int),
    "request_add_device": (_raise_for, c_void_p, c_char_p),
    "request_add_requirement": (_raise_for, c_void_p, c_char_p),
    "request_set_name": (_raise_for, c_void_p, c_char_p),
    "request_set_group": (_raise_for, c_void_p, c_char_p),
    "request_set_priority": (_raise_for, c_void_p, c_int),
    "request_set_service": (_raise_for, c_void_p, c_int),
    "request_set_ignore_gate": (_raise_for, c_void_p, c_int),
    "request_set_ram": (_raise_for, c_void_p, c_char_p),
    "request_set_time_limit": (_raise_for, c_void_p, c_int64),
    "wait_new": (_raise_for, c_void_p),
    "wait_free": (None, c_void_p),
    "wait_set_timeout": (_raise_for, c_void_p, c_int64),
    "wait_on_progress": (_raise_for, c_void_p, ProgressCallback, c_void_p),
    "wait_set_reports": (_raise_for, c_void_p, c_int64, c_int64),
    "wait_set_profiling": (_raise_for, c_void_p, c_int),
    "wait_profile": (_raise_for, c_void_p, c_int, c_void_p, c_void_p),
    "wait_cancel": (None, c_void_p),
    "wait_bound_ns": (c_int64, c_void_p),
    "reserve": (_raise_for, c_void_p, c_void_p, c_void_p),
    "lease_is_held": (c_int, c_void_p),
    "lease_id": (c_char_p, c_void_p),
    "lease_bytes": (c_uint64, c_void_p),
    "lease_devices": (_raise_for, c_void_p, c_void_p),
    "lease_environment": (_raise_for, c_void_p, c_void_p),
    "lease_resize": (_raise_for, c_void_p, c_char_p, c_void_p),
    "lease_on_pressure": (_raise_for, c_void_p, PressureCallback, c_void_p),
    "lease_release": (None, c_void_p),
    "lease_free": (None, c_void_p),
    "status_json": (_raise_for, c_void_p),
    "reclaimed_leases": (_raise_for, c_void_p),
    "set_broker_program": (_raise_for, c_char_p),
}


def _load() -> ctypes.CDLL:
    path = os.environ.get("BERTH_LIBRARY") or str(Path(__file__).with_name("libberth.so"))
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(f"cannot load berth's library: {error}; install gpu-berth with pip, "
                          "or set BERTH_LIBRARY to a libberth.so") from None
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, f"berth_{name}")
        function.restype, function.argtypes = result, parameters
    return library


lib = _load()


class Handle:
    """Owns what a constructor of the library makes. A call that is given it keeps it alive."""

    def __init__(self, free: Callable[[c_void_p], None]) -> None:
        self._free = free
        self._as_parameter_ = c_void_p()

    @property
    def output(self) -> Any:
        return ctypes.byref(self._as_parameter_)

    def __reduce__(self) -> str:
        raise TypeError("a lease belongs to its process and cannot be copied or pickled; pass lease.env or lease.device")

    def __del__(self) -> None:
        self._free(self._as_parameter_)


@functools.lru_cache(maxsize=None)
def own_program(name: str) -> str | None:
    """pip puts berth's programs among its scripts, which are not on PATH unless the environment is activated."""
    from importlib import metadata  # Slower to import than all the rest.

    for package in metadata.distributions(name="gpu-berth", path=[str(Path(__file__).parents[1])]):
        for file in package.files or ():
            if file.name == name and os.path.isfile(file.locate()):
                return os.path.realpath(file.locate())
    return None


@functools.lru_cache(maxsize=None)
def use_own_broker() -> None:
    if program := own_program("berthd"):
        lib.berth_set_broker_program(os.fsencode(program))


def version() -> str:
    return decode(lib.berth_version())


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def encode(what: str, text: str) -> bytes:
    if not isinstance(text, str) or "\0" in text:
        raise InvalidError(f"{what}={text!r} is not plain text; give a string without zero bytes")
    return os.fsencode(text)


def encode_size(vram: str | int | None, what: str = "vram") -> bytes | None:
    if vram is None:
        return None
    if isinstance(vram, str):
        return encode(what, vram)
    # On the command line a bare 8 is GiB, so a small number is surely not meant as bytes.
    if not isinstance(vram, int) or vram < 2**20:
        raise InvalidError(f'{what}={vram!r} is not a whole number of bytes, of 1 MiB or more; write a size like "8G"')
    return b"%dB" % vram


def whole_number(what: str, value: int, lowest: int) -> int:
    """ctypes would cut a larger one short, silently."""
    if not isinstance(value, int) or not lowest <= value < 2**31:
        raise InvalidError(f"{what}={value!r} is out of range; give a whole number like 1")
    return value


def read_list(row: type[ctypes.Structure], convert: Callable[[Any], T], function: Any, *arguments: Any) -> list[T]:
    """Calls a function whose last parameter returns a list."""
    memory = Handle(lib.berth_free)
    function(*arguments, memory.output)
    rows = ctypes.cast(memory._as_parameter_, POINTER(POINTER(row)))
    values: list[T] = []
    while rows[len(values)]:
        values.append(convert(rows[len(values)].contents))
    return values
