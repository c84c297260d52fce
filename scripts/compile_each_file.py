#!/usr/bin/env python3
"""Compiles each C++ file of src/ by itself, as -DBERTH_UNITY=OFF does, but generates no code.

In the unity build, a file can use what only its neighbour includes or declares. A real build without it is too slow
for CI. Most of its time goes on the same few headers, so each file here starts from one that is precompiled. That is
always one that the file includes anyway, so that it hides no missing include.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The first of these that a file includes is used for it, so the largest come first.
PRECOMPILED = ["broker/core.hpp", "queue/store/job_store.hpp", "queue/messages.hpp", "job/job_spec.hpp",
               "protocol/messages.hpp", "scheduler/state.hpp", "base/result.hpp"]


@functools.cache
def named_in(path: Path) -> list[Path]:
    names = re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
    return [ROOT / "src" / name for name in names if (ROOT / "src" / name).exists()]


def included_by(source: Path) -> set[Path]:
    found: set[Path] = set()
    unread = [source]
    while unread:
        new = set(named_in(unread.pop())) - found
        found |= new
        unread += new
    return found


def precompiled_for(source: Path) -> str | None:
    # A macro of its own may be meant to change one of the headers.
    if re.search(r"^#define", source.read_text(), re.MULTILINE):
        return None
    included = included_by(source)
    return next((header for header in PRECOMPILED if ROOT / "src" / header in included), None)


def main() -> int:
    dbus = subprocess.check_output(["pkg-config", "--cflags", "dbus-1"], text=True).split()
    compiler = ["clang++-22", "-std=c++20", "-Iinclude", "-Isrc", "-Ibuild/src/generated", '-DBERTH_VERSION=""', *dbus,
                "-Werror", "-Wno-deprecated-declarations"]
    sources = sorted(path for path in ROOT.glob("src/**/*.cpp") if "windows" not in path.parts)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        def image_of(header: str) -> str:
            return f"{scratch}/{header.replace('/', '-')}.pch"

        def precompile(header: str) -> int:
            return subprocess.call([*compiler, "-fpch-instantiate-templates", "-Wno-pragma-once-outside-header",
                                    "-xc++-header", f"src/{header}", "-o", image_of(header)], cwd=ROOT)

        def compile_alone(source: Path) -> int:
            header = precompiled_for(source)
            start = ["-include-pch", image_of(header)] if header else []
            return subprocess.call([*compiler, *start, "-fsyntax-only", str(source)], cwd=ROOT)

        if any(list(threads.map(precompile, PRECOMPILED))) or any(list(threads.map(compile_alone, sources))):
            return 1
    print(f"Each of {len(sources)} files compiles by itself")
    return 0


if __name__ == "__main__":
    sys.exit(main())
