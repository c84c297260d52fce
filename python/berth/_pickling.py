"""Sends a function to another Python process, and brings back what it returned or raised.

Whatever the other process can import is sent by name. The rest, such as a closure or a notebook's function, is sent by
value, through cloudpickle.
"""

from __future__ import annotations

import ast
import functools
import io
import linecache
import multiprocessing  # noqa: F401  It lets pickle find the classes that a worker took from the main script.
import os
import pickle
import sys
import traceback
from types import FunctionType, ModuleType
from typing import Any, Callable

from ._errors import InvalidError

try:
    from cloudpickle import CloudPickler as _BasePickler
except ImportError:
    _BasePickler = pickle.Pickler

HAS_CLOUDPICKLE = _BasePickler is not pickle.Pickler
# In a worker, the caller's main script has the second name.
_NAMES_OF_MAIN = ("__main__", "__mp_main__")
# This variable is set while a worker imports the main script.
_IMPORTS_MAIN = "BERTH_CALL_IMPORTS_MAIN"
_MAX_DECORATORS = 32
_CachedFunction = type(functools.cache(int))


class _RemoteTraceback(Exception):
    """As the cause of a call's exception, it shows where that was raised."""


def _has_the_name_of(thing: Any) -> Any:
    found: Any = sys.modules.get(getattr(thing, "__module__", None) or "")
    for part in getattr(thing, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found


def _wrapper_of(function: Any, outermost: Any) -> Any:
    for _ in range(_MAX_DECORATORS):
        if (inner := getattr(outermost, "__wrapped__", None)) is function:
            return outermost
        outermost = inner
    return None


def _with_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _Pickler(_BasePickler):  # type: ignore[misc]
    """`is_in_other_main` tells whether the other process's `__main__` has a name."""

    def __init__(self, file: io.BytesIO, is_in_other_main: Callable[[str], bool]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._is_in_other_main = is_in_other_main
        #: The functions and classes of `__main__` that were sent by value.
        self.sent_names: dict[str, Any] = {}
        #: The text of the notebook's cells that hold them, as entries of linecache.
        self.cells: dict[str, Any] = {}

    def reducer_override(self, thing: Any) -> Any:
        if not issubclass(type(thing), (type, FunctionType, _CachedFunction)):
            return NotImplemented
        name, namesake = getattr(thing, "__qualname__", ""), _has_the_name_of(thing)
        is_of_main = getattr(thing, "__module__", None) in _NAMES_OF_MAIN
        if not is_of_main or self._is_in_other_main(name.partition(".")[0]):
            # cloudpickle has the last word on other modules, for the sake of its register_pickle_by_value().
            if namesake is thing and (is_of_main or isinstance(thing, _CachedFunction)):
                return NotImplemented
            # A decorator such as @hydra.main has taken the function's name.
            if namesake is not thing and (wrapper := _wrapper_of(thing, namesake)) is not None:
                return getattr, (wrapper, "__wrapped__")
        elif namesake is thing and "." not in name:
            self.sent_names[name] = thing
        if not HAS_CLOUDPICKLE:
            if is_of_main or "<" in name:
                raise InvalidError(f"another process cannot import {thing!r}, and sending it there needs cloudpickle; "
                                   "run `pip install cloudpickle`")
            return NotImplemented
        if isinstance(thing, _CachedFunction):
            return _with_cache, (thing.__wrapped__, thing.cache_parameters())  # type: ignore[attr-defined]
        if is_of_main and isinstance(thing, FunctionType):
            self._note_cell(thing.__code__.co_filename)
        return super().reducer_override(thing)

    def _note_cell(self, name: str) -> None:
        if name in linecache.cache and not os.path.exists(name):
            self.cells[name] = linecache.cache[name]


@functools.cache
def _defined_under_guard(script: str) -> frozenset[str] | None:
    """The functions and classes that importing the script does not define, or None if it has no `if __name__` line."""
    with io.open_code(script) as source:
        tree = ast.parse(source.read(), script)
    guards = [node for node in ast.walk(tree) if isinstance(node, ast.If)
              and any(isinstance(part, ast.Name) and part.id == "__name__" for part in ast.walk(node.test))]
    names = frozenset(node.name for guard in guards for statement in guard.body for node in ast.walk(statement)
                      if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)))
    return names if guards else None


def _how_to_import_main() -> tuple[dict[str, str], Callable[[str], bool]]:
    """Returns the settings for multiprocessing, and a test for the names that the import defines.

    A script that is safe to import is imported, so that what it sets up at its top level also holds in the worker.
    """
    main = sys.modules["__main__"]
    script = getattr(main, "__file__", None) or ""
    module = getattr(getattr(main, "__spec__", None), "name", None) or ""
    # Editors give an IPython session a __file__ too. multiprocessing never imports a package's __main__.py.
    is_source = (os.path.isfile(script) and not script.endswith(".pyc") and "get_ipython" not in vars(main)
                 and module.rpartition(".")[2] != "__main__")
    if not is_source or (missing := _defined_under_guard(os.path.abspath(script))) is None:
        return {}, lambda name: False
    settings = {"init_main_from_name": module} if module else {"init_main_from_path": os.path.abspath(script)}
    return settings, lambda name: name not in (missing or ())


def pack_work(work: Any) -> bytes:
    """Pickles anything for a fresh process, together with what that process needs to find its code."""
    if os.environ.get(_IMPORTS_MAIN):
        raise InvalidError('a script with an `if __name__ == "__main__":` line is imported by each of its calls, so it '
                           "would submit calls without end; submit them under that line")
    main, is_in_other_main = _how_to_import_main()
    file = io.BytesIO()
    pickler = _Pickler(file, is_in_other_main)
    pickler.dump(work)
    pickler.dump((dict(pickler.sent_names), dict(pickler.cells)))
    pickled = file.getvalue()
    needs_main = any(name.encode() in pickled for name in _NAMES_OF_MAIN)
    return pickle.dumps((dict(main if needs_main else {}, sys_path=sys.path, sys_argv=sys.argv), pickled))


def unpack_work(packed: bytes) -> Any:
    """Makes this process's `sys.path`, `sys.argv` and `__main__` like the sender's, and returns what it sent."""
    import multiprocessing.spawn  # Only a worker needs it.

    preparation, pickled = pickle.loads(packed)
    sys.modules["__main__"] = ModuleType("__main__")
    os.environ[_IMPORTS_MAIN] = "1"
    multiprocessing.spawn.prepare(preparation)
    del os.environ[_IMPORTS_MAIN]
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    work = unpickler.load()
    sent_names, cells = unpickler.load()
    # Now torch.save() and multiprocessing can pickle them by name, and tracebacks show their lines.
    vars(sys.modules["__main__"]).update(sent_names)
    linecache.cache.update(cells)
    return work


def pack_result(result: Any) -> bytes:
    """Pickles for the sender of the work, which has all the names of this process's `__main__`."""
    file = io.BytesIO()
    _Pickler(file, lambda name: True).dump(result)
    return file.getvalue()


def pack_failure(error: BaseException) -> tuple[str, bytes]:
    """Returns the traceback, which pickle leaves out, and the pickled exception."""
    try:
        packed = pack_result(error)
        pickle.loads(packed)
    except Exception:
        packed = pickle.dumps(RuntimeError(repr(error)))
    return "".join(traceback.format_exception(type(error), error, error.__traceback__)), packed


def unpack_failure(trace: str, packed: bytes) -> BaseException:
    error: BaseException = pickle.loads(packed)
    error.__cause__ = _RemoteTraceback(f"\n{trace}")
    return error
