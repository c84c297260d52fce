"""A sweep of real Python in a real git repository, which its owner goes on editing."""

import pytest
from installed import run
from project import Project
from submitted import jobs

TRAIN = """
import argparse, pathlib, model
parser = argparse.ArgumentParser()
parser.add_argument("seed")
parser.add_argument("--amp", action="store_true")
given = parser.parse_args()
results = pathlib.Path(__file__).parent / "results"
results.mkdir(exist_ok=True)
(results / given.seed).write_text(f"{model.NAME} {given.amp}")
if given.seed == "2":
    pathlib.Path("model.py").write_text("NAME = 'newer'")
"""
SWEEP = "cd project; berth wait $(berth submit --vram 1G --at-once 1 --param seed=1..4 {} -- python train.py {{seed}})"


@pytest.fixture
def project(berth):
    berth.with_gpus(24)
    return Project(berth.folder / "project", {"train.py": TRAIN, "model.py": "NAME = 'old'"})


def models(project):
    return [project.read(f"results/{seed}").split()[0] for seed in "1234"]


def test_an_edited_import_is_noticed(berth, project):
    assert f"ran different code: 1-2 ran {project.head}; 3-4 ran {project.head}+" in run(berth, SWEEP.format(""))
    assert models(project) == ["old", "old", "newer", "newer"]


def test_a_snapshot_keeps_the_import_until_a_new_one_is_asked_for(berth, project):
    assert "different code" not in run(berth, SWEEP.format("--snapshot"))
    run(berth, "berth retry --again 4 && berth wait 4")
    assert models(project) == ["old"] * 4
    run(berth, "berth retry --again --snapshot 1-4 && berth wait 1-4 && berth clean")
    assert models(project) == ["newer"] * 4 and not list((berth.home / "queue/snapshots").iterdir())


def test_a_pipeline_is_mended_with_one_retry(berth, project):
    project.write({"prepare.py": "import os, sys; sys.exit(sys.argv[1] == '2' and not os.path.exists('mended'))"})
    run(berth, """cd project
        prepare=$(berth submit --vram 1G --array 1-2 -- python prepare.py {array_index})
        train=$(berth submit --vram 1G --param 'amp="",--amp' --after-each $prepare -- \\
                python train.py {array_index} {amp...})
        berth submit --gpus 0 --after $train -- python -c pass
        berth wait --all""", status=1)
    assert [job["state"] for job in jobs(berth)] == ["succeeded", "failed", "succeeded", "failed", "failed"]
    assert len(run(berth, "berth retry --dry-run 2 2> /dev/null").splitlines()) == 3
    assert "job 2 ran again after failing" in run(berth, "touch project/mended; berth retry 2; berth wait --all")
    assert [project.read(f"results/{seed}") for seed in "12"] == ["old False", "old True"]


def test_a_running_job_gets_more_time_and_a_waiting_one_another_dependency(berth, project):
    run(berth, """set -e; cd project
        berth submit --vram 1G --time-limit 5s -- python -c 'import time; open("up", "w"); time.sleep(6)'
        berth submit --gpus 0 --at +1h -- true
        berth submit --vram 1G --after 2 -- python train.py 1
        timeout 60 sh -c 'until [ -e up ]; do sleep 0.05; done'
        berth change 1 --time-limit 1m
        berth change 3 --after 1
        berth wait 1,3""")
    assert project.read("results/1") == "old False"
