"""Sweeps with parameters, and how their jobs are found, changed and explained."""

import csv
import io
import json
import os
import subprocess
import sys

import pytest
from fake_driver import GIB, MIB
from harness import refusal, stays, until
from submitted import Submitted, jobs, kill_runner, lines_of, states, submit

GRID = ["--param", "lr=0.1,0.01", "--param", "model=s,m", "--param", "seed=1..3"]
HOSTILE = ["a b", "$(touch pwned)", "`touch pwned`", "x; touch pwned", "it's", 'say "hi"', "*", "{other}",
           "", "a\\", "-n", "é"]


@pytest.fixture
def card(berth):
    return berth.with_gpus(24)


def finished(berth, *words, **run):
    ids = submit(berth, *words, **run)
    berth("wait", ids)
    return jobs(berth, ids)


def held_back(berth, *words):
    return submit(berth, "--at", "+1h", *words)


def dry_run(berth, *words):
    return [line.split("\t") for line in berth.ok("submit", "--dry-run", *words).splitlines()]


def test_a_grid_is_the_product_with_the_last_varying_fastest(card):
    rows = finished(card, *GRID, "--vram", "1G", "--name", "{model}-lr{lr}", "--output",
                    "logs/{model}/{lr}-{seed}.txt", "--",
                    "sh", "-c", 'echo {lr} "$BERTH_PARAM_MODEL" $BERTH_PARAM_seed {{other}} ${lr}')
    expected = [(lr, model, seed) for lr in ("0.1", "0.01") for model in "sm" for seed in "123"]
    assert [tuple(row["params"].values()) for row in rows] == expected
    assert [(row["name"], row["sweep"], row["state"]) for row in rows[2:4]] == [
        ("s-lr0.1", 1, "succeeded"), ("m-lr0.1", 1, "succeeded")]
    assert (card.folder / "logs/m/0.01-2.txt").read_text() == card.ok("logs", "11") == "0.01 m 2 {other}\n"
    assert "lr=0.01 model=m seed=3" in card.ok("jobs") and rows[0]["command"][2].startswith("echo 0.1 ")
    card.ok("clean")
    assert (card.folder / "logs/m/0.01-2.txt").exists()


def test_jobs_that_have_not_started_are_listed_as_they_will_run(card):
    held_back(card, *GRID, "--name", "{model}{seed}", "--", "echo", "{lr}")
    assert [(row["name"], row["command"]) for row in jobs(card)[5:7]] == [("m3", ["echo", "0.1"]), ("s1", ["echo", "0.01"])]
    assert card.ok("jobs").count("model=") == 12
    held_back(card, "--param", "a=1..1000", "--param", "b=1..100", "--", "echo", "{a}", "{b}")
    assert len(card.ok("jobs").splitlines()) < 20 and jobs(card, "100012")[0]["command"] == ["echo", "1000", "100"]
    assert [row["params"]["a"] for row in jobs(card, "--param", "b=7")] == [str(number) for number in range(1, 1001)]


@pytest.mark.parametrize("command", [
    ["printf", "%s|", "<{v}>"], ["bash", "-c", "printf '%s|' \\<{v}\\>"], ["bash", "-ec", 'printf "%s|" "<{v}>"'],
    ["env", "A=1", "sh", "-c", "printf '%s|' '<{v}>'"], ["bash", "-c", 'printf %s "$(printf "%s|" \\<{v}\\>)"']])
def test_a_value_is_one_piece_of_text_and_never_shell(card, command):
    values = ",".join('"' + value.replace('"', '""') + '"' for value in HOSTILE)
    rows = finished(card, "--vram", "1G", "--param", f"v={values}", "--param", "other=no", "--", *command)
    assert [card.ok("logs", str(row["id"])) for row in rows] == [f"<{value}>|" for value in HOSTILE]
    assert not (card.folder / "pwned").exists()


def test_a_dry_run_shows_each_job_and_queues_none(card):
    assert dry_run(card, "--param", "size=2G,50%", "--param", "layers=[64,64],01..02", "--vram", "{size}", "--", "echo",
                   "{LAYERS}")[::2] == [["echo[1]", "2G", "echo '[64,64]'"], ["echo[3]", "2G", "echo 02"],
                                        ["echo[5]", "50%", "echo 01"]]
    assert jobs(card) == []


def test_each_job_gets_the_size_that_its_parameters_give(card):
    rows = finished(card, "--param", "size=2G,50%,3", "--vram", "{size}", "--", "true")
    assert [row["bytes"] for row in rows] == [2 * GIB, 12 * GIB, 3 * GIB]
    refusal(card("submit", "--param", "size=2G,30G", "--vram", "{size}", "--", "true"), 125, "never_fits")


@pytest.mark.parametrize("content", [
    b"lr,batch size\n0.1,32\n1e-3,a b\n", b"\xef\xbb\xbfLR;Batch Size;\r\n0.1;32;\r\n;;\r\n1e-3;a b;\r\n",
    "My sweep\n\nlr\tbatch size\n0.1\t32\n1e-3\ta b".encode("utf-16"), b',lr,batch_size\n0,0.1,32\n1,"1e-3", a b \n',
    b"sep=,\nlr,batch size\n0.1,32\nlr,batch size\n1e-3,a b\n"])
def test_a_parameter_file_reads_as_spreadsheets_save_it(card, content):
    (card.folder / "grid.csv").write_bytes(content)
    commands = [row[2] for row in dry_run(card, "--param-file", "grid.csv", "--", "echo", "{lr}", "{batch_size}")]
    assert commands == ["echo 0.1 32", "echo 1e-3 'a b'"]


@pytest.mark.parametrize("words, why", [
    (["--param", "lr"], "has no values"), (["--param", "lr=1,,2"], "empty value"), (["--param", "port=1"], "another name"),
    (["--param", "lr=0.1..0.5"], "whole numbers"), (["--param", "a=1", "--param", "A=2"], "one name"),
    (["--param", "a=1..1000", "--param", "b=1..1001"], "1,000,000"), (["--param", "a=1", "--array", "1-2"], "two ways"),
    (["--param", "a=1,x", "--vram", "{a}"], "for a=x"), (["--vram", "{a}"], "no parameter"), (["--param", 'a="x'], "quote"),
    (["--param", "a=1", "--size-by", "a"], "--vram auto"), (["--array", "1-2", "--output", "log"], "{job}"),
    (["--param-file", "short.csv"], "line 3"), (["--param-file", "none.csv"], "cannot be read"),
    (["--gpus", "0", "--vram", "1G"], "--gpus 0"), (["--gpus", "0", "--ram", "1G"], "--gpus 0")])
def test_a_sweep_that_cannot_work_is_explained_and_nothing_is_queued(card, words, why):
    (card.folder / "short.csv").write_text("a,b\n1,2\n3\n")
    assert why in refusal(card("submit", *words, "--", "true"), 125, "invalid") and jobs(card) == []


def test_commands_select_by_parameter_name_sweep_and_state(card):
    held_back(card, *GRID, "--name", "{model}-lr{lr}", "--", "true")
    held_back(card, "--name", "other", "--", "true")

    def ids(*words):
        return [row["id"] for row in jobs(card, *words)]
    assert ids("--param", "lr=1e-2", "--param", "seed=1,3") == [7, 9, 10, 12] and ids("--name", "m-*", "1-6") == [4, 5, 6]
    assert ids("--sweep", "5") == list(range(1, 13)) and ids("--name", "none") == []
    assert "no job matches" in refusal(card("cancel", "--name", "none"), 125, "not_found")
    assert '"rate"' in refusal(card("hold", "--param", "rate=1"), 125, "invalid")
    card.ok("hold", "--param", "model=m")
    card.ok("cancel", "--sweep", "1", "--state", "held", "--param", "seed=2")
    assert ids("--state", "cancelled") == [5, 11]
    card.ok("retry", "--name", "m-lr0.1")
    assert ids("--state", "cancelled") == [11] and ids("--state", "held") == [4, 6, 10, 12]


def test_the_csv_has_a_column_for_each_parameter_and_no_formula(card):
    finished(card, "--vram", "1G", "--param", "name==1+1,-0.5", "--name", "@{name}", "--", "true")
    finished(card, "--vram", "1G", "--param", "lr=1", "--", "true")
    rows = list(csv.DictReader(io.StringIO(card.ok("jobs", "--csv"))))
    assert [(row["name"], row["param_name"], row["lr"]) for row in rows] == [
        ("'@=1+1", "'=1+1", ""), ("'@-0.5", "-0.5", ""), ("true", "", "1")]
    assert all(row["run_ms"].isdigit() and "peak_bytes" in row for row in rows)


def test_a_step_without_a_gpu_runs_while_the_cards_are_taken(card):
    card.job().started()
    card.ok("gate", "close")
    steps = [Submitted(card, "--gpus", "0") for _ in range(os.cpu_count() + 1)]
    assert steps[0].env["CUDA_VISIBLE_DEVICES"] == "" and "BERTH_LEASE" not in steps[-2].env
    assert stays(lambda: not steps[-1].has_started) and len(card.status()["leases"]) == 1
    kill_runner()
    card.ok("cancel", steps[0].number)
    steps[-1].finish()
    assert card("run", "--gpus", "0", "--", "sh", "-c", "exit 3").returncode == 3
    assert card("run", "--gpus", "0", "--time-limit", "100ms", "--", "sleep", "60").returncode == 124
    [row] = finished(card, "--vram", "1G", "--gpus", "1", "--after", steps[0].number, "--", "true")
    assert row["reason"] == "dependency"


FAILS = ('echo start; [ {seed} = 1 ] && exit; '
         '[ {seed} = 4 ] && echo "KeyError: x" || echo "ValueError: NaN at step {seed}"; exit 1')


def test_failures_show_their_error_and_equal_ones_are_grouped(card):
    rows = finished(card, "--vram", "1G", "--param", "seed=1..5", "--", "sh", "-c", FAILS)
    assert [row["last_error"] for row in rows[:2]] == [None, "ValueError: NaN at step 2"]
    listing = card.ok("jobs")
    assert "exit status 1: KeyError: x" in listing and "3 failed (2-3,5): ValueError: NaN at step 2\n" in listing
    assert "KeyError: x" in card("wait", "4").stderr
    assert card.ok("logs", "--tail", "1", "1,4") == \
        "==> job 1 (sh[1]) seed=1 <==\nstart\n\n==> job 4 (sh[4]) seed=4 <==\nKeyError: x\n"
    assert card.ok("logs", "--state", "failed", "--tail", "0") == ""
    assert card.ok("logs", "-n", "9", "4") == "start\nKeyError: x\n"


def test_the_lines_of_a_file_are_shown(card):
    card("wait", submit(card, "--vram", "1G", input="echo one\necho two\n"))
    held_back_lines = submit(card, "--at", "+1h", input="".join(f"echo {number}\n" for number in range(1200)))
    assert "echo two" in card.ok("jobs")
    assert [row["command"][-1] for row in jobs(card, held_back_lines)] == [f"echo {number}" for number in range(1200)]


def test_several_logs_are_followed_until_all_have_ended(card):
    ids = submit(card, "--array", "1-3", "--", "echo", "said {array_index}")
    assert [line for line in card.ok("logs", "-f", ids).splitlines() if "said" in line] == ["said 1", "said 2", "said 3"]


def test_retry_leaves_cancelled_jobs_alone_and_can_take_a_new_environment_and_limit(card):
    finished(card, "--time-limit", "200ms", "--", "sh", "-c", '[ "$MENDED" ] && sleep 0.5')
    card.ok("cancel", held_back(card, "--", "true"))
    card.ok("retry", "--failed", "--env", env={"MENDED": "yes"})
    assert card("wait", "1").returncode == 124
    card.ok("retry", "--failed", "--time-limit", "1m")
    card.ok("wait", "1")
    assert states(card) == ["succeeded", "cancelled"]


def test_a_queued_sweep_can_get_another_limit_on_jobs_at_once_and_another_device(berth):
    cards = berth.with_gpus(24, 24)
    ids = submit(cards, "--vram", "1G", "--device", "0", "--array", "1-6%1", "--", "sleep", "600")
    until(lambda: states(cards).count("running") == 1)
    refusal(cards("change", ids, "--device", "7"), 125, "no_device")
    cards.ok("change", "3", "--device", "1", "--time-limit", "1h")
    cards.ok("change", "--sweep", "1", "--at-once", "5")
    until(lambda: states(cards).count("running") == 5)
    assert stays(lambda: states(cards).count("running") == 5)
    cards.ok("change", "--all", "--at-once", "none")
    until(lambda: states(cards).count("running") == 6)
    assert [row["devices"] for row in jobs(cards)] == list("001000")
    assert [lease["job"] for lease in cards.status()["leases"] if lease["remaining_ms"]] == [3]


def test_no_job_is_changed_if_one_of_them_would_never_fit(berth):
    cards = berth.with_gpus(24, 8)
    for device in "01":
        held_back(cards, "--vram", "1G", "--device", device, "--", "true")
    before = [row["bytes"] for row in jobs(cards)]
    assert "job 2: " in refusal(cards("change", "--all", "--vram", "12G"), 125, "never_fits")
    assert [row["bytes"] for row in jobs(cards)] == before
    cards.ok("change", "1", "--vram", "12G")


def test_a_job_whose_script_has_changed_says_so(card):
    script = card.folder / "train.sh"
    script.write_text("echo old\n")
    blocker = card.job().started()
    changed = submit(card, "--", "sh", "train.sh")
    script.write_text("echo new\n")
    same = submit(card, "--", "sh", "train.sh")
    os.utime(script, (1, 1))
    assert [row["script_changed"] for row in jobs(card)] == [True, False]
    blocker.finish()
    card.ok("wait", changed, same)
    assert ["has changed since" in card.ok("jobs", job) for job in (changed, same)] == [True, False]


def test_a_log_keeps_its_start_and_its_end_within_max_log_size(card):
    card.configure('max_log_size = "1M"')
    job = Submitted(card).started()
    job.do("echo first; seq 3000000; touch written")
    log = card.home / "queue/logs/1.log"
    until(lambda: (card.folder / "written").exists() and log.stat().st_size <= MIB)
    job.do("seq 400000; echo 'OSError: last'; exit 1")
    assert job.ended()["last_error"] == "OSError: last" and log.stat().st_size <= MIB
    text = log.read_text()
    assert text.startswith("first\n1\n2\n") and text.count("cut out") == 1 and text.endswith("400000\nOSError: last\n")


def test_a_log_that_is_cut_while_the_job_writes_has_no_gap_in_its_end(card):
    (card.folder / "blocks").write_bytes(bytes(MIB))
    if subprocess.run(["fallocate", "--collapse-range", "--length", "64K", card.folder / "blocks"]).returncode != 0:
        pytest.skip("this file system cannot take blocks out of a file")
    card.configure('max_log_size = "1M"')
    # It ends as soon as it sees a cut, so the lines that it wrote meanwhile are among the last.
    (card.folder / "count.py").write_text(
        "import os\nnumber = size = 0\nwhile size <= (size := os.fstat(1).st_size):\n"
        "    os.write(1, b'%099d\\n' % (number := number + 1))\nos.write(1, b'%099d\\n' % (number + 1))\n")
    for job in finished(card, "--array", "1-20", "--", sys.executable, "count.py"):
        end = (card.home / f"queue/logs/{job['id']}.log").read_text().rpartition("max_log_size, 1M\n")[2]
        numbers = [int(line) for line in end.splitlines()[1:]]
        assert len(numbers) == numbers[-1] - numbers[0] + 1 > 1000


def test_an_output_that_cannot_be_made_fails_only_its_job(card):
    (card.folder / "file").touch()
    row, = finished(card, "--output", "file/log", "--", "true")
    assert row["reason"] == "cannot_run" and "file/log" in row["detail"]


def test_on_done_runs_once_when_the_whole_sweep_has_ended(card):
    hook = 'cat > told.json; echo "$BERTH_JOBS $BERTH_TOTAL $BERTH_SUCCEEDED $BERTH_FAILED $OWN" >> done'
    submit(card, "--vram", "1G", "--param", "seed=1..5", "--on-done", hook, "--", "sh", "-c", FAILS, env={"OWN": "mine"})
    until(lambda: lines_of(card.folder / "done"))
    card.ok("runner", "stop")
    card.ok("runner", "start")
    assert stays(lambda: lines_of(card.folder / "done") == ["1-5 5 1 4 mine"])
    told = json.loads((card.folder / "told.json").read_text())
    assert (told["failed"], told["errors"][0]["count"]) == (4, 3)


def test_no_notice_is_lost_or_repeated_when_the_runner_is_killed(card):
    card.configure('[[on_event]]\nevents = ["job_ended"]\n'
                   'command = \'echo $BERTH_EVENT_JOB $BERTH_EVENT_TO >> ends; sleep 0.01\'')
    for number in range(1, 41):
        submit(card, "--vram", "1G", "--on-done", f"echo {number} >> done", "--", "true")
        if number % 3 == 0:
            kill_runner()
    card.ok("cancel", held_back(card, "--array", "1-1000", "--", "true"))
    until(lambda: min(len(lines_of(card.folder / "done")) - 40, len(lines_of(card.folder / "ends")) - 41) >= 0)
    assert sorted(map(int, lines_of(card.folder / "done"))) == list(range(1, 41))
    assert sorted(lines_of(card.folder / "ends")) == \
        sorted(["41-1040 cancelled", *(f"{job} succeeded" for job in range(1, 41))])


def test_estimates_come_from_time_limits_and_there_is_none_without(card):
    card.job("--vram", "20G", "--time-limit", "1h").started()
    waiter = card.job("--vram", "20G", "--time-limit", "2h").waiting()
    later, unknown = (Submitted(card, "--vram", "20G").waiting() for _ in range(2))
    assert "starts in ~1h and ends in ~3h" in waiter.stderr and "starts in ~1h" in card.ok("status")
    assert round(later.row["start_eta_ms"] / 60_000) == 180 and later.row["eta_ms"] is None
    assert unknown.row["start_eta_ms"] is None and "STARTS IN" in card.ok("jobs")


def test_the_status_has_estimates_for_members_that_were_waiting_before_the_first_one_ended(card):
    submit(card, "--vram", "20G", "--param", "time=3,600,600,600", "--", "sleep", "{time}")
    waiting = until(lambda: len(rows := card.status()["waiting"]) == 2 and all(row["eta_ms"] for row in rows) and rows)
    assert waiting[1]["eta_ms"] - waiting[0]["eta_ms"] == pytest.approx(jobs(card)[0]["run_ms"], abs=5)


def test_a_sweeps_estimates_come_from_its_finished_members(card):
    submit(card, "--param", "time=2,600,600,600", "--", "sleep", "{time}")
    assert all(row["eta_ms"] is None for row in jobs(card))
    first, *rest = until(lambda: (rows := jobs(card))[1]["state"] == "running" and rows)
    assert [row["eta_ms"] - rest[0]["eta_ms"] for row in rest] == \
        pytest.approx([0, first["run_ms"], 2 * first["run_ms"]], abs=5)
    until(lambda: jobs(card)[1]["eta_ms"] is None)
