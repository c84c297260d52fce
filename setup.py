"""Builds libberth and the executables with CMake, and puts them in the wheel.

BERTH_PREBUILT=DIR takes them from a CMake build folder as they are, and compiles nothing.
The libraries in DIR/lib/berth then go with them, and BERTH_WHEEL_PLATFORM may name the wheel's platform.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Command, Distribution, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import ExecError

try:
    from setuptools.command.bdist_wheel import bdist_wheel
except ImportError:  # Before setuptools 70.1.
    from wheel.bdist_wheel import bdist_wheel

ROOT = Path(__file__).resolve().parent
PROGRAMS = [name for script in [ROOT / "src/CMakeLists.txt", *sorted(ROOT.glob("src/programs/*/program.cmake"))]
            for name in re.findall(r"^\s*berth_program\((\S+)", script.read_text(), re.MULTILINE)]
# Not build/, which may hold a developer's own configuration.
WORK = "build-wheel"
PREBUILT = os.environ.get("BERTH_PREBUILT")
BUILT = Path(PREBUILT or ROOT / WORK).resolve()


def cmake(*arguments):
    try:
        subprocess.run(["cmake", *map(str, arguments)], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise ExecError(f"cannot build berth: {error}; scripts/install-deps lists what the build needs") from None


def copy_built(name, folder):
    if not (BUILT / name).exists():
        raise ExecError(f"{BUILT / name} is missing; run `cmake --build {BUILT}` first, or unset BERTH_PREBUILT")
    Path(folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(BUILT / name, folder)


def bundled_libraries():
    """The programs look for them in ../lib/berth, which is where pip puts data files of that name."""
    files = [path for path in BUILT.glob("lib/berth/**/*") if path.is_file()]
    # The cap's two libraries may not have been built yet.
    files = sorted({*files, *(BUILT / f"lib/berth/libberth-cap-{name}.so" for name in ("cuda", "nvml"))})
    return [(str(path.parent.relative_to(BUILT)), [os.path.relpath(path, ROOT)]) for path in files]


class BuildWithCMake(build_ext):
    def run(self):
        if not PREBUILT:
            cmake("-S", ROOT, "-B", BUILT, "-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=Release")
            jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0))
            cmake("--build", BUILT, "--parallel", jobs, "--target", "berth_python", "berth_programs")
        copy_built("python/libberth.so", ROOT / "python/berth" if self.inplace else Path(self.build_lib, "berth"))


class CopyPrograms(Command):
    """In place of build_scripts, which reads each script as text. A Python shim would slow every `berth run`."""

    user_options = []

    def initialize_options(self):
        self.build_dir = None

    def finalize_options(self):
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self):
        return []

    def run(self):
        self.run_command("build_ext")
        for program in PROGRAMS:
            copy_built(f"bin/{program}", self.build_dir)


class NativeDistribution(Distribution):
    def has_ext_modules(self):
        return True


class WheelForAnyPython(bdist_wheel):
    """ctypes needs no particular interpreter, only the platform."""

    def get_tag(self):
        return "py3", "none", os.environ.get("BERTH_WHEEL_PLATFORM") or super().get_tag()[2]


setup(
    version=re.search(r"project\(berth VERSION ([0-9.]+)", (ROOT / "CMakeLists.txt").read_text()).group(1),
    distclass=NativeDistribution,
    scripts=PROGRAMS,
    data_files=bundled_libraries(),
    cmdclass={"build_ext": BuildWithCMake, "build_scripts": CopyPrograms, "bdist_wheel": WheelForAnyPython},
    options={"build": {"build_base": f"{WORK}/setuptools"}},
)
