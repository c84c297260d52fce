"""The Python package, from its source folder. Each script runs in an interpreter of its own, and asserts there."""

import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from fake_driver import GIB
from harness import BUILD, PATIENCE, until

ROOT = Path(__file__).parents[2]
PRELUDE = """
import asyncio, os, subprocess, sys, threading, time, warnings
import berth

def held():
    return [row["id"] for row in berth.status()["leases"]]

def refusal(kind, call):
    try:
        call()
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")

def tell(*words):
    print(*words, flush=True)
"""
# Like the real one, it reads CUDA_VISIBLE_DEVICES once, in cuInit. The UUIDs are the fake NVML's.
FAKE_CUDA = """
#include <stdlib.h>
#include <string.h>
static int count = -1, first;
int cuInit(unsigned flags) {
  const char* list = getenv("CUDA_VISIBLE_DEVICES");
  if (count < 0) count = list ? 1 : 2, first = list ? atoi(list) : 0;
  return 0;
}
int cuDeviceGetCount(int* out) { *out = count; return count < 0 ? 3 : 0; }
int cuDeviceGet(int* device, int ordinal) { *device = first + ordinal; return 0; }
int cuDeviceGetUuid(unsigned char* id, int device) {
  memset(id, 0, 16);
  id[3] = device + 1, id[6] = 0x40, id[8] = 0x80, id[15] = device;
  return 0;
}
"""


def start(berth, *arguments):
    env = {**berth.env, "PYTHONPATH": str(ROOT / "python"), "BERTH_LIBRARY": str(BUILD / "python/libberth.so")}
    return subprocess.Popen([sys.executable, "-B", "-W", "error", *arguments], env=env, cwd=berth.folder, text=True,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def script(berth, text):
    return start(berth, "-c", PRELUDE + textwrap.dedent(text))


def passes(process):
    output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, ""), errors
    return output


def heard(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return line.strip()


@pytest.fixture
def cuda(berth):
    berth.with_gpus(24, 24)
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", berth.folder / "cuda.so"],
                   input=FAKE_CUDA, text=True, check=True)


def test_a_block_holds_a_lease_and_points_cuda_at_its_card(berth):
    berth.with_gpus(16, 32)
    output = passes(script(berth, """
        before = dict(os.environ)
        with berth.reserve("20G", name="mine", profile=True) as lease:
            row, = berth.status()["leases"]
            assert (row["id"], row["name"], row["pid"]) == (lease.id, "mine", os.getpid())
            assert (lease.device.index, lease.device.kind, lease.bytes, lease.cuda_index) == (1, "nvidia", 20 << 30, 0)
            assert os.environ["CUDA_VISIBLE_DEVICES"] == lease.env["CUDA_VISIBLE_DEVICES"] == "1"
            assert lease.env["BERTH_LEASE"] == lease.child_env()["BERTH_LEASE"] == "L1" and "BERTH_LEASE" not in os.environ
            assert lease.profile["connect"].count == 1 and lease.profile["connect"].seconds > 0
            tell(lease.device.id)
        assert not lease.is_held and not held() and dict(os.environ) == before
        with berth.reserve("1G", set_env=False):
            assert dict(os.environ) == before
        assert "torch" not in sys.modules
    """))
    assert output.strip() == berth.driver.gpus[1]["uuid"]


def test_refusals_are_typed(berth):
    berth.with_gpus(24).job("--vram", "20G", name="hog").started()
    passes(script(berth, """
        busy = refusal(berth.BusyError, berth.reserve("8G", timeout=0).acquire)
        assert busy.code == "busy" and busy.is_temporary and "hog" in str(busy)
        refusal(berth.TimedOutError, berth.reserve("8G", timeout=0.05).acquire)
        assert not refusal(berth.NeverFitsError, berth.reserve("80G").acquire).is_temporary
        refusal(berth.NoDeviceError, berth.reserve("1G", device=7).acquire)
        for bad in ({"vram": "lots"}, {"vram": 8}, {"gpus": 2**32 + 1}, {"timeout": -1}, {"name": "a\\0b"}):
            refusal(berth.InvalidError, lambda: berth.reserve(**bad).acquire())
        assert 5 <= berth.wait_bound(5) < berth.wait_bound(None) == float("inf")

        lib = berth._native.lib
        assert {error.code: error.is_temporary for error in berth.BerthError.__subclasses__()} == {
            lib.berth_code_name(code).decode(): bool(lib.berth_code_is_temporary(code)) for code in range(1, 17)}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            berth.reserve("1G")
        assert "nothing was reserved" in str(caught[0].message)
    """))


def test_a_wait_reports_lets_other_threads_run_and_wakes_on_release(berth):
    hog = berth.with_gpus(24).job("--vram", "20G").started()
    process = script(berth, """
        reports = []
        threading.Thread(target=lambda: tell(input(), len(berth.status()["waiting"]))).start()
        with berth.reserve("8G", timeout=None, on_progress=lambda report: (reports.append(report), tell("waiting"))):
            first = reports[0]
            assert (first.attempt, first.remaining, first.wanted_bytes, first.reserved_bytes) == (1, None, 8 << 30, 20 << 30)
    """)
    assert heard(process) == "waiting"
    print("awake", file=process.stdin, flush=True)
    assert heard(process) == "awake 1"
    hog.finish()
    passes(process)


def test_ctrl_c_or_a_failing_callback_ends_a_wait(berth):
    berth.with_gpus(24).job().started()
    process = script(berth, """
        refusal(ZeroDivisionError, berth.reserve("8G", on_progress=lambda _: 1 / 0).acquire)
        refusal(KeyboardInterrupt, berth.reserve("8G", name="second").acquire)
        tell("interrupted")
        sys.stdin.read()
    """)
    until(lambda: [row["name"] for row in berth.status()["waiting"]] == ["second"])
    sent = time.monotonic()
    process.send_signal(signal.SIGINT)
    assert heard(process) == "interrupted" and time.monotonic() - sent < 3
    until(lambda: not berth.status()["waiting"])
    passes(process)


def test_tasks_take_turns_and_a_cancelled_one_leaks_nothing(berth):
    berth.with_pools(a="1G")
    passes(script(berth, """
        async def use():
            async with berth.reserve("600M") as lease:
                assert held() == [lease.id]
                await asyncio.sleep(0)
                return lease.id

        async def main():
            assert len(set(await asyncio.gather(use(), use(), use()))) == 3
            # Cancelled before, during and after the grant, while it waits or does not.
            for step in range(20):
                blocker = await berth.reserve("600M" if step % 2 else "1M").acquire_async()
                task = asyncio.ensure_future(berth.reserve("600M").acquire_async())
                await asyncio.sleep(0)
                time.sleep(step / 2000)
                task.cancel()
                outcome, = await asyncio.gather(task, return_exceptions=True)
                assert isinstance(outcome, asyncio.CancelledError)
                blocker.release()
                async with berth.reserve("1G", timeout=20):
                    pass
            assert not held() and not berth.status()["waiting"]

        asyncio.run(main())
    """))


def test_a_decorated_function_gets_a_lease_for_each_call(berth):
    berth.with_pools(a="1G")
    passes(script(berth, """
        @berth.reserve("600M")
        def plain(divisor):
            return held(), 1 / divisor

        @berth.reserve("600M")
        async def awaited():
            await asyncio.sleep(0)
            return held()

        assert not held() and plain.__name__ == "plain"
        assert [plain(1), plain(divisor=2)] == [(["L1"], 1), (["L2"], 0.5)]
        refusal(ZeroDivisionError, lambda: plain(0))
        assert asyncio.run(awaited()) == ["L4"] and not held()
        refusal(berth.InvalidError, lambda: berth.reserve("1G")(lambda: (yield)))
    """))


def test_a_lease_can_be_resized_and_ends_with_its_last_reference(berth):
    berth.with_gpus(24)
    passes(script(berth, """
        lease = berth.reserve("8G").acquire()
        with berth.reserve("12G"):
            refusal(berth.TimedOutError, lambda: lease.resize("16G", timeout=0.05))
            assert lease.bytes == 8 << 30
        asyncio.run(lease.resize_async("16G"))
        assert lease.bytes == 16 << 30
        lease.resize(2 << 30)
        assert berth.status()["leases"][0]["bytes"] == int(os.environ["BERTH_VRAM_BYTES"]) == 2 << 30
        lease.release()
        refusal(berth.ClosedError, lambda: lease.resize("1G"))
        berth.reserve("1G").acquire()
        assert not held() and "CUDA_VISIBLE_DEVICES" not in os.environ
    """))


def test_forked_workers_leave_the_lease_alone(berth):
    berth.with_gpus(24)
    passes(script(berth, """
        warnings.simplefilter("ignore", DeprecationWarning)
        with berth.reserve("8G", on_pressure=print) as lease:
            for _ in range(3):
                if (child := os.fork()) == 0:
                    assert lease.device.index == 0 and os.environ["CUDA_VISIBLE_DEVICES"] == "0"
                    refusal(berth.ClosedError, lambda: lease.resize("1G"))
                    with berth.reserve("1G") as own:
                        assert held() == [lease.id, own.id]
                    sys.exit(0)
                assert os.waitpid(child, 0)[1] == 0
            lease.resize("9G")
            assert lease.is_held and held() == [lease.id]
        assert not held()
    """))


def test_pressure_is_reported_and_a_dead_holder_is_listed(berth):
    berth.with_gpus(24)
    process = script(berth, """
        with berth.reserve("10G", name="doomed", on_pressure=lambda change: tell(change.level.name, change.used_bytes)):
            tell("holding")
            sys.stdin.read()
    """)
    assert heard(process) == "holding"
    berth.driver.hold(process.pid, 0, 9 * GIB)
    assert heard(process) == f"WARNING {9 * GIB}"
    process.kill()
    process.communicate()
    until(lambda: not berth.status()["leases"])
    passes(script(berth, """
        gone, = berth.reclaimed_leases()
        assert (gone.id, gone.name, gone.reason, gone.bytes) == ("L1", "doomed", "dead", 10 << 30)
        assert abs(gone.when.timestamp() - time.time()) < 600
    """))


def test_later_leases_stand_alone_and_stay_on_the_card_that_cuda_sees(berth, cuda):
    passes(script(berth, """
        import ctypes
        driver = ctypes.CDLL("./cuda.so")
        with berth.reserve("2G", device=1):
            with berth.reserve("8G") as second:
                assert second.device.index == 1 and berth.status()["devices"][1]["reserved_bytes"] == 10 << 30
        with berth.reserve("2G", device=0):
            assert driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 3
        with berth.reserve("2G", device=1):
            driver.cuInit(0)
        with berth.reserve("20G") as lease:
            assert (lease.device.index, lease.cuda_index) == (1, 0)
            refusal(berth.BusyError, berth.reserve("20G", timeout=0).acquire)
        refusal(berth.NoDeviceError, berth.reserve("2G", device=0).acquire)
    """))


def test_a_wait_that_began_earlier_does_not_end_on_a_hidden_card(berth):
    first = berth.with_gpus(24, 24).job("--vram", "20G", "--device", "0").started()
    second = berth.job("--vram", "20G", "--device", "1").started()
    process = script(berth, """
        def choose(report, chosen=[]):
            if not chosen:
                chosen.append(berth.reserve("1G", device=1, priority=1).acquire())
            tell("waiting")

        with berth.reserve("8G", on_progress=choose) as lease:
            assert lease.device.index == 1
    """)
    assert heard(process) == "waiting"
    first.finish()
    assert heard(process) == "waiting"
    second.finish()
    passes(process)


def test_cuda_that_started_too_early_earns_a_warning(berth, cuda):
    passes(script(berth, """
        import ctypes
        ctypes.CDLL("./cuda.so").cuInit(0)
        warning = str(refusal(berth.DeviceChoiceWarning, berth.reserve("8G", device=1).acquire))
        assert "initialised before" in warning and "cuda:1" in warning and not held()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with berth.reserve("8G", device=1) as lease:
                assert lease.cuda_index == 1 and "CUDA_VISIBLE_DEVICES" not in os.environ
        assert [warning.filename for warning in caught] == ["<string>"]
    """))
    passes(script(berth, """
        from types import SimpleNamespace
        sys.modules["torch"] = SimpleNamespace(cuda=SimpleNamespace(is_initialized=lambda: True))
        refusal(berth.DeviceChoiceWarning, berth.reserve("8G").acquire)
    """))


def test_the_training_loop_example_waits_its_turn_and_trains(berth):
    hog = berth.with_gpus(24).job("--vram", "20G").started()
    process = start(berth, "-W", "ignore::DeprecationWarning", ROOT / "examples/training_loop.py")
    assert process.stderr.readline().startswith("waiting: ")
    assert [row["name"] for row in berth.status()["waiting"]] == ["training_loop.py"]
    hog.finish()
    output = passes(process)
    assert "holds 8192 MiB of GPU-" in output and output.endswith("trained: weight 3.00\n")


def from_file(berth, text, *arguments):
    (berth.folder / "program.py").write_text(textwrap.dedent(text))
    process = start(berth, *(arguments or ["program.py"]))
    output, errors = process.communicate(timeout=2 * PATIENCE)
    assert process.returncode == 0, output + errors
    return output, errors


def test_jobs_are_submitted_and_listed(berth):
    from_file(berth.with_gpus(24), """
        import subprocess, berth, pytest
        odd = ['a,"b"', "1..3", ""]
        sweep = berth.submit(["echo", "{text}", 5], vram=1 << 30, time_limit=60.5, params={"text": odd, "seed": range(2)})
        last = berth.submit(["true"], gpus=0, after=sweep, cap=False)
        assert (sweep, last) == (range(1, 7), range(7, 8))
        subprocess.run(["berth", "wait", "--all"], check=True)
        assert [row["command"] for row in berth.jobs(sweep, params={"seed": 1})] == [["echo", text, "5"] for text in odd]
        assert len(berth.jobs(state="succeeded")) == 7 and berth.jobs([]) == [] and berth.jobs(1)[0]["bytes"] == 1 << 30
        pytest.raises(berth.NeverFitsError, berth.submit, ["true"], vram="1T")
        pytest.raises(berth.InvalidError, berth.submit, "python train.py")
        pytest.raises(berth.InvalidError, berth.submit, ["true"], vram=8)
        pytest.raises(berth.InvalidError, berth.submit, ["no-such-program"])
    """)


def test_an_executor_spreads_calls_over_the_cards_and_brings_back_what_they_raise(berth):
    output, errors = from_file(berth.with_gpus(24, 24), """
        import dataclasses, os, pathlib, sys, time, berth

        @dataclasses.dataclass
        class Seen:
            card: str
            pid: int

        def meet(number):
            pathlib.Path(f"here{number}").touch()
            while len(list(pathlib.Path().glob("here*"))) < 4:
                time.sleep(0.01)
            print("on stderr", file=sys.stderr)
            return Seen(os.environ["CUDA_VISIBLE_DEVICES"], os.getpid())

        if __name__ == "__main__":
            with berth.Executor(vram="10G") as executor:
                seen = list(executor.map(meet, range(6)))
                assert {each.card for each in seen} == {"0", "1"} and len({each.pid for each in seen}) == 6
                error = executor.submit(int, "x").exception()
                assert isinstance(error, ValueError) and "Traceback" in str(error.__cause__)
                assert executor.submit(os._exit, 3).exception().exit_status == 3
            assert isinstance(berth.Executor("1T").submit(print).exception(), berth.NeverFitsError)
            assert "time limit" in str(berth.Executor(time_limit=0.2).submit(time.sleep, 60).exception())
    """)
    assert errors.count("on stderr") == 6 and berth.status()["leases"] == []


def test_xdist_workers_share_a_card_and_do_not_wait_for_one_anothers_caches(berth):
    # It keeps what it has allocated until it is told to let go, as PyTorch does.
    (berth.folder / "torch.py").write_text(textwrap.dedent(f"""
        import sys
        sys.path.insert(0, {str(ROOT / "tests/e2e")!r})
        from cuda_program import Cuda

        class cuda:
            driver, cached = None, []
            is_available = is_initialized = lambda: cuda.driver is not None
            set_device = lambda index: None

            def empty_cache():
                while cuda.cached:
                    cuda.driver.ok("cuMemFree", cuda.cached.pop())

        def zeros(size):
            cuda.driver = cuda.driver or Cuda()
            cuda.cached.append(cuda.driver.allocate(size))
            assert cuda.cached[-1], "out of memory"
    """))
    output, _ = from_file(berth.with_gpus(24), """
        import pytest, torch

        @pytest.mark.vram("15G", timeout=20)
        @pytest.mark.parametrize("number", range(9))
        def test_large(number, berth_lease):
            torch.zeros(14 << 30)
            assert berth_lease.bytes == 15 << 30

        def test_unmarked(berth_lease):
            assert berth_lease is None
    """, "-W", "default", "-m", "pytest", "-q", "-n", "3", "--strict-markers", "-p", "berth.pytest_plugin", "program.py")
    assert "10 passed" in output


def test_a_lease_can_have_host_memory_and_a_time_limit(berth):
    from_file(berth.with_gpus(24), """
        import time, berth, pytest
        with berth.reserve("1G", ram="64M", time_limit=0.2):
            assert berth.status()["leases"][0]["ram_bytes"] == 64 << 20
            while not berth.status()["leases"][0]["overdue"]:
                time.sleep(0.02)
        pytest.raises(berth.InvalidError, berth.reserve("1G", ram="50%").acquire)
    """)


def test_a_thread_that_waits_for_its_own_lease_is_warned_at_once(berth):
    from_file(berth.with_gpus(24), """
        import concurrent.futures, berth, pytest
        lease = berth.reserve("16G").acquire()
        with pytest.raises(berth.SelfWaitWarning, match=lease.id):
            berth.reserve("16G").acquire()
        assert berth.status()["waiting"] == []
        other = concurrent.futures.ThreadPoolExecutor().submit(berth.reserve("16G", timeout=0.3).acquire)
        assert isinstance(other.exception(), berth.TimedOutError)
    """)
