"""berth in the real IPython, and in a real Jupyter kernel."""

import json

import pexpect
import pytest
from installed import SLOW, environment, examples, run, write

# Runs the cells as a notebook's page does, and prints what each showed.
JUPYTER = """
import json, pathlib
from jupyter_client.manager import KernelManager

manager = KernelManager(transport="ipc", ip=str(pathlib.Path("kernel").absolute()))
manager.start_kernel()
client = manager.client()
client.start_channels()
client.wait_for_ready(240)
shown = []
for cell in json.loads(pathlib.Path("cells.json").read_text()):
    parts = []
    client.execute_interactive(cell, timeout=240, output_hook=lambda message: parts.append(message["content"]))
    shown.append("".join(part.get("text", "") + "\\n".join(part.get("traceback", [])) for part in parts))
client.stop_channels()
manager.shutdown_kernel()
pathlib.Path("shown.json").write_text(json.dumps(shown))
"""
NOTICE = "has reserved nothing yet"


def in_jupyter(berth, cells):
    write(berth, {"jupyter.py": JUPYTER, "cells.json": json.dumps(cells)})
    run(berth, "python jupyter.py")
    return json.loads((berth.folder / "shown.json").read_text())


def in_ipython(berth, cells):
    shown = []
    with pexpect.spawn("python", ["-m", "IPython", "--simple-prompt", "--colors=nocolor"], echo=False,
                       env=environment(berth), cwd=berth.folder, encoding="utf-8", timeout=SLOW) as terminal:
        terminal.expect_exact("In [1]: ")
        for number, cell in enumerate(cells, 2):
            # At the prompt, a blank line ends a block. This sends several statements as one cell.
            (berth.folder / "cell").write_text(cell)
            terminal.sendline(cell if "\n" not in cell else "_ = get_ipython().run_cell(open('cell').read())")
            terminal.expect_exact(f"In [{number}]: ")
            shown.append(terminal.before)
    return shown


pytestmark = pytest.mark.parametrize("notebook", [in_ipython, in_jupyter])


def test_the_functions_of_cells_run_on_every_gpu(berth, notebook):
    # An editor that runs the cells of a file sets __file__, but the cells are not what that file holds.
    write(berth, {"edited.py": "if __name__ == '__main__':\n    pass"})
    shown = notebook(berth.with_gpus(24, 24), [
        examples("python.md", "Call a function on every GPU")[0],
        "import dataclasses, os, pathlib, time\n@dataclasses.dataclass\nclass Seen:\n    gpu: str\n    value: int\n",
        "def scaled(factor):\n    def work(number):\n        pathlib.Path(f'here{number}').touch()\n"
        "        while not (os.path.exists('here1') and os.path.exists('here2')):\n            time.sleep(0.02)\n"
        "        return Seen(os.environ['CUDA_VISIBLE_DEVICES'], factor // number + offset)\n    return work\n",
        "offset, executor, __file__ = 1, berth.Executor('20G'), 'edited.py'",
        "seen = list(executor.map(scaled(10), [1, 2]))",
        "print(sorted(each.gpu for each in seen), [each.value for each in seen], type(seen[0]) is Seen)",
        "print(executor.submit(scaled(10), 0).exception().__cause__)",
        "sweep = berth.submit(['echo', 'seed {seed}'], params={'seed': [7]}, vram='1G')",
        "print(berth.wait(sweep)[0]['state'], berth.logs(sweep))"])
    assert f"{[(lr - 0.01) ** 2 for lr in (0.1, 0.01, 0.001)]}" in shown[0]
    assert "['0', '1'] [11, 6] True" in shown[5], shown
    assert "factor // number + offset" in shown[6] and "ZeroDivisionError" in shown[6]
    assert "succeeded seed 7" in shown[8]


def test_a_reservation_that_was_never_acquired_says_so_in_its_own_cell(berth, notebook):
    cells = {"import berth": 0, "berth.reserve('8G')": 1, "lease = berth.reserve('8G')": 1, "print(1)": 0,
             "lease = lease.acquire()": 0, "berth.reserve('1G').acquire().release()": 0,
             "with berth.reserve('1G'):\n    pass": 0, "@berth.reserve('1G')\ndef later():\n    pass": 0,
             "many = [berth.reserve('1G') for _ in range(9)]": 1}
    shown = notebook(berth.with_gpus(24), [*cells, "again = berth.reserve('1G')", "again = berth.reserve('1G')"])
    assert [text.count(NOTICE) for text in shown] == [*cells.values(), 1, 1], shown
