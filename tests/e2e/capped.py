"""Jobs that call the fake CUDA driver."""

import ast
import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

from harness import PATIENCE, children_of, name_of, until

HERE = Path(__file__).parent
PRELUDE = f"import sys; sys.path.insert(0, {str(HERE)!r}); from cuda_program import *\n"
IMPORTS = "import signal, subprocess, time\n"


def python(code):
    return [sys.executable, "-B", "-S", "-c", PRELUDE + code]


def command_for(berth, function, *arguments):
    """The function sees the names in cuda_program.py, and nothing of the test around it."""
    script = berth.folder / f"{function.__name__}.py"
    source = textwrap.dedent(inspect.getsource(function))
    script.write_text(f"{PRELUDE}{IMPORTS}{source}\n{function.__name__}(*{arguments!r})\n")
    return [sys.executable, "-B", "-S", str(script)]


def run_capped(berth, function, *arguments, options=("--vram", "1G"), **run):
    result = berth("run", "--cap", *options, "--", *command_for(berth, function, *arguments), **run)
    assert result.returncode == 0 and "uncapped" not in result.stderr, result.stderr
    return result


class CudaJob:
    """A `berth run` of a program that evaluates what the test sends it. `cu` is its started Cuda."""

    def __init__(self, berth, *options, name="cuda", wrapper=(), starts=True):
        self.berth = berth
        self.name = name
        self._stderr = berth.folder / f"{name}.stderr"
        with open(self._stderr, "wb") as stderr:
            self.front = berth.start("run", "--name", name, *options, "--", *wrapper, *python("obey()"), text=True,
                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)
        berth.keep(self.front.stdout)
        berth.keep(self.front.stdin)
        if starts:
            self("bool(cu := Cuda())")

    def __call__(self, expression):
        print(expression, file=self.front.stdin, flush=True)
        answer = self.front.stdout.readline()
        assert answer, self.stderr
        return ast.literal_eval(answer)

    def gets(self, size):
        return self(f"cu.allocate({size})") is not None

    def lease(self):
        return next(row for row in self.berth.status()["leases"] if row["name"] == self.name)

    @property
    def keeper(self):
        return until(lambda: [pid for pid in children_of(self.front.pid) if name_of(pid) == "berth-keeper"])[0]

    @property
    def stderr(self):
        return self._stderr.read_text()

    def exit(self, status=0):
        print(f"os._exit({status})", file=self.front.stdin, flush=True)
        return self.front.wait(PATIENCE)
