"""Calls the `berth` program, so that an option means here just what it means there."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from typing import Any, Iterable, Mapping

from . import _native
from ._errors import BY_CODE, BerthError, InvalidError, UnavailableError

# A number for these is of bytes or of seconds, as in `reserve`. The command line would take 8 for 8 GiB.
_SIZES = ("vram", "vram_max", "ram", "card_size")
_TIMES = ("time_limit", "timeout", "preempt_grace", "ready_timeout", "node_wait")
_REPEATED = ("sbatch", "param_file")


def program() -> str:
    found = _native.own_program("berth") or shutil.which("berth")
    if not found:
        raise UnavailableError("the berth program was not found; install gpu-berth with pip, or put it on PATH")
    return found


def _text(name: str, value: Any) -> str:
    if name in _SIZES and not isinstance(value, str):
        return os.fsdecode(_native.encode_size(value, name) or b"")
    if name in _TIMES and isinstance(value, (int, float)):
        return f"{round(value * 1000)}ms"
    if isinstance(value, range) and value.step > 0 and value:
        return f"{value[0]}-{value[-1]}" + (f":{value.step}" if value.step > 1 else "")
    if isinstance(value, (list, tuple, set, range)):
        return ",".join(_text(name, item) for item in value)
    return str(value)


def _param(name: str, values: Any) -> str:
    if isinstance(values, range) and values.step > 0 and values:
        return f"--param={name}={values[0]}..{values[-1]}:{values.step}"
    each = [values] if isinstance(values, str) or not isinstance(values, Iterable) else values
    return f"--param={name}=" + ",".join('"' + str(value).replace('"', '""') + '"' for value in each)


def options(named: Mapping[str, Any]) -> list[str]:
    """`time_limit=60` becomes `--time-limit=60000ms`, and `cap=True` becomes `--cap`."""
    words = []
    for name, value in named.items():
        option = "--" + name.replace("_", "-")
        if value is None or value is False:
            continue
        if name == "params":
            words += [_param(*pair) for pair in value.items()]
        elif value is True:
            words.append(option)
        elif name in _REPEATED and isinstance(value, (list, tuple)):
            words += [f"{option}={item}" for item in value]
        else:
            words.append(f"{option}={_text(name, value)}")
    return words


def job_ids(ids: int | Iterable[int]) -> str:
    return _text("ids", ids if isinstance(ids, (int, range)) else list(ids))


def refusal(stderr: str) -> BerthError | None:
    for code, message in re.findall(r"^berth: ([a-z_]+): (.*)$", stderr, re.MULTILINE):
        if code in BY_CODE:
            return BY_CODE[code](message)
    return None


def call(*words: str, cwd: str | os.PathLike[str] | None = None,
         env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([program(), *words], cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True,
                          encoding="utf-8", errors="replace")
    if done.returncode != 0:
        raise refusal(done.stderr) or InvalidError(done.stderr.strip().removeprefix("berth: "))
    return done
