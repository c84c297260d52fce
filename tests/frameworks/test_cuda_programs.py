"""Unmodified CUDA programs under a cap, against the fake driver. scripts/test-frameworks installs them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from capped import python
from harness import BUILD

PREFIX = Path(os.environ.get("BERTH_CUDA_PROGRAMS", "/nonexistent"))
PYTHON = str(PREFIX / "bin/python")
pytestmark = pytest.mark.skipif(not PREFIX.exists(), reason="run scripts/test-frameworks")


def cuda_names_in(*files):
    return {name.decode() for file in files for name in re.findall(rb"\0(cu[A-Z]\w+)(?=\0)", file.read_bytes())}


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    """The fake driver, with a function that does nothing for each other name that the programs insist on."""
    folder = tmp_path_factory.mktemp("driver")
    wanted = cuda_names_in(*PREFIX.glob("lib/python3.12/site-packages/pycuda/_driver*.so"),
                           *Path("/usr/lib").glob("*/libavutil.so.*"))
    wanted |= {"cuIpcOpenMemHandle", "cuIpcOpenMemHandle_v2"}
    (folder / "rest.c").write_text("".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in wanted))
    sources = Path(__file__).parents[1].glob("fakes/cuda/*.cpp")
    subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", "-Wl,-soname=libcuda.so.1", "-o", "libcuda.so.1", *sources,
                    "-x", "c", "-w", "rest.c"], cwd=folder, check=True)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    shutil.copy(BUILD / "tests/nvml/libnvidia-ml.so.1", folder)
    return folder


@pytest.fixture
def card(berth, driver_folder):
    berth.with_gpus(24).env["LD_LIBRARY_PATH"] = str(driver_folder)
    return berth


def ffmpeg(side):
    return ["ffmpeg", "-v", "error", "-init_hw_device", "cuda=gpu", "-filter_hw_device", "gpu", "-f", "lavfi", "-i",
            f"color=size={side}x{side}", "-frames:v", "1", "-vf", "format=bgr0,hwupload", "-f", "null", "-"]


def pycuda(size):
    return [PYTHON, "-c", f"import pycuda.autoinit, pycuda.driver as cuda; cuda.mem_alloc({size})"]


def numba(size):
    return [PYTHON, "-c", f"from numba import cuda; cuda.device_array({size}, 'u1')"]


@pytest.mark.parametrize("small, large", [(ffmpeg(1000), ffmpeg(12000)), (pycuda(1 << 20), pycuda(1 << 30)),
                                          (numba(1 << 20), numba(1 << 30))], ids=["ffmpeg", "pycuda", "numba"])
def test_a_program_works_below_its_cap_and_is_refused_at_it(card, small, large):
    card.ok("run", "--vram", "700M", "--", *large)
    assert card("run", "--cap", "--vram", "700M", "--", *small).returncode == 0
    result = card("run", "--cap", "--vram", "700M", "--", *large)
    assert result.returncode != 0 and "its cap of 700M refused" in result.stderr
    assert re.search("out.of.memory", result.stderr, re.IGNORECASE)


def test_every_look_up_of_the_real_runtime_finds_what_it_finds_with_no_cap(card):
    log = card.driver.folder / "lookups"
    runtime = str(next(PREFIX.glob("lib/libcudart.so.??")))
    start = python(f"print(ctypes.CDLL({runtime!r}).cudaFree(None))")
    log.touch()
    result = card.ok("run", "--vram", "1G", "--", *start)
    asked = log.rename(card.folder / "asked").read_text().splitlines()
    assert len(asked) > 300 and card.ok("run", "--cap", "--vram", "1G", "--", *start) == result

    replay = python("""
cu = Cuda()
for line in open("asked"):
    name, version, flags = line.split(" ")
    cu.flags = int(flags)
    if name:
        print(name, *file_of(cu.address_of(name, int(version))))
""")
    bare, capped = ([line.split(" ") for line in card.ok("run", *option, "--vram", "1G", "--", *replay).splitlines()]
                    for option in ([], ["--cap"]))
    assert [(name, symbol) for name, _, symbol in bare] == [(name, symbol) for name, _, symbol in capped]
    passed_on = {name for name, library, _ in capped if library != "libberth-cap-cuda.so"}
    takes_memory = r"cu(MemAlloc(?!Host)|MemCreate|MemFree(?!Host)|(Mipmapped)?Array(3D)?Create|CtxCreate|\w+CtxRetain)"
    assert [name for name in passed_on if re.match(takes_memory, name)] == []
