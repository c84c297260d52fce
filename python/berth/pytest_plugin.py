"""`@pytest.mark.vram("6G")` runs a test under a lease, so that parallel workers share the GPUs without running out."""

from __future__ import annotations

import gc
import sys
import warnings
from typing import Iterator

import pytest

from ._errors import DeviceChoiceWarning
from ._lease import Lease
from ._reservation import reserve


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "vram(size, **options): run the test under a lease, as berth.reserve() takes it")


def _empty_caches() -> None:
    """What a framework keeps cached would be foreign memory once the lease has ended, and keep other workers waiting."""
    # pytest keeps a failed test's frames, and with them its tensors, for a debugger.
    for name in ("last_exc", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture(autouse=True)
def berth_lease(request: pytest.FixtureRequest) -> Iterator[Lease | None]:
    """The lease of a test that has the `vram` marker. It outlasts the test's other fixtures of function scope."""
    marker = request.node.get_closest_marker("vram")
    if marker is None:
        yield None
        return
    torch = sys.modules.get("torch")
    with warnings.catch_warnings():
        # A `skipif` often starts CUDA during the collection. PyTorch can still be pointed at the right GPU.
        if torch:
            warnings.simplefilter("ignore", DeviceChoiceWarning)
        lease = reserve(*marker.args, **{"name": request.node.name, **marker.kwargs}).acquire()
    with lease:
        if torch and lease.cuda_index is not None and torch.cuda.is_available():
            torch.cuda.set_device(lease.cuda_index)
        try:
            yield lease
        finally:
            _empty_caches()
