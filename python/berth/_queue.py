"""Submitted jobs. Every keyword is passed on as an option of the command, which alone knows the options."""

from __future__ import annotations

import json
import os
from typing import Any, Iterable, Mapping, Optional, Sequence, Union

from . import _command_line
from ._errors import InvalidError, warn_caller

Ids = Optional[Union[int, Iterable[int]]]


def notices_in(stderr: str) -> list[str]:
    return [line.removeprefix("berth: ").removeprefix("warning: ") for line in stderr.splitlines()]


def _warnings_in(stderr: str) -> str:
    return "".join(line for line in stderr.splitlines(keepends=True) if line.startswith("berth: warning: "))


def _warn_of(stderr: str) -> None:
    for notice in notices_in(stderr):
        warn_caller(notice, RuntimeWarning)


def queue_command(argv: Sequence[Any], options: Mapping[str, Any], cwd: str | os.PathLike[str] | None = None,
                  env: Mapping[str, str] | None = None) -> tuple[range, str]:
    """Returns the numbers of the jobs, and what `berth submit` wrote to its standard error."""
    if options.get("dry_run"):
        raise InvalidError("dry_run queues no jobs to return; run `berth submit --dry-run` instead")
    numbers, stderr = _command_line.call("submit", *_command_line.options(options), "--", *map(_command_line.word, argv),
                                         cwd=cwd, env=env)
    first, _, last = numbers.strip().partition("-")
    return range(int(first), int(last or first) + 1), stderr


def submit(argv: Sequence[Any], *, params: Mapping[str, Any] | None = None, cwd: str | os.PathLike[str] | None = None,
           env: Mapping[str, str] | None = None, **options: Any) -> range:
    """Queues a command, as `berth submit` does, and returns the numbers of its jobs.

    Any option of that command is a keyword here, such as `vram="8G"`, `cap=True` or `after=earlier`. `params` gives
    each parameter's values, as in `{"lr": [0.1, 0.01], "seed": range(5)}`.
    """
    if isinstance(argv, (str, bytes)) or not argv:
        raise InvalidError(f'{argv!r} is not a command; give its words as a list, like ["python", "train.py"]')
    numbers, stderr = queue_command(argv, {"params": params, **options}, cwd, env)
    # Its other lines only say what it has done, such as taking a snapshot.
    _warn_of(_warnings_in(stderr))
    return numbers


def _choice(ids: Ids, conditions: Mapping[str, Any]) -> list[str] | None:
    """The words that choose jobs, or None if `ids` is empty, which must never be taken for all jobs."""
    named = [] if ids is None else [_command_line.job_ids(ids)]
    words = _command_line.options(conditions)
    return None if named == [""] else [*words, "--", *named] if words or named else ["--all"]


def _listing(choice: list[str]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads(_command_line.call("jobs", "--json", *choice)[0])
    return rows


def jobs(ids: Ids = None, **conditions: Any) -> list[dict[str, Any]]:
    """What `berth jobs --json` prints, for all jobs or for those that match, as with `state="failed"` or `name="m-*"`."""
    choice = _choice(ids, conditions)
    return _listing(choice) if choice else []


def wait(ids: Ids = None, *, timeout: float | str | None = None, **conditions: Any) -> list[dict[str, Any]]:
    """Waits until the jobs have ended, and returns them as `jobs` does. Those that did not succeed draw a warning.

    After `timeout` seconds it raises TimedOutError. The jobs then go on, as they do after Ctrl-C.
    """
    if not (choice := _choice(ids, conditions)):
        return []
    _command_line.wait([*_command_line.options({"timeout": timeout}), *choice], _warn_of)
    return _listing(choice)


def cancel(ids: Ids = None, *, no_wait: bool = False, **conditions: Any) -> None:
    """Withdraws queued jobs and ends running ones, and returns when they are gone. `all=True` chooses every job."""
    if ids is None and not _command_line.options(conditions):
        raise InvalidError("no jobs were chosen; give their numbers, a condition like name='m-*', or all=True")
    if choice := _choice(ids, conditions):
        _command_line.call("cancel", *_command_line.options({"no_wait": no_wait}), *choice)


def logs(ids: Ids = None, *, tail: int | None = None, **conditions: Any) -> str:
    """What `berth logs` prints: all that the jobs have written so far, or the last `tail` lines of each."""
    if not (choice := _choice(ids, conditions)):
        return ""
    text, stderr = _command_line.call("logs", *_command_line.options({"tail": tail}), *choice)
    _warn_of(stderr)
    return text
