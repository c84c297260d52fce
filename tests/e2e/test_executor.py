"""berth.Executor keeps the contract of concurrent.futures. Each program runs by itself, and asserts there."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from harness import BUILD, PATIENCE, alive, until
from test_python import ROOT, heard

PRELUDE = """
import concurrent.futures as futures, os, pathlib, signal, socket, subprocess, sys, threading, time, weakref
import berth

def until(condition):
    while not condition():
        time.sleep(0.01)

def waiting():
    return berth.status()["waiting_count"]

def raises(kind, call, *arguments):
    try:
        call(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")

def mark(name):
    pathlib.Path(f"ran-{name}").touch()
    return name

def has_run(name):
    return lambda: os.path.exists(f"ran-{name}")

def hold(name="first"):
    mark(name)
    until(lambda: os.path.exists("go"))
    return name

def go():
    pathlib.Path("go").touch()

def throw(error):
    raise error

def stop_on(number, how):
    def handle(*_):
        go() if how == "return" else sys.exit(0)
    signal.signal(number, handle)
    return hold("half")
"""


def program(berth, main, functions="", arguments=("program.py",)):
    """It has a process group of its own, as under a shell."""
    (berth.folder / "program.py").write_text(
        f'{PRELUDE}{textwrap.dedent(functions)}\nif __name__ == "__main__":{textwrap.indent(textwrap.dedent(main), "    ")}')
    (berth.folder / "tmp").mkdir(exist_ok=True)
    env = {**berth.env, "PYTHONPATH": str(ROOT / "python"), "BERTH_LIBRARY": str(BUILD / "python/libberth.so"),
           "TMPDIR": str(berth.folder / "tmp")}
    return berth.keep(subprocess.Popen([sys.executable, "-B", "-W", "error", *arguments], env=env, cwd=berth.folder,
                                       text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True))


def passes(berth, main, functions="", **options):
    process = program(berth, textwrap.dedent(main) + "print('reached its end')\n", functions, **options)
    output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, output, errors) == (0, "reached its end\n", ""), errors


def ran(berth):
    return sorted(path.name.removeprefix("ran-") for path in berth.folder.glob("ran-*"))


def is_empty(berth):
    status = berth.status()
    return not status["leases"] and not status["waiting"]


@pytest.fixture
def card(berth):
    return berth.with_gpus(24)


def test_a_call_can_be_cancelled_until_it_has_its_lease(card):
    passes(card, """
        with berth.Executor("20G", max_workers=3) as executor:
            first = executor.submit(hold)
            until(has_run("first"))
            at_broker, kept, at_home = (executor.submit(mark, name) for name in ("at_broker", "kept", "at_home"))
            until(lambda: waiting() == 2)
            assert first.running() and not first.cancel() and not at_broker.running()
            told = []
            at_broker.add_done_callback(told.append)
            for future in (at_home, at_broker):
                assert future.cancel() and future.cancel() and future.cancelled() and future.done()
                raises(futures.CancelledError, future.result)
            assert told == [at_broker] and futures.wait([at_home, at_broker], timeout=0).done == {at_home, at_broker}
            until(lambda: waiting() == 1)
            raises(futures.TimeoutError, kept.result, 0)
            go()
            assert set(futures.as_completed([first, kept, at_broker])) == {first, kept, at_broker}
            assert (first.result(), kept.result()) == ("first", "kept") and not kept.cancel()
    """)
    assert ran(card) == ["first", "kept"] and is_empty(card)


def test_a_cancel_at_any_moment_either_succeeds_or_lets_the_call_finish(card):
    passes(card, """
        with berth.Executor("1G") as executor:
            began = time.monotonic()
            executor.submit(int).result()
            whole = time.monotonic() - began
            outcomes = []
            for step in range(12):
                future = executor.submit(mark, step)
                time.sleep(whole * step / 16)
                outcomes.append((future, future.cancel()))
        for step, (future, was_cancelled) in enumerate(outcomes):
            assert not has_run(step)() if was_cancelled else future.result() == step
        assert outcomes[0][1]
    """)
    until(lambda: is_empty(card))


def test_shutdown_withdraws_what_waits_if_asked_and_lets_what_runs_finish(card):
    passes(card, """
        executor = berth.Executor("20G", max_workers=3)
        first = executor.submit(hold)
        until(has_run("first"))
        rest = [executor.submit(mark, number) for number in range(5)]
        until(lambda: waiting() == 2)
        executor.shutdown(wait=False)
        assert not any(future.done() for future in rest)
        raises(RuntimeError, executor.submit, int)
        raises(RuntimeError, executor.map, int, [1])
        executor.shutdown(wait=False, cancel_futures=True)
        assert all(future.cancelled() for future in rest) and first.running()
        until(lambda: waiting() == 0)
        go()
        executor.shutdown()
        assert first.result(0) == "first" and threading.active_count() == 1
    """)
    assert ran(card) == ["first"] and is_empty(card)


def test_pending_calls_are_finished_by_the_end_of_a_block_and_of_the_program(card):
    passes(card, """
        def fail_in_block():
            with berth.Executor("20G", max_workers=1) as executor:
                for name in "ab":
                    executor.submit(mark, name)
                raise KeyError
        raises(KeyError, fail_in_block)
        assert has_run("b")()
        executor = berth.Executor("20G", max_workers=1)
        for name in "cd":
            executor.submit(mark, name)
        executor.shutdown(wait=False)
    """)
    assert ran(card) == list("abcd")


def test_the_calls_of_a_map_share_out_the_cores_and_a_single_call_keeps_them(card):
    passes(card, """
        cores = len(os.sched_getaffinity(0))
        names = ["OMP_NUM_THREADS", "BERTH_CALLS_AT_ONCE"]
        with berth.Executor("1G") as executor:
            threads, hint = executor.map(os.getenv, names)
            assert 1 <= int(threads) <= max(cores // 2, 1) and hint is None
            assert list(executor.map(os.getenv, names[:1])) == [None]
            assert executor.submit(os.getenv, names[0]).result() is None
        with berth.Executor("20G") as executor:
            assert list(executor.map(os.getenv, names)) == [None, None]
    """)


def test_map_keeps_the_order_and_withdraws_the_rest_after_a_time_out(card):
    passes(card, """
        with berth.Executor("20G") as executor:
            results = executor.map(divmod, [7, 9, 1], [2, 4, 0], chunksize=2)
            assert [next(results), next(results)] == [(3, 1), (2, 1)]
            raises(ZeroDivisionError, next, results)
            executor.submit(hold)
            until(has_run("first"))
            raises(futures.TimeoutError, list, executor.map(mark, range(3), timeout=0.1))
            go()
    """)
    assert ran(card) == ["first"]


def test_whatever_a_call_raises_or_returns_comes_back_and_harms_no_other(card):
    passes(card, """
        socket.setdefaulttimeout(0.001)
        raises(ValueError, lambda: berth.Executor(max_workers=0))
        raises(berth.InvalidError, lambda: berth.Executor(report=__file__))
        with berth.Executor("1G", max_workers=2, report="report.json") as executor:
            errors = [KeyboardInterrupt(), SystemExit(3), FileNotFoundError(2, "gone")]
            thrown = [executor.submit(throw, error) for error in errors]
            assert [repr(future.exception()) for future in thrown] == list(map(repr, errors))
            assert "in throw" in str(thrown[2].exception().__cause__)
            assert isinstance(executor.submit(threading.Lock).exception(), TypeError)
            assert executor.submit(signal.raise_signal, signal.SIGKILL).exception().exit_status == -9
            assert executor.submit(os._exit, 0).exception().exit_status == 0
            assert executor.submit(dict, function=1, self=2).result() == {"function": 1, "self": 2}
            assert executor.submit(bytes.upper, b"a" * 5_000_000).result() == b"A" * 5_000_000
            assert executor.submit(fork).result() == 7
            result = weakref.ref(executor.submit(set).result())
            until(lambda: result() is None)
        assert '"ended_by"' in pathlib.Path("report.json").read_text()
    """, """
        def fork():
            if (child := os.fork()) == 0:
                sys.exit(7)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    """)


@pytest.mark.parametrize("how", ["return", "exit"])
def test_a_call_that_berth_ended_gives_no_result_even_if_it_handles_the_signal(card, how):
    passes(card, f"""
        def ending(end, number=signal.SIGTERM, **options):
            future = berth.Executor("20G", **options).submit(stop_on, number, {how!r})
            until(has_run("half"))
            end()
            error = future.exception()
            for name in ("ran-half", "go"):
                pathlib.Path(name).unlink(missing_ok=True)
            return error

        def preempt():
            subprocess.run(["berth", "run", "--quiet", "--", "true"], check=True)

        def cancel():
            subprocess.run(["berth", "cancel", berth.status()["leases"][0]["id"]], check=True, capture_output=True)

        assert type(ending(preempt, preemptible=True)) is berth.PreemptedError
        assert type(ending(preempt, signal.SIGUSR1, preemptible=True, preempt_signal="USR1")) is berth.PreemptedError
        assert type(ending(cancel)) is berth.CallFailedError
    """)


def test_a_call_that_handles_the_signal_of_its_time_limit_gives_no_result(card):
    # The handler is there from Python's start, so the limit cannot come too early for it on a busy host.
    (card.folder / "sitecustomize.py").write_text("import signal\nsignal.signal(15, lambda *_: open('go', 'w').close())")
    passes(card, """
        os.environ["PYTHONPATH"] += os.pathsep + os.getcwd()
        error = berth.Executor(time_limit=1).submit(hold).exception()
        assert type(error) is berth.CallFailedError and error.exit_status == 124 and "time limit" in str(error)
    """)


BACKLOG = """
    first = executor.submit(hold)
    until(has_run("first"))
    rest = [executor.submit(mark, number) for number in range(6)]
    until(lambda: waiting() == executor_size - 1)
    print("ready", flush=True)
"""


@pytest.mark.parametrize("size, before, after, to_group", [
    (3, "with executor:", "    first.result()", True),
    (3, "with executor:", "    first.result()", False),
    (3, "with executor:", "", False),
    (3, "if True:", "first.result()", False),
    (1, "with executor:", "    raises(KeyboardInterrupt, signal.pause)\nraise KeyboardInterrupt", True),
], ids=["from the terminal", "in a block", "at the end of a block", "with no block", "caught"])
def test_ctrl_c_withdraws_the_backlog(card, size, before, after, to_group):
    process = program(card, f"\nexecutor_size = {size}\nexecutor = berth.Executor('20G', max_workers=executor_size)\n"
                            f"{before}{BACKLOG}{after}\n")
    assert heard(process) == "ready"
    until(lambda: card.status()["leases"] and open(f"/proc/{process.pid}/stat").read().split()[2] == "S")
    (os.killpg if to_group else os.kill)(process.pid, signal.SIGINT)
    until(lambda: not card.status()["waiting"], "the calls to be withdrawn")
    (card.folder / "go").touch()
    process.communicate(timeout=PATIENCE)
    assert process.returncode == -signal.SIGINT and ran(card) == ["first"]
    until(lambda: is_empty(card))


def test_calls_end_with_a_program_that_is_killed(card):
    card.configure('kill_grace = "200ms"')
    process = program(card, """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        executor = berth.Executor("20G")
        executor.submit(stubborn)
        until(has_run("first"))
        list(executor.map(mark, range(3)))
    """, """
        def stubborn():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            print(os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
            hold()
    """)
    pids = list(map(int, heard(process).split()))
    until(lambda: len(card.status()["waiting"]) == 3)
    process.kill()
    until(lambda: is_empty(card) and not any(map(alive, pids)), "the calls to end")
    assert ran(card) == ["first"] and not list((card.folder / "tmp").iterdir())


@pytest.mark.parametrize("arguments", [["program.py"], ["-m", "program"]])
def test_an_executor_inside_a_call_finds_the_script_and_divides_the_calls_lease(card, arguments):
    passes(card, """
        with berth.Executor("20G") as executor:
            assert executor.submit(outer).result() == Size(8 << 30)
    """, """
        import dataclasses

        @dataclasses.dataclass
        class Size:
            bytes: int

        def inner():
            return Size(int(os.environ["BERTH_VRAM_BYTES"]))

        def outer():
            with berth.Executor("8G") as executor:
                return executor.submit(inner).result()
    """, arguments=arguments)


def test_long_lists_and_any_range_reach_the_queue(card):
    passes(card, """
        paths = [f"/data/samples/of/a/long/study/{number:06}.npz" for number in range(10_000)]
        sweep = berth.submit(["echo", "{path}"], params={"path": paths}, vram="1G", at="+1h")
        assert len(sweep) == 10_000 and berth.jobs(sweep[-1])[0]["params"] == {"path": paths[-1]}
        assert [job["id"] for job in berth.jobs(sweep[:7:3])] == [1, 4, 7]
        assert len(berth.jobs(sweep[:20], params={"path": paths[10:]})) == 10
        for jobs in (sweep[::2], sweep[::-1], iter([sweep[:2], 9]), {5: "a key"}.keys()):
            later, = berth.jobs(berth.submit(["true"], gpus=0, after=jobs))
            assert (later["state"], later["reason"]) == ("queued", "dependency")
        first, second = berth.submit(["true"], gpus=0, after=[], array=range(1, 4, 2))
        subprocess.run(["berth", "cancel", "2"], check=True, capture_output=True)
        odd, = berth.submit(["true"], gpus=0, after=sweep[:5:2], after_any=range(first, second + 1))
        assert berth.jobs(odd)[0]["state"] == "queued"
        assert len(berth.submit(["echo", "{n}"], params={"n": range(2**40, 2**40 + 2)}, device=range(1), at="+1h")) == 2
        raises(berth.InvalidError, berth.submit, ["echo", "a\\0b"])
    """)
