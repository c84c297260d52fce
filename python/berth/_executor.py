"""Runs each call in a fresh process, under a lease of its own."""

from __future__ import annotations

import concurrent.futures
import multiprocessing  # noqa: F401  It lets pickle find the classes that a worker took from the main script.
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable

from . import _command_line, _worker
from ._errors import CallFailedError, InvalidError


class _RemoteTraceback(Exception):
    """As the cause of a call's exception, it shows where that was raised."""


def _how_to_import_main() -> dict[str, str]:
    main = sys.modules["__main__"]
    if name := getattr(getattr(main, "__spec__", None), "name", None):
        return {"init_main_from_name": name}
    if os.path.isfile(path := getattr(main, "__file__", "")):
        return {"init_main_from_path": os.path.abspath(path)}
    return {}


class Executor(concurrent.futures.Executor):
    """Each call is a `berth run` of a fresh Python process, so calls spread over all GPUs, as many at a time as fit.

    The keywords are the options of `berth run`, such as `vram="8G"`, `cap=True` or `time_limit=600`. By default a call
    waits for its memory without limit. Functions, arguments and results must be picklable, as with
    ProcessPoolExecutor. At most `max_workers` calls run or wait at the broker; the rest wait here.
    """

    def __init__(self, vram: str | int | None = None, *, max_workers: int = 64, **options: Any) -> None:
        self._options = _command_line.options({"vram": vram, "timeout": "none", **options})
        self._threads = concurrent.futures.ThreadPoolExecutor(max_workers, thread_name_prefix="berth-call")

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> concurrent.futures.Future[Any]:
        if os.environ.get(_worker.IMPORTS_MAIN):
            raise InvalidError("each call imports the main script, which would submit calls without end; "
                               'put the Executor under `if __name__ == "__main__":`')
        call = pickle.dumps((function, arguments, keywords))
        uses_main = b"__main__" in call
        main = _how_to_import_main() if uses_main else {}
        if not main and getattr(function, "__module__", None) == "__main__":
            raise InvalidError(f"{function!r} was defined in a notebook or a prompt, so another process cannot import it; "
                               "put it in a .py file")
        setting: dict[str, object] = {"sys_path": sys.path, "sys_argv": sys.argv}
        setting.update(main)
        order = pickle.dumps((setting, call))
        name = getattr(getattr(function, "func", function), "__name__", "call")
        return self._threads.submit(self._run, name, order, os.getcwd(), dict(os.environ))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait, cancel_futures=cancel_futures)

    def _run(self, name: str, order: bytes, folder: str, environment: dict[str, str]) -> Any:
        # berth's own messages go to a file, and the worker takes up this process's stderr again.
        with tempfile.TemporaryDirectory(prefix="berth-call-") as exchange, tempfile.TemporaryFile() as messages, \
                open(os.dup(2), "wb") as stderr:
            Path(exchange, "order").write_bytes(order)
            # The name makes `vram="auto"` learn a size for each function.
            command = [_command_line.program(), "run", "--quiet", f"--name={name}", *self._options, "--",
                       sys.executable, _worker.__file__, name]
            status = subprocess.call(command, cwd=folder, stdin=subprocess.DEVNULL, stderr=messages,
                                     pass_fds=[stderr.fileno()],
                                     env={**environment, _worker.EXCHANGE: f"{stderr.fileno()}:{exchange}"})
            messages.seek(0)
            said = messages.read().decode(errors="replace").strip()
            if not Path(exchange, "result").exists():
                failure = CallFailedError(f"{name} ended with status {status}, and gave no result. {said}".strip())
                failure.exit_status = status
                raise _command_line.refusal(said) or failure
            trace, outcome = pickle.loads(Path(exchange, "result").read_bytes())
        if trace is None:
            return pickle.loads(outcome)
        raise pickle.loads(outcome) from _RemoteTraceback(f"\n{trace}{said}")
