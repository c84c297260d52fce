"""Makes Python execute a project's code as it was when `berth submit --snapshot` copied it.

berth puts this file into each snapshot as sitecustomize.py, and puts the snapshot on the job's PYTHONPATH. Every module
keeps its own path, so whatever a program finds through __file__ or its folder is the real thing. Only the source text
comes from the copy. This file runs in the job's own Python, which may be as old as 3.7.
"""

from __future__ import annotations

import functools
import importlib.machinery as machinery
import importlib.util
import io
import linecache
import os
import sys
import tokenize
from types import CodeType, ModuleType, TracebackType
from typing import Any, Callable

SNAPSHOT = os.path.dirname(os.path.abspath(__file__))
with open(os.path.join(SNAPSHOT, "root"), "rb") as root_file:
    ROOT = os.path.join(os.fsdecode(root_file.read()), "")
LOADERS = ((machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
           (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
           (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES))


@functools.lru_cache(maxsize=None)
def copy_of_folder(folder: str) -> str | None:
    real = os.path.join(os.path.realpath(folder), "")
    copy = os.path.join(SNAPSHOT, "files", real[len(ROOT):])
    return copy if real.startswith(ROOT) and os.path.isdir(copy) else None


def copy_of(path: str) -> str | None:
    folder, name = os.path.split(os.path.abspath(path))
    copies = copy_of_folder(folder)
    return copies + name if copies and os.path.isfile(copies + name) else None


def reading_the_copy(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a method of a loader. Bytecode goes beside the copy too, or a later run could take it for that of newer code."""
    def redirected(loader: machinery.SourceFileLoader, path: str, *arguments: Any, **keywords: Any) -> Any:
        is_bytecode = os.fspath(path).endswith(".pyc")
        copy = copy_of(loader.path) if is_bytecode or path == loader.path else None
        if copy and is_bytecode:
            copy = os.path.join(os.path.dirname(copy), "__pycache__", os.path.basename(path))
        return method(loader, copy or path, *arguments, **keywords)
    return redirected


class ModuleFinder(machinery.FileFinder):
    """Finds a folder's modules in the copy first, so that one may since have been moved or deleted."""

    def __init__(self, folder: str, copies: str) -> None:
        super().__init__(folder, *LOADERS)
        self._copies = copies
        self._among_copies = machinery.FileFinder(copies, LOADERS[1])

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        present = super().find_spec(fullname, target)
        copied = self._among_copies.find_spec(fullname)
        if not copied or (present and (not copied.origin or isinstance(present.loader, machinery.ExtensionFileLoader))):
            return present
        if copied.origin:
            real_path = os.path.join(self.path, copied.origin[len(self._copies):])
            return importlib.util.spec_from_file_location(fullname, real_path)
        copied.submodule_search_locations = [os.path.join(self.path, fullname.rpartition(".")[2])]
        return copied


class MainScript:
    """Python asks its path hooks whether its script is an archive with a __main__ in it. This answers that it is, and
    then runs the script as Python would have."""

    def __init__(self, path: str) -> None:
        self._path = path

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        return machinery.ModuleSpec(fullname, self) if fullname == "__main__" else None  # type: ignore[arg-type]

    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = compile("__loader__.run(globals())", "<berth snapshot>", "exec")
        return code

    def exec_module(self, module: ModuleType) -> None:
        self.run(vars(module))

    def run(self, names: dict[str, Any]) -> None:
        real = os.path.realpath(self._path)
        del sys.path_importer_cache[self._path]
        sys.path[:1] = [] if getattr(sys.flags, "safe_path", False) else [os.path.dirname(real)]
        names.update(__file__=self._path, __spec__=None, __package__=None, __cached__=None,
                     __loader__=machinery.SourceFileLoader("__main__", self._path))
        with open(copy_of(self._path) or copy_of(real) or real, "rb") as script:
            source = script.read()
        exec(compile(source, self._path, "exec", dont_inherit=True), names)


def finder_for(path: str) -> Any:
    # Only the interpreter itself, with no Python code below it, asks about the script that it is about to run.
    if sys._getframe().f_back is None and (copy_of(path) or copy_of(os.path.realpath(path))):
        return MainScript(path)
    copies = copy_of_folder(os.path.abspath(path))
    if not copies:
        raise ImportError(path)
    return ModuleFinder(os.path.abspath(path), copies)


def read_lines(filename: str, module_globals: Any = None, read_present: Any = linecache.updatecache) -> Any:
    """Tracebacks get their lines here, and so do Triton and TorchScript, which compile a function from its text."""
    copy = copy_of(filename) if filename else None
    if not copy:
        return read_present(filename, module_globals)
    with tokenize.open(copy) as source:
        lines = [line if line.endswith("\n") else line + "\n" for line in source]
    linecache.cache[filename] = (0, None, lines, filename)
    return lines


def print_error(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    """Python's own hook would show lines of the present files, and the frames that started the script."""
    import traceback
    inner = frames
    while inner and inner.tb_frame.f_code is not MainScript.run.__code__:
        inner = inner.tb_next
    traceback.print_exception(kind, error, inner.tb_next if inner else frames)


def install() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != SNAPSHOT]
    for name in ("get_data", "set_data", "path_stats"):
        setattr(machinery.SourceFileLoader, name, reading_the_copy(getattr(machinery.SourceFileLoader, name)))
    sys.path_hooks.insert(0, finder_for)
    sys.path_importer_cache.clear()
    linecache.updatecache = read_lines
    sys.excepthook = print_error
    # With this, multiprocessing and cProfile read the main script again.
    if hasattr(io, "open_code"):
        open_present = io.open_code
        io.open_code = lambda path: open_present(copy_of(path) or path)
    # This file hides any other sitecustomize, which must still run.
    hidden = machinery.PathFinder.find_spec(__name__)
    if hidden and hidden.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])


install()
