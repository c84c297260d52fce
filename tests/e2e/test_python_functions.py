"""Which functions an Executor can send to its workers, and what they find there."""

import pytest
from test_executor import passes
from test_python import from_file

# The part of a script that is like a notebook's cells.
CELLS = """
import dataclasses, enum, functools, multiprocessing, pickle
import berth
print("top level", flush=True)

class Kind(enum.Enum):
    WIDE = 1

@dataclasses.dataclass
class Model:
    width: int
    kind: Kind = Kind.WIDE

    def size(self):
        return self.width * scale

class Diverged(Exception):
    pass

@functools.cache
def factorial(number):
    return number * factorial(number - 1) if number else 1

def double(number):
    return 2 * number

def train(width):
    if not width:
        raise Diverged("at once")
    with multiprocessing.get_context("fork").Pool(1) as loader:
        assert loader.map(double, [1]) == [2]
    return pickle.loads(pickle.dumps(Model(width * scale + factorial(3))))

def adder(step):
    return lambda number: number + step

with berth.Executor("1G") as executor:
    scale = 10
    first = executor.submit(train, 1)
    scale = 20
    assert (first.result(), executor.submit(train, 1).result()) == (Model(16), Model(26))
    scale = 30
    assert Model(1).size() == 30, "a result must not replace the methods of its class"
    assert type(executor.submit(train, 0).exception()) is Diverged
    assert executor.submit(adder(3), 4).result() == 7 and executor.submit(adder, 5).result()(1) == 6
    assert executor.submit(lambda: berth.Executor("512M").submit(train, 2).result()).result() == Model(66)
"""


@pytest.mark.parametrize("arguments", [["program.py"], ["-c", CELLS]], ids=["script", "prompt"])
def test_functions_need_no_guard_and_the_top_level_runs_once(berth, arguments):
    assert from_file(berth.with_gpus(24), CELLS, *arguments) == ("top level\n", "")


def test_a_script_with_a_guard_is_imported_and_can_still_send_what_it_defines_below_that(berth):
    passes(berth.with_gpus(24), """
        class Local:
            pass

        def below():
            return Local(), above()

        with berth.Executor("1G") as executor:
            assert executor.submit(above).result() == executor.submit(lambda: above()).result() == 1234
            assert executor.submit(decorated.__wrapped__).result() == 1234
            local, limit = executor.submit(below).result()
            assert type(local) is Local and limit == 1234
    """, """
        import functools
        sys.setrecursionlimit(1234)
        lock = threading.RLock()

        def above():
            with lock:
                return sys.getrecursionlimit()

        @functools.singledispatch
        def decorated():
            with lock:
                return above()
    """)


def test_calls_above_the_guard_do_not_start_calls_without_end(berth):
    output, _ = from_file(berth.with_gpus(24), """
        import berth
        def work():
            pass
        print(berth.Executor("1G").submit(work).exception())
        if __name__ == "__main__":
            pass
    """)
    assert "submit them under that line" in output


def test_without_cloudpickle_importable_functions_work_and_others_are_refused_with_the_remedy(berth):
    (berth.with_gpus(24).folder / "cloudpickle.py").write_text("raise ImportError")
    passes(berth, """
        with berth.Executor("1G") as executor:
            assert executor.submit(mark, "named").result() == "named"
            assert "pip install cloudpickle" in str(raises(berth.InvalidError, executor.submit, lambda: 1))
    """)
