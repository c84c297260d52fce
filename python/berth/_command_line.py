"""Calls the `berth` program, so that an option means here just what it means there."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from typing import Any, Callable, Iterable, Mapping

from . import _native
from ._errors import BY_CODE, BerthError, InvalidError, UnavailableError

# A number for these is of bytes or of seconds, as in `reserve`. The command line would take 8 for 8 GiB.
_SIZES = ("vram", "vram_max", "ram", "card_size")
_TIMES = ("time_limit", "timeout", "preempt_grace", "ready_timeout", "node_wait")
_REPEATED = ("sbatch", "param_file")
# The options whose names begin so take ranges of jobs, like 7-106. Only --array also takes a step.
_JOB_LISTS = ("ids", "after", "sweep")
# Linux limits an argument to 128 KiB, so the program reads its arguments from its standard input.
_READ_ARGUMENTS = "--read-arguments"


def program() -> str:
    found = _native.own_program("berth") or shutil.which("berth")
    if not found:
        raise UnavailableError("the berth program was not found; install gpu-berth with pip, or put it on PATH")
    return found


def word(value: Any) -> str:
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes))


def _text(name: str, value: Any) -> str:
    if name in _SIZES and not isinstance(value, str):
        return os.fsdecode(_native.encode_size(value, name) or b"")
    if name in _TIMES and isinstance(value, (int, float)):
        return f"{round(value * 1000)}ms"
    if isinstance(value, range) and value:
        if name == "array" and value.step > 0:
            return f"{value[0]}-{value[-1]}:{value.step}"
        if name.startswith(_JOB_LISTS) and abs(value.step) == 1:
            return "-".join(map(str, sorted({value[0], value[-1]})))
    if _is_list(value):
        return ",".join(text for item in value if (text := _text(name, item)) or not _is_list(item))
    return word(value)


def _param(name: str, values: Any) -> str:
    # The program's own ranges rise, and are of 32-bit numbers.
    if isinstance(values, range) and values and values.step > 0 and max(-values[0], values[-1], values.step) < 2**31:
        return f"--param={name}={values[0]}..{values[-1]}:{values.step}"
    each = values if _is_list(values) else [values]
    return f"--param={name}=" + ",".join('"' + word(value).replace('"', '""') + '"' for value in each)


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
        elif (text := _text(name, value)) or not name.startswith("after") or not _is_list(value):
            # An empty list of jobs to wait for is left out.
            words.append(f"{option}={text}")
    return words


def job_ids(ids: int | Iterable[int]) -> str:
    return _text("ids", ids)


def refusal(stderr: str) -> BerthError | None:
    for code, message in re.findall(r"^berth: ([a-z_]+): (.*)$", stderr, re.MULTILINE):
        if code in BY_CODE:
            return BY_CODE[code](message)
    return None


def _as_input(words: Iterable[str]) -> bytes:
    return b"".join(_native.encode("an argument", each) + b"\0" for each in words)


def call(*words: str, cwd: str | os.PathLike[str] | None = None, env: Mapping[str, str] | None = None) -> tuple[str, str]:
    """Returns what the program wrote to its standard output and to its standard error."""
    done = subprocess.run([program(), _READ_ARGUMENTS], cwd=cwd, env=env, input=_as_input(words), capture_output=True)
    output, errors = _native.decode(done.stdout), _native.decode(done.stderr)
    if done.returncode != 0:
        raise refusal(errors) or InvalidError(errors.strip().removeprefix("berth: "))
    return output, errors


def wait(words: Iterable[str], on_notice: Callable[[str], None]) -> None:
    """Runs `berth wait`, and passes on each line as it comes, since it may say why the jobs cannot start.

    The exit status is that of a job, so only a refusal or a signal means that the wait itself has failed.
    """
    arguments = _as_input(["wait", *words])
    with subprocess.Popen([program(), _READ_ARGUMENTS], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdin and process.stderr
        try:
            process.stdin.write(arguments)
            process.stdin.close()
            for line in map(_native.decode, process.stderr):
                if refused := refusal(line):
                    raise refused
                on_notice(line)
        except BaseException:
            process.kill()
            raise
    if process.returncode < 0:
        raise UnavailableError(f"`berth wait` was ended by signal {-process.returncode}; the jobs go on, so wait again")
