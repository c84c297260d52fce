"""What a job of scripts/test-gpu can be told to do. Each function takes the job's allocator, and checks its own results."""

import ctypes
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_ubyte, c_uint64, c_void_p

from allocators import MIB, Driver

FORKS = 3
THREADS = 4
LARGE_ALLOCATION = "allocating and freeing 256M"


def expect(result, right):
    if result != right:
        sys.exit("the GPU computed {} instead of {}".format(result, right))


def seconds_for_each(action, times):
    began = time.perf_counter()
    for _ in range(times):
        action()
    return (time.perf_counter() - began) / times


# With the driver's own API.

def total_memory(cuda):
    free, total = c_size_t(), c_size_t()
    cuda.call("cuMemGetInfo_v2", byref(free), byref(total))
    return total.value


def managed_memory(cuda, size):
    """The GPU touches little of it, since oversubscribing a card can hang it."""
    block, attach_globally = c_uint64(), 1
    cuda.call("cuMemAllocManaged", byref(block), c_size_t(size), attach_globally)
    expect(cuda.compute(block), 1)
    cuda.give_back([block])


def driver_graph(cuda, size):
    """Captures an allocation in the strictest mode, in which one stray call of the cap's would spoil the capture."""
    stream, graph, runnable, scratch = c_void_p(), c_void_p(), c_void_p(), c_uint64()
    result, size, strictest = cuda.take(MIB), c_size_t(size), 0
    cuda.call("cuStreamCreate", byref(stream), 0)
    cuda.call("cuStreamBeginCapture_v2", stream, strictest)
    cuda.call("cuMemAllocAsync", byref(scratch), size, stream)
    cuda.call("cuMemsetD8Async", scratch, c_ubyte(7), size, stream)
    cuda.call("cuMemcpyDtoDAsync_v2", result, scratch, c_size_t(1), stream)
    cuda.call("cuMemFreeAsync", scratch, stream)
    cuda.call("cuStreamEndCapture", stream, byref(graph))
    cuda.call("cuGraphInstantiateWithFlags", byref(runnable), graph, c_uint64(0))
    for _ in range(3):
        cuda.call("cuGraphLaunch", runnable, stream)
    cuda.call("cuStreamSynchronize", stream)
    expect(cuda.first_byte_of(result), 7)


def run_in_forks(function):
    children = [multiprocessing.get_context("fork").Process(target=function) for _ in range(FORKS)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    if any(child.exitcode for child in children):
        sys.exit("forked workers exited with {}".format([child.exitcode for child in children]))


def compute_once():
    cuda = Driver()
    expect(cuda.compute(cuda.take(MIB)), 1)


def fork_before_cuda_starts():
    ctypes.CDLL("libcuda.so.1")
    run_in_forks(compute_once)


def driver_forks(cuda):
    """Children that are forked after CUDA has started cannot use it. Those that are forked before that can."""
    run_in_forks(os.getpid)
    subprocess.run([sys.executable, "-B", "-c", "import workloads; workloads.fork_before_cuda_starts()"],
                   cwd=os.path.dirname(os.path.abspath(__file__)), check=True)


def churn(cuda, most, seconds):
    """Threads allocate and free, and together never hold over `most`. Returns the allocations and the refusals."""
    end = time.monotonic() + seconds

    def in_one_thread(seed):
        cuda.use_in_this_thread()
        sizes, made, refused = random.Random(seed), 0, 0
        while time.monotonic() < end:
            block = cuda.take(sizes.randint(1, most // THREADS // MIB) * MIB)
            made += 1
            if block is None:
                refused += 1
            else:
                expect(cuda.compute(block), 1)
                cuda.give_back([block])
        return made, refused

    with ThreadPoolExecutor(THREADS) as threads:
        return [sum(counts) for counts in zip(*threads.map(in_one_thread, range(THREADS)))]


def driver_times(cuda):
    return {"allocating and freeing 2M": seconds_for_each(lambda: cuda.give_back([cuda.take(2 * MIB)]), 50),
            LARGE_ALLOCATION: seconds_for_each(lambda: cuda.give_back([cuda.take()]), 10),
            "synchronising": seconds_for_each(lambda: cuda.call("cuCtxSynchronize"), 500)}


# With PyTorch.

def training_step(allocator):
    """Returns a function that trains a small model on one batch, and returns the loss."""
    torch = allocator.torch
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)).to(allocator.device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.001)

    def step(batch):
        optimiser.zero_grad()
        loss = (model(batch.to(allocator.device)) - 1).square().mean()
        loss.backward()
        optimiser.step()
        return loss.item()
    return step


def torch_forks(allocator):
    torch, step = allocator.torch, training_step(allocator)
    batches = torch.utils.data.DataLoader(torch.ones(512, 64), batch_size=32, num_workers=FORKS, pin_memory=True,
                                          multiprocessing_context="fork")
    losses = [step(batch) for _ in range(2) for batch in batches]
    if not losses[-1] < losses[0]:
        sys.exit("the loss went from {} to {}".format(losses[0], losses[-1]))


def torch_graph(allocator, size):
    """The graph takes `size` bytes while it is being captured."""
    torch = allocator.torch
    source = torch.zeros(1, device=allocator.device)

    def largest_of_copies(count):
        return source.expand(count).contiguous().max()

    largest_of_copies(MIB)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = largest_of_copies(size // 4)
    for value in (3, 5):
        source.fill_(value)
        graph.replay()
        expect(result.item(), value)


def triton_kernel(allocator):
    # With an empty cache, Triton compiles its launcher and links it against the driver.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        from doubling_kernel import double
        numbers = allocator.torch.ones(1024, device=allocator.device)
        double[(4,)](numbers, BLOCK=256)
        expect(numbers.sum().item(), 2048)


def nccl_group(allocator):
    """NCCL takes only one rank for each GPU. With one, it still looks up the driver's functions and allocates."""
    torch = allocator.torch
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group("nccl", init_method="file://" + folder + "/store", rank=0, world_size=1)
        numbers = torch.ones(MIB, device=allocator.device)
        torch.distributed.all_reduce(numbers)
        expect(numbers.sum().item(), MIB)
        torch.distributed.destroy_process_group()


def keep_busy(allocator, seconds):
    matrix, end = allocator.torch.ones(4096, 4096, device=allocator.device), time.monotonic() + seconds
    while time.monotonic() < end:
        expect((matrix @ matrix)[0, 0].item(), 4096)


def train_for(allocator, width, seconds):
    """Trains a network of that width, and returns the steps a second. A narrow one leaves the card mostly idle."""
    torch = allocator.torch
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(width, width), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).to(allocator.device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.001)
    batch = torch.ones(width, width, device=allocator.device)
    steps, began = 0, time.monotonic()
    while time.monotonic() < began + seconds:
        optimiser.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimiser.step()
        loss.item()
        steps += 1
    return steps / (time.monotonic() - began)


def torch_times(allocator):
    step, batch = training_step(allocator), allocator.torch.ones(32, 64)
    return {"a small training step": seconds_for_each(lambda: step(batch), 200)}
