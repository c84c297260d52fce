"""A real job: worker.py FRAMEWORK BYTES NAME SECONDS

It fills that much GPU memory, checks a result, and holds the memory for SECONDS or until the file NAME.stop appears.
It writes its pid to NAME.holding once it has the memory, and the times between which it had it to NAME.done.
"""

import ctypes
import os
import sys
import time
from pathlib import Path

# In pieces, since the frameworks index an array with 32 bits.
PIECE_BYTES = 256 << 20


def fill_with_cuda(pieces):
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        code = getattr(cuda, name)(*arguments)
        if code != 0:
            sys.exit("{} failed with {}{}".format(name, code, ": CUDA out of memory" if code == 2 else ""))

    device, context, address, last = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_ubyte()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    size = ctypes.c_size_t(pieces * PIECE_BYTES)
    call("cuMemAlloc_v2", ctypes.byref(address), size)
    call("cuMemsetD8_v2", address, ctypes.c_ubyte(1), size)
    call("cuMemcpyDtoH_v2", ctypes.byref(last), address, ctypes.c_size_t(1))
    return address, last.value


def fill_with_torch(pieces):
    import torch
    held = [torch.ones(PIECE_BYTES // 4, device="cuda") for _ in range(pieces)]
    return held, held[-1].max().item()


def fill_with_jax(pieces):
    import jax
    if jax.default_backend() != "gpu":
        sys.exit("JAX fell back to the " + jax.default_backend())
    held = [jax.numpy.ones(PIECE_BYTES // 4).block_until_ready() for _ in range(pieces)]
    return held, float(held[-1].max())


def fill_with_cupy(pieces):
    import cupy
    held = [cupy.ones(PIECE_BYTES // 4, dtype="float32") for _ in range(pieces)]
    return held, float(held[-1][-1].get())


def write_whole(path, text):
    Path(path + ".new").write_text(text)
    os.replace(path + ".new", path)


def main():
    framework, size, name, seconds = sys.argv[1:]
    held, result = globals()["fill_with_" + framework](max(int(size) // PIECE_BYTES, 1))
    if result != 1:
        sys.exit("the GPU computed {} instead of 1".format(result))
    began = time.time()
    write_whole(name + ".holding", str(os.getpid()))
    while time.time() < began + float(seconds) and not os.path.exists(name + ".stop"):
        time.sleep(0.02)
    write_whole(name + ".done", "{} {}".format(began, time.time()))
    del held


if __name__ == "__main__":
    main()
