"""`--snapshot`: the code stays as it was submitted, and everything else is where it would have been."""

import json
import shutil
import sys

import pytest
from harness import refusal
from project import Project
from submitted import jobs, submit

TRAIN = """
import inspect, json, multiprocessing, pathlib, sys
import model
from pkg import fresh

def in_child():
    return "old" + model.value()

if __name__ == "__main__":
    here = pathlib.Path(__file__).resolve().parent
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        child = pool.apply(in_child)
    seen = [model.value(), fresh.VALUE, child, inspect.getsource(model.value), (here / "data.txt").read_text(), __spec__,
            sys.argv, sys.path[0], model.__file__]
    (here / "beside").mkdir(exist_ok=True)
    (here / "beside" / "seen.json").write_text(json.dumps(seen))
    pathlib.Path("relative.txt").write_text("result")
"""
MODEL = "def value():\n    return 'old'\n"


@pytest.fixture
def queue(berth):
    return berth.with_pools(pool="4G")


def held(berth, project, *words):
    """Submits jobs that start only at `release`."""
    gate = submit(berth, "--gpus", "0", "--at", "+1h", "--", "true")
    return submit(berth, "--gpus", "0", "--snapshot", "--after-any", gate, *words, cwd=project.folder)


def release(berth, numbers):
    berth.ok("cancel", str(int(numbers.partition("-")[0]) - 1))
    return berth("wait", numbers)


def snapshots(berth):
    return list((berth.home / "queue/snapshots").glob("*"))


@pytest.mark.parametrize("in_git", [True, False])
def test_the_code_is_the_old_and_the_data_and_results_are_in_their_places(queue, in_git):
    project = Project(queue.folder / "project", {"train.py": TRAIN, "model.py": MODEL, "data.txt": "old"}, in_git)
    project.write({"pkg/fresh.py": "VALUE = 'untracked'\n"})
    number = held(queue, project, "--", sys.executable, "train.py", "x")
    project.write({"train.py": "raise SystemExit(9)", "model.py": MODEL.replace("old", "new"), "data.txt": "new"})
    shutil.rmtree(project.folder / "pkg")
    assert release(queue, number).returncode == 0, queue.ok("logs", number)
    queue.ok("clean", "--all")
    assert snapshots(queue) == [] and project.read("relative.txt") == "result"
    assert json.loads(project.read("beside/seen.json")) == [
        "old", "untracked", "oldold", MODEL, "new", None, ["train.py", "x"], str(project.folder),
        f"{project.folder}/model.py"]
    assert queue.shell(f"cd project; {sys.executable} -c 'import model; print(model.value())'").stdout == "new\n"


def test_a_traceback_shows_the_lines_that_ran(queue):
    project = Project(queue.folder / "project", {"a.py": "import b\n", "b.py": "raise KeyError('old')\n"})
    number = held(queue, project, "--", sys.executable, "a.py")
    project.write({"b.py": "pass\n"})
    assert release(queue, number).returncode == 1
    log = queue.ok("logs", number)
    assert "raise KeyError('old')" in log and log.count("File ") == 2


@pytest.mark.parametrize("command", [["sh", "-e", "run.sh"], ["./run.sh"], ["env", "A=1", "./run.sh"]])
def test_the_commands_own_shell_script_is_covered_and_keeps_its_name(queue, command):
    script = f'#!/usr/bin/env bash\necho "old $0 $# $1"; PYTHONPATH=lib:$PYTHONPATH {sys.executable} -m tool\n'
    project = Project(queue.folder / "project", {"run.sh": script, "lib/tool.py": "print('old tool')\n"})
    (project.folder / "run.sh").chmod(0o755)
    number = held(queue, project, "--", *command, "a b")
    project.write({"run.sh": "exit 9\n", "lib/tool.py": "print('new tool')\n"})
    assert release(queue, number).returncode == 0
    assert queue.ok("logs", number) == f"old {command[-1]} 1 a b\nold tool\n"


def test_a_change_of_what_is_not_covered_is_told(queue):
    project = Project(queue.folder / "project", {"run.sh": "cat conf.yaml; echo 2 > conf.yaml", "conf.yaml": "1\n"})
    numbers = held(queue, project, "--array", "1-2%1", "--", "sh", "run.sh")
    assert f"different code: 2 ran {project.head}; 3 ran {project.head}+" in release(queue, numbers).stderr
    assert queue.ok("logs", "2") == "1\n" and "conf.yaml has changed since the snapshot" in queue.ok("logs", "3")
    project.write({"run.sh": 'cd "$(dirname "${BASH_SOURCE[0]}")"'})
    assert "will run as it is" in queue("submit", "--snapshot", "--", "bash", "run.sh", cwd=project.folder).stderr


def test_python_that_may_be_read_as_text_or_run_without_the_snapshot_is_told(queue):
    project = Project(queue.folder / "project",
                      {"a.py": "import sys; exec(open(sys.argv[1]).read())", "small.py": "print(1)"})
    number = held(queue, project, "--", sys.executable, "a.py", "small.py")
    project.write({"small.py": "print(2)", "launch.py": "run(command, env={'PYTHONPATH': '.'})"})
    release(queue, number)
    assert "small.py has changed since the snapshot" in queue.ok("logs", number)
    assert jobs(queue, number)[0]["code"].startswith(project.head + "+")
    assert "launch.py replaces PYTHONPATH" in queue("submit", "--snapshot", "--", "true", cwd=project.folder).stderr


def test_a_later_step_takes_the_snapshot_of_a_sweep_by_the_range_that_submit_printed(queue):
    project = Project(queue.folder / "project", {"train.sh": "true", "evaluate.sh": "echo old"})
    sweep = ["submit", "--gpus", "0", "--array", "1-2"]
    train = queue.ok(*sweep, "--snapshot", "--", "sh", "train.sh", cwd=project.folder).strip()
    project.write({"evaluate.sh": "echo new"})
    queue.ok(*sweep, "--after-each", train, "--snapshot-of", train, "--", "sh", "evaluate.sh", cwd=project.folder)
    queue.ok("wait", "--all")
    assert [queue.ok("logs", job) for job in "34"] == ["old\n"] * 2


def test_later_jobs_can_share_a_snapshot_which_stays_until_the_last_is_cleaned(queue):
    project = Project(queue.folder / "project", {"run.sh": "echo old"})

    def run_sh(*options):
        return queue("submit", "--gpus", "0", *options, "--", "sh", "run.sh", cwd=project.folder)

    queue.ok("wait", run_sh("--snapshot").stdout.strip())
    project.write({"run.sh": "echo new"})
    refusal(run_sh("--snapshot-of", "1", "--after", "99"), 125, "not_found")
    queue.ok("wait", run_sh("--snapshot-of", "1").stdout.strip(), run_sh().stdout.strip())
    assert queue.ok("logs", "2") == "old\n"
    assert "job 3 has no snapshot" in refusal(run_sh("--snapshot-of", "3"), 125, "invalid")
    for no_job in ("", "latest"):
        refusal(run_sh("--snapshot-of", no_job), 125, "invalid")
    queue.ok("clean", "1")
    assert len(snapshots(queue)) == 1
    queue.ok("clean", "2")
    assert snapshots(queue) == []


def test_a_retry_keeps_the_snapshot_unless_it_is_asked_for_a_new_one(queue):
    project = Project(queue.folder / "project", {"run.sh": "echo old; false"})
    queue("wait", submit(queue, "--gpus", "0", "--snapshot", "--array", "1-2", "--", "sh", "run.sh", cwd=project.folder))
    project.write({"run.sh": "echo new"})
    queue.ok("retry", "1")
    queue.ok("retry", "--snapshot", "2")
    assert "different code" in queue("wait", "1-2").stderr and len(snapshots(queue)) == 2
    assert [queue.ok("logs", "--tail", "1", job) for job in "12"] == ["old\n", "new\n"]
    queue.ok("clean", "2")
    queue.ok("retry", "1")
    assert queue("wait", "1").returncode == 1 and jobs(queue, "1")[0]["reason"] == "exit"
    for folder in snapshots(queue):
        shutil.rmtree(folder)
    queue.ok("retry", "1")
    assert "is gone" in queue("wait", "1").stderr


def test_another_sitecustomize_still_runs_and_a_submitted_job_inherits_no_snapshot(queue):
    project = Project(queue.folder / "project", {"site/sitecustomize.py": "print('customized')\n"})
    line = f"{sys.executable} -c pass; berth submit --gpus 0 -- sh -c 'echo $PYTHONPATH $BERTH_SNAPSHOT' > /dev/null"
    queue.ok("wait", submit(queue, "--gpus", "0", "--snapshot", "--", "sh", "-c", line, cwd=project.folder,
                            env={"PYTHONPATH": "site"}))
    queue.ok("wait", "2")
    assert [queue.ok("logs", job) for job in "12"] == ["customized\n", "site\n"]


def test_a_snapshot_that_could_not_work_is_refused_and_leaves_nothing(queue):
    project = Project(queue.folder / "project", {"a.py": "", "run.sh": "export PYTHONPATH=.\n"})

    def refused(*words, code="invalid"):
        result = queue("submit", "--gpus", "0", "--snapshot", *words, cwd=project.folder)
        assert result.returncode == 125 and f"berth: {code}: " in result.stderr and snapshots(queue) == []
        return result.stderr

    assert "with -I" in refused("--", sys.executable, "-I", "a.py")
    assert "with -uE" in refused("--", "sh", "-c", "cd .; python3 -uE a.py")
    assert "replaces PYTHONPATH" in refused("--", "env", "PYTHONPATH=.", sys.executable, "a.py")
    assert "run.sh replaces PYTHONPATH" in refused("--", "sh", "run.sh")
    assert "container" in refused("--", "docker", "run", "image", "python", "a.py")
    assert "no job 7" in refused("--after", "7", "--", "true", code="not_found")
    with open(project.folder / "huge.py", "wb") as huge:
        huge.truncate(300 << 20)
    assert "limit of 256M" in refused("--", "true")
    from_empty_folder = queue("submit", "--snapshot", "--", "true", cwd=queue.home / "queue/logs")
    assert "found no code" in refusal(from_empty_folder, 125, "invalid")


def test_python_that_git_ignores_is_covered_and_a_script_of_another_repository_is_refused(queue):
    project = Project(queue.folder / "project", {"a.py": "import local", ".gitignore": "local.py\n"})
    project.write({"local.py": "print('old')"})
    number = held(queue, project, "--", sys.executable, "a.py")
    project.write({"local.py": "print('new')"})
    assert release(queue, number).returncode == 0 and queue.ok("logs", number) == "old\n"
    tools = Project(queue.folder / "tools", {"launch.py": ""})
    launch = ["--gpus", "0", "--", sys.executable, "../tools/launch.py"]
    assert "covers one project" in refusal(queue("submit", "--snapshot", *launch, cwd=project.folder), 125, "invalid")
    queue.ok("wait", number := submit(queue, *launch, cwd=project.folder))
    assert jobs(queue, number)[0]["code"] == f"{tools.head}/{project.head}"


def test_a_new_snapshot_also_reaches_the_steps_that_failed_by_their_dependency(queue):
    project = Project(queue.folder / "project", {"run.sh": "echo old; false"})
    for after in ([], ["--after", "1"]):
        submit(queue, "--gpus", "0", "--snapshot", *after, "--", "sh", "run.sh", cwd=project.folder)
    queue("wait", "1-2")
    project.write({"run.sh": "echo new"})
    assert "add --snapshot" in queue("retry", "--dry-run", "1").stderr
    queue.ok("retry", "--snapshot", "1")
    queue.ok("wait", "1-2")
    assert queue.ok("logs", "2") == "new\n"
