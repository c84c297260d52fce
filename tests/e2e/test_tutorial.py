"""Types the tutorial's commands into one shell, and compares what they print with what the tutorial shows."""

import re
import subprocess
import time
from pathlib import Path

from harness import PATIENCE, until

TUTORIAL = Path(__file__).parents[2] / "docs/learn/tutorial.md"
# A reader types these after the jobs have had time to start, so the test may repeat them.
ONLY_LOOKS = ("berth status", "berth jobs", "berth logs")


def steps():
    """Each command, with what it prints. An `sh` block counts as one command that prints nothing."""
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE):
        if kind == "sh":
            yield block.strip(), ""
        else:
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                # A command goes on after a line that ends in a backslash.
                command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
                yield command, shown


def without_what_varies(text):
    """The lines, less the user names, pids, times and measured sizes that the tutorial says will differ."""
    text = re.sub(r"^(L\d+ +\w+) +\S+(?: +\d+(?= ))?", r"\1 USER", text, flags=re.MULTILINE)
    text = re.sub(r"\b([\d.]+(ms|[hms]))+\b", "TIME", text)
    # These columns appear only once a job has been measured.
    text = re.sub(r"(?<=PEAK)( +(RAM|CPUS))+", "", text)
    measured = r"( +([\d.]+[KMG]( \(\d+%\))?|\d\.\d|[-?]))+"
    text = re.sub(r"(?<=00M)" + measured, " MEASURED", text)
    text = re.sub(r"THREADS=\d+, as several will share \d+ cores?", "THREADS", text)
    text = re.sub(r"\d+M +(learned|measuring)" + measured, "AUTO", text)
    # Sorted, because jobs in the background print in no fixed order with the command in the foreground.
    return sorted(" ".join(line.split()) for line in text.splitlines())


class Shell:
    """A bash with no terminal, so that berth prints plain lines instead of redrawing one."""

    def __init__(self, berth):
        self._output = berth.folder / "output"
        self._done = berth.folder / "done"
        self._seen = 0
        environment = {**berth.env, "HOME": str(berth.folder), "TMPDIR": str(berth.folder)}
        with open(self._output, "ab") as output:
            self._bash = berth.keep(subprocess.Popen(["bash"], env=environment, cwd=berth.folder, text=True, bufsize=1,
                                                     stdin=subprocess.PIPE, stdout=output, stderr=output))

    def type(self, command):
        self._seen = self._output.stat().st_size
        # The last part keeps the status for a following `echo $?`.
        self._bash.stdin.write(f"{command}\nstatus=$?; touch {self._done}; (exit $status)\n")
        until(self._done.exists, f"`{command}` to return")
        self._done.unlink()

    @property
    def printed(self):
        """Since the last command was typed."""
        return self._output.read_bytes()[self._seen:].decode()


def test_the_tutorial_prints_what_it_shows(berth):
    shell = Shell(berth)
    assert len(list(steps())) > 20
    for command, shown in steps():
        shell.type(command)
        deadline = time.monotonic() + PATIENCE
        while without_what_varies(shell.printed) != without_what_varies(shown):
            assert time.monotonic() < deadline, f"$ {command}\n{shell.printed}\nThe tutorial shows:\n{shown}"
            time.sleep(0.05)
            if command.startswith(ONLY_LOOKS):
                shell.type(command)
    assert not list(berth.folder.glob("tmp.*")), "the practice folder is still there"
