"""One user's groups take turns, and keep their hands off each other's jobs."""

import csv
import json

import pytest
from fake_driver import GIB
from harness import kill_and_wait, refusal, until
from submitted import Submitted, jobs, kill_runner, lines_of, states, submit
from test_board import elsewhere, with_another_broker
from test_python import from_file

A = {"BERTH_GROUP": "a"}
B = {"BERTH_GROUP": "b"}
NOTE_GROUP = ["--", "sh", "-c", 'echo "${BERTH_GROUP:--}" >> order']


@pytest.fixture
def card(berth):
    return berth.with_gpus(24)


def waiting_groups(berth):
    return [row["group"] for row in berth.status()["waiting"]]


def test_a_flood_takes_turns_with_later_work_after_restarts_too(card):
    holder = card.job("--group", "a").started()
    submit(card, "--array", "1-12", *NOTE_GROUP, env=A)
    submit(card, "--group", "b", "--array", "1-3", *NOTE_GROUP, env=A)
    until(lambda: waiting_groups(card).count("b") == 3)
    kill_runner()
    kill_and_wait(card.broker_pid)
    card.ok("runner", "start")
    until(lambda: len(waiting_groups(card)) == 11)
    assert waiting_groups(card)[0] == "b"
    assert holder.lease()["group"] == "a"
    holder.finish()
    card.ok("wait", "--all")
    order = "".join(lines_of(card.folder / "order"))
    assert order in ("ababab" + "a" * 9, "bababa" + "a" * 9)


def test_a_run_with_no_group_goes_ahead_of_a_groups_flood(card):
    first = Submitted(card, "--group", "a").started()
    submit(card, "--array", "1-30", *NOTE_GROUP, env=A)
    until(lambda: len(waiting_groups(card)) >= 8)
    run = card.job().waiting()
    assert run.waiter()["place"] == 1 and run.waiter()["group"] is None
    first.finish()
    assert "BERTH_GROUP" not in run.started().env
    assert lines_of(card.folder / "order") == []


def test_commands_without_ids_reach_only_the_group_that_is_set(card):
    for env in (A, B, {}, A):
        submit(card, "--at", "+1h", "--name", "same", "--", "true", env=env)
    assert [job["group"] for job in jobs(card)] == ["a", "b", None, "a"]
    assert [job["id"] for job in jobs(card, env=A)] == [1, 4]
    assert card.ok("jobs", env=B).endswith('1 queued in group "b"\n')
    card.ok("hold", "--all", env=A)
    assert states(card) == ["held", "queued", "queued", "held"]
    card.ok("change", "--name", "same", "--priority", "3", env=B)
    assert [job["priority"] for job in jobs(card)] == [0, 3, 0, 0]
    card.ok("cancel", "--all", env=A)
    assert states(card) == ["cancelled", "queued", "queued", "cancelled"]
    card.ok("cancel", "--group", "b", env=A)
    card.ok("retry", "--all", env=B)
    assert states(card) == ["cancelled", "queued", "queued", "cancelled"]
    # A number names one job, whatever the environment says. The option still narrows it.
    refusal(card("cancel", "3", "--group", "a"), 125, "not_found")
    card.ok("cancel", "3", env=A)
    card.ok("clean", "--all", env=A)
    assert states(card) == ["queued", "cancelled"]


def test_wait_retry_logs_and_clean_leave_other_groups_alone(card):
    for env in (A, B):
        submit(card, "--array", "0-1", "--", "sh", "-c", "echo of $BERTH_GROUP; exit $BERTH_ARRAY_INDEX", env=env)
    assert card("wait", "--all").returncode == 1
    assert "of b" not in card.ok("logs", "--all", env=A)
    card.ok("retry", "--failed", env=B)
    card("wait", "--all", env=B)
    assert [job["attempts"] for job in jobs(card)] == [1, 1, 1, 2]
    assert "kept 1 job that" in card("clean", env=A).stderr
    assert [job["id"] for job in jobs(card)] == [2, 3, 4]
    card.ok("clean", "--group", "b")
    assert [job["id"] for job in jobs(card)] == [2, 4]


@pytest.mark.parametrize("has_queue", [False, True])
def test_a_group_with_no_jobs_is_like_an_empty_queue(card, has_queue):
    if has_queue:
        submit(card, "--at", "+1h", "--", "true", env=A)
    for words in ("wait --all", "cancel --all", "retry --failed", "hold --all", "clean", "clean --peaks", "logs --all",
                  "jobs"):
        card.ok(*words.split(), env=B)
    assert jobs(card, env=B) == [] and states(card) == ["queued"] * has_queue


def test_wait_covers_what_a_job_of_the_group_submits(card):
    submit(card, "--at", "+1h", "--", "true", env=B)
    submit(card, "--group", "a", "--", "sh", "-c", "sleep 0.3; berth submit -- sh -c 'exit 7'")
    assert card("wait", "--group", "a").returncode == 7


def test_a_bad_name_is_refused_and_never_means_every_job(card):
    submit(card, "--at", "+1h", "--", "true")
    for name in ("", " a", "a\nb", "x" * 65):
        assert "is not a group's name" in refusal(card("cancel", "--all", "--group", name), 125, "invalid")
    for words in ("cancel --all", "clean", "run -- true", "submit -- true", "reserve"):
        assert "BERTH_GROUP" in refusal(card(*words.split(), env={"BERTH_GROUP": "a\tb"}), 125, "invalid")
    assert states(card) == ["queued"]
    answer = card.connect().ask("acquire", token=1, extras={"group": "x" * 65})
    assert answer["code"] == "invalid"


def test_the_views_the_history_and_the_usage_show_groups(card):
    card.ok("run", "--", "true")
    assert "GROUP" not in card.ok("history")
    card.ok("run", "--group", "ci/main", "--", "true")
    card.ok("reserve", "--vram", "20G", env=A)
    submit(card, "--array", "1-2", "--", "true", env=B)
    until(lambda: waiting_groups(card) == ["b", "b"] and card.status()["submitted"])
    assert card.status()["submitted"][0]["group"] == "b"
    assert card.ok("status").count("GROUP") == 3 and "GROUP" in card.ok("jobs") and "group      b" in card.ok("jobs", "1")
    assert [row["group"] for row in json.loads(card.ok("history", "--json"))] == [None, "ci/main"]
    table = csv.DictReader(card.ok("history", "--csv", "--group", "ci/main").splitlines())
    assert [row["group"] for row in table] == ["ci/main"]
    assert "ci/main" in card.ok("history")
    usage = json.loads(card.ok("usage", "--by", "group", "--json"))
    assert {row["key"]: row["jobs"] for row in usage} == {"(none)": 1, "ci/main": 1, "a": 1}
    assert card.ok("usage", "--by", "group").startswith("GROUP")


def test_another_broker_expects_the_order_of_turns_and_sees_no_group(card):
    other = with_another_broker(card)
    card.job("--vram", "24G", "--group", "secret-a").started()
    for size, group in (("1G", "secret-a"), ("2G", "secret-a"), ("3G", "secret-b")):
        card.job("--vram", size, "--group", group).waiting()
    other.job().waiting()
    until(lambda: [row["bytes"] // GIB for row in elsewhere(other, "waiting")] == [3, 1, 2])
    assert "secret" not in other.ok("status", "--json") + card.shell("cat board/*").stdout


def test_python_has_groups(card):
    from_file(card, """
        import os, berth, pytest
        os.environ["BERTH_GROUP"] = "a"
        with berth.reserve("1G"), berth.reserve("1G", group="b"):
            assert [lease["group"] for lease in berth.status()["leases"]] == ["a", "b"]
        pytest.raises(berth.InvalidError, berth.reserve("1G", group="a\\n").acquire)
        berth.submit(["true"], at="+1h")
        berth.submit(["true"], at="+1h", group="b")
        berth.cancel(all=True)
        assert [job["state"] for job in berth.jobs() + berth.jobs(group="b")] == ["cancelled", "queued"]
    """)


def test_exclusive_says_that_it_waits_for_a_program_outside_berth(card):
    outsider = card.foreign(4 * GIB)
    job = card.job("--exclusive").waiting()
    assert "a program outside berth is keeping the card busy" in job.stderr and f"pid {outsider.pid}" in job.stderr


def test_exclusive_names_each_program_that_shares_its_card_once(card):
    small = card.foreign(GIB // 4)
    assert card("run", "--", "true").stderr == ""
    assert f"sleep (pid {small.pid})" in card("run", "--exclusive", "--", "true").stderr
    desktop, game = (card.foreign(GIB, kinds="G") for _ in range(2))
    job = card.job("--exclusive").started()
    later = card.foreign(GIB)
    card.driver.load(desktop.pid, 0, 2)
    card.driver.load(game.pid, 0, 90)
    until(lambda: f"pid {later.pid})" in job.stderr and f"pid {game.pid})" in job.stderr)
    job.finish()
    assert job.stderr.count("does not have the card to itself") == 3 and f"pid {desktop.pid})" not in job.stderr


def test_a_submitted_exclusive_job_has_the_warning_in_its_log(card):
    small = card.foreign(GIB // 4)
    job = Submitted(card, "--exclusive").started()
    until(lambda: f"sleep (pid {small.pid})" in card.ok("logs", job.number))


def test_exclusive_inside_a_shared_lease_says_that_it_is_not_alone(card):
    inner = ["--", "berth", "run", "--exclusive", "--", "true"]
    assert "which is not exclusive" in card("run", "--vram", "8G", *inner).stderr
    assert card("run", *inner).stderr == ""
