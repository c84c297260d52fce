"""Which code each attempt ran, and who is told when the jobs of a sweep differ in that."""

import csv
import json
import re

import pytest
from harness import until
from project import Project
from submitted import Submitted, jobs, lines_of, submit


@pytest.fixture
def project(berth):
    berth.with_pools(pool="4G")
    return Project(berth.folder / "project", {"train.sh": ". ./model.sh\n", "model.sh": "echo old\n", "conf.yaml": "a: 1\n",
                                              "results.csv": "", ".gitignore": "ignored/\n"})


def code_of_a_job(berth, project, *command, **run):
    number = submit(berth, "--gpus", "0", "--", *(command or ["sh", "train.sh"]), cwd=project.folder, **run)
    berth.ok("wait", number)
    return jobs(berth, number)[0]["code"]


def test_an_edit_half_way_through_a_sweep_is_told_wherever_its_end_is(berth, project):
    submit(berth, "--array", "1-4", "--at-once", "1", "--gpus", "0", "--on-done",
           'cat > ../done.json; echo "$BERTH_MIXED_CODE $BERTH_MESSAGE" > ../done', "--", "sh", "-c",
           "sh train.sh; [ {array_index} != 2 ] || echo 'echo new' > model.sh", cwd=project.folder)
    waited = berth("wait", "-q", "1-4")
    old, new = (jobs(berth)[index]["code"] for index in (0, 3))
    assert old == project.head and re.fullmatch(old + r"\+[0-9a-f]{8}", new)
    note = f"ran different code: 1-2 ran {old}; 3-4 ran {new}"
    assert waited.returncode == 0 and note in waited.stderr and note in berth.ok("jobs")
    table = berth("jobs", "--csv")
    assert [row["code"] for row in csv.DictReader(table.stdout.splitlines())] == [old, old, new, new]
    assert note in table.stderr
    told, = until(lambda: lines_of(berth.folder / "done"))
    assert told.startswith("1 ") and note in told and json.loads((berth.folder / "done.json").read_text())["mixed_code"]
    assert berth("wait", "3-4").stderr == ""

    berth.ok("retry", "--again", "1-2")
    assert "different code" not in berth("wait", "1-4").stderr
    assert [attempt["code"] for attempt in jobs(berth, "1")[0]["earlier_attempts"]] == [old]
    assert f"(code {old})" in berth.ok("jobs", "1")


def test_results_are_no_change_of_the_code(berth, project):
    project.write({"results.csv": "1\n", "notes.txt": "", "outputs/1/config.yaml": "", "outputs/1/train.py": "",
                   "ignored/a.py": "", "env/pyvenv.cfg": "", "env/a.py": "", "metrics.yaml": ""})
    assert code_of_a_job(berth, project) == project.head


def test_each_change_of_the_code_gives_another_version_and_staging_gives_none(berth, project):
    seen = [code_of_a_job(berth, project)]
    for files in ({"conf.yaml": "a: 2\n"}, {"new file.py": "1"}, {"new file.py": "2"}, {"pkg/a.py": ""},
                  {"pkg/sub/b.py": ""}, {"src/tool/c.py": ""}):
        project.write(files)
        seen.append(code_of_a_job(berth, project))
    for text in "12":
        project.write({"configs/small.json": text})
        project.git("add", "configs")
        seen.append(code_of_a_job(berth, project))
    (project.folder / "conf.yaml").unlink()
    seen.append(code_of_a_job(berth, project))
    assert len(set(seen)) == len(seen)
    project.git("add", "-A")
    assert code_of_a_job(berth, project) == seen[-1]
    project.commit()
    assert code_of_a_job(berth, project) == project.head


def test_a_change_in_a_submodule_counts(berth, project):
    inner = Project(project.folder / "inner", {"a.py": "1"})
    project.commit()
    seen = {code_of_a_job(berth, project)}
    for text in "23":
        inner.write({"a.py": text})
        seen.add(code_of_a_job(berth, project))
    assert len(seen) == 3


def test_outside_git_the_script_is_the_code(berth):
    berth.with_pools(pool="4G")
    plain = Project(berth.folder / "plain", {"train.sh": "true\n"}, in_git=False)
    first = code_of_a_job(berth, plain)
    plain.write({"train.sh": "true; true\n"})
    assert first.startswith("script:") and code_of_a_job(berth, plain) not in (first, None)
    assert code_of_a_job(berth, plain, "true") is None
    plain.write({"pkg/fit.py": ""})
    assert code_of_a_job(berth, plain, "python3", "-m", "pkg.fit").startswith("script:")


def test_a_git_that_hangs_delays_the_job_only_briefly(berth, project):
    project.write({"../bin/git": '#!/bin/sh\ncase "$*" in *status*) exec sleep 600;; esac\nexec /usr/bin/git "$@"\n'})
    (berth.folder / "bin/git").chmod(0o755)
    assert code_of_a_job(berth, project, env={"PATH": f"{berth.folder}/bin:/usr/bin:/bin"}) == project.head + "+unknown"


def test_a_running_job_shows_its_code(berth, project):
    assert Submitted(berth, "--gpus", "0", cwd=project.folder).started().row["code"] == project.head
