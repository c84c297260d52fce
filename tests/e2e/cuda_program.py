"""What a test's function can use while it runs as a job. capped.py starts it."""

import ctypes
import os
import struct
import sys
from ctypes import byref, c_int, c_uint64, c_void_p

MIB = 1 << 20
GIB = 1 << 30
OUT_OF_MEMORY = 2


class Cuda:
    """Calls the driver as the CUDA runtime does, through cuGetProcAddress, or by dlsym if `version` is None."""

    def __init__(self, version=12000, per_thread=False, starts=True):
        self.library = ctypes.CDLL("libcuda.so.1")
        self.version = version
        self.flags = 2 if per_thread else 1
        self.ok("cuInit", 0)
        if starts:
            self.use(0)

    def address_of(self, name, version=None):
        found = c_void_p()
        assert self.library.cuGetProcAddress(name.encode(), byref(found), version or self.version, c_uint64(self.flags)) == 0
        return found.value

    def __call__(self, name, *arguments):
        if name.startswith("fake") or "_v" in name:
            function = getattr(self.library, name)
        elif self.version is None:
            function = getattr(self.library, name + "_v2", None) or getattr(self.library, name)
        else:
            function = ctypes.CFUNCTYPE(c_int)(self.address_of(name))
        return function(*(c_uint64(each) if isinstance(each, int) else each for each in arguments))

    def ok(self, name, *arguments):
        code = self(name, *arguments)
        assert code == 0, f"{name} returned {code}"

    def make(self, name, *arguments):
        """For a call whose first parameter receives its result. None if it was refused memory."""
        made = c_uint64()
        code = self(name, byref(made), *arguments)
        assert code in (0, OUT_OF_MEMORY), f"{name} returned {code}"
        return None if code else made.value

    def use(self, device):
        context = self.make("cuDevicePrimaryCtxRetain", device)
        assert context, "the context was refused"
        self.ok("cuCtxSetCurrent", context)
        return context

    def allocate(self, size):
        return self.make("cuMemAlloc", int(size))

    def free_and_total(self):
        free, total = c_uint64(), c_uint64()
        self.ok("cuMemGetInfo", byref(free), byref(total))
        return free.value, total.value

    def held(self, device=0):
        """As the fake driver counts it."""
        return self.make("fakeCudaHeld", device)

    def is_charged_for_just_what_it_holds(self, cap, device=0):
        """Exactly the rest of the cap can be had, and no more."""
        self.ok("cuCtxSynchronize")
        large, small = divmod(cap - self.held(device), 2 * MIB)
        blocks = [self.allocate(size) for size in (large * 2 * MIB, min(small, MIB), small - min(small, MIB)) if size]
        is_full = self.allocate(1) is None
        for block in filter(None, blocks):
            self.ok("cuMemFree", block)
        return all(blocks) and is_full

    def map(self, handle, size, address=None):
        address = address or self.make("cuMemAddressReserve", size, 0, 0, 0)
        self.ok("cuMemMap", address, size, 0, handle, 0)
        return address


def properties(device=0):
    """For cuMemCreate and cuMemPoolCreate. None is the host."""
    return struct.pack("4i72x", 1, 0, *((3, 0) if device is None else (1, device)))


def floats(width, height, depth=0, flags=0):
    return struct.pack("3Q3I4x", width, height, depth, 0x20, 1, flags)


def allocation_node(size, device=0):
    return properties(device) + struct.pack("16xQ8x", size)


def nvml_memory(index=0):
    """The total, free and used of both of NVML's calls, which must agree."""
    nvml, card = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p()
    first, second = (c_uint64 * 3)(), (c_uint64 * 5)(0x02000028)
    assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(card)) == 0
    assert nvml.nvmlDeviceGetMemoryInfo(card, first) == nvml.nvmlDeviceGetMemoryInfo_v2(card, second) == 0
    assert list(first) == [second[1], second[3], second[2] + second[4]]
    return tuple(first)


def file_of(address):
    """The name of the library that holds this function, and the function's own."""
    found = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(c_void_p(address), found)
    return os.path.basename(os.path.realpath(found[0].decode())), (found[2] or b"").decode()


def obey():
    """Runs each line of the standard input, and prints its value."""
    names = dict(globals())
    for line in sys.stdin:
        print(repr(eval(line, names)), flush=True)
