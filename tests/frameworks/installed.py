"""Runs programs as a user would who has installed the wheel. scripts/test-frameworks points BERTH_BIN at it."""

import os
import re
import subprocess
from pathlib import Path

from harness import BERTH

TOOLS = Path(os.environ["BERTH_TOOLS"]) / "bin"
GUIDES = Path(__file__).parents[2] / "docs/how-to"
SLOW = 240


def examples(page, heading):
    """The blocks of code in one section of a guide."""
    section = (GUIDES / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```\w*\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def environment(berth):
    return {**berth.env, "PATH": f"{Path(BERTH).parent}:{TOOLS}:/usr/bin:/bin", "HOME": str(berth.folder), "LANG": "C.UTF-8"}


def start(berth, line):
    return berth.keep(subprocess.Popen(["bash", "-c", line], env=environment(berth), cwd=berth.folder, text=True,
                                       stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                                       start_new_session=True))


def ended(process, status=0, timeout=SLOW):
    """Returns all that it printed."""
    printed, _ = process.communicate(timeout=timeout)
    assert process.returncode == status, printed
    return printed


def run(berth, line, status=0, timeout=SLOW):
    return ended(start(berth, line), status, timeout)


def write(berth, files):
    for name, text in files.items():
        (berth.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (berth.folder / name).write_text(text)
