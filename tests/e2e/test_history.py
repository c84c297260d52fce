"""The record of ended leases: `berth history`, `berth usage`, and the day of each device."""

import csv
import io
import json
import signal
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timezone

import pytest
from fake_driver import GIB, MIB
from harness import kill_and_wait, refusal, until
from history_rows import DAY_MS, add_rows, released_line
from submitted import Submitted

HOUR_MS = 3_600_000


def history(berth, *options, **run):
    return json.loads(berth.ok("history", "--json", *options, **run))


def usage(berth, *options, **run):
    return {row["key"]: row for row in json.loads(berth.ok("usage", "--json", *options, **run))}


def test_each_way_of_ending_is_recorded_for_run_and_submit(berth):
    berth.with_gpus(24)
    for way in ("run", "submit"):
        start = berth.job if way == "run" else lambda *options, name: Submitted(berth, *options, name=name)
        started = {name: start("--vram", "1G", *options, name=f"{way}-{name}").started() for name, options in
                   {"good": [], "bad": [], "cancelled": [], "slow": ["--time-limit", "2s"], "moved": []}.items()}
        started["good"].do("exit 0")
        started["bad"].do("exit 3")
        berth.ok("cancel", started["cancelled"].id)
        berth.ok("requeue", started["moved"].id)
        until(lambda: len([row for row in history(berth) if row["name"].startswith(way)]) >= 5)
        ended = {row["name"]: (row["outcome"], row["exit_code"]) for row in reversed(history(berth))}
        assert [ended[f"{way}-{name}"] for name in started] == [
            ("succeeded", 0), ("failed", 3), ("cancelled", 143), ("time_limit", 124), ("preempted", 75)]
    table = berth.ok("history")
    assert "failed, exit status 3" in table and "time limit, exit status 124" in table and "submit-bad (job 2)" in table
    [row] = usage(berth).values()
    assert row["failed"] == 4 and row["jobs"] >= 10
    assert 'berth_user_jobs_total{user="%s",outcome="time_limit"} 2' % row["key"] in berth.ok("metrics")


def test_an_end_that_nobody_reported_is_unknown_and_an_interrupt_is_a_cancel(berth):
    berth.with_gpus(24).ok("release", berth.ok("reserve", "--vram", "1G").strip())
    assert berth("run", "--", "sh", "-c", "kill -INT $$").returncode in (130, -signal.SIGINT)
    until(lambda: len(history(berth)) == 2)
    assert [(row["outcome"], row["exit_code"]) for row in history(berth)] == [("unknown", None), ("cancelled", 130)]


def test_use_over_time_survives_a_restart_and_no_command_line_is_kept(berth):
    job = berth.with_gpus(24).job("--vram", "8G").started().allocate(6 * GIB)
    until(lambda: job.lease()["used_bytes"] == 6 * GIB and job.lease()["age_ms"] > 1000)
    job.allocate(7 * GIB)
    until(lambda: job.lease()["peak_bytes"] == 7 * GIB)
    job.allocate(2 * GIB)
    until(lambda: job.lease()["age_ms"] > 2500)
    berth.ok("broker", "stop", "--force")
    until(lambda: job.lease().get("state") == "running" and job.lease()["age_ms"] > 4000)
    job.finish()
    [row] = until(lambda: history(berth))
    seconds = (row["ended_ms"] - row["started_ms"]) / 1000
    assert max(row["use_over_time"]) == 7 * GIB and row["use_over_time"][-2] == 2 * GIB
    assert row["reserved_byte_seconds"] == pytest.approx(8 * GIB * seconds, rel=0.01)
    assert 1.5 * GIB * seconds < row["used_byte_seconds"] < 7 * GIB * seconds
    berth.ok("broker", "stop")
    assert b"read -r line" not in (berth.home / "history.db").read_bytes()


def test_a_card_that_a_job_was_not_given_is_the_cause_of_its_overrun(berth):
    job = berth.with_gpus(24, 24).job("--vram", "8G", "--device", "0").started().allocate(GIB, gpu=1)
    until(lambda: "did not reserve" in job.stderr)
    job.finish()
    assert until(lambda: history(berth))[0]["overrun_cause"] == "it used 1G on GPU 1, which it was not given"


@pytest.fixture
def week(berth):
    """Three leases, of which one spans a midnight and one began before the last three days."""
    midnight = int(time.time() * 1000) // DAY_MS * DAY_MS - DAY_MS
    add_rows(berth.with_pools(a="8G"), [
        dict(name="old", uid=0, devices="a", started_ms=midnight - 9 * DAY_MS, ended_ms=midnight - 8 * DAY_MS),
        dict(name="train[1]", uid=0, devices="a,b", mean_reserved=8 * GIB, mean_used=2 * GIB, outcome=2,
             arrived_ms=midnight - HOUR_MS - 30_000, started_ms=midnight - HOUR_MS, ended_ms=midnight + 2 * HOUR_MS),
        dict(name="train[2]", uid=0, devices="a", mean_reserved=GIB, mean_used=GIB,
             started_ms=midnight + HOUR_MS, ended_ms=midnight + 4 * HOUR_MS),
        dict(name='=1+1,"x"', uid=54321, devices="b", mean_reserved=2 * GIB, mean_used=None,
             started_ms=midnight + 4 * HOUR_MS, ended_ms=midnight + 5 * HOUR_MS)])
    berth.env["TZ"] = "UTC"
    berth.midnight = midnight
    return berth


def as_time(time_ms, form="%Y-%m-%d %H:%M"):
    return datetime.fromtimestamp(time_ms / 1000, timezone.utc).strftime(form)


def sums(rows):
    return {key: (row["jobs"], row["failed"], row["reserved_byte_seconds"] / GIB / 3600,
                  row["used_byte_seconds"] / GIB / 3600, row["wait_s"]) for key, row in rows.items()}


def test_usage_adds_up_by_each_key(week):
    assert sums(usage(week)) == {"root": (2, 1, 27, 9, 30), "54321": (1, 0, 2, 0, 0)}
    assert sums(usage(week, "--by", "name")) == {"train": (2, 1, 27, 9, 30), '=1+1,"x"': (1, 0, 2, 0, 0)}
    assert sums(usage(week, "--by", "device")) == {"a": (2, 1, 15, 6, 30), "b": (2, 1, 14, 3, 30)}
    days = [as_time(week.midnight - back * DAY_MS, "%Y-%m-%d") for back in (1, 0)]
    assert list(sums(usage(week, "--by", "day")).items()) == [(days[0], (0, 0, 8, 2, 0)), (days[1], (3, 1, 21, 7, 30))]
    # Three hours west of Greenwich, the day changes in the middle of the second lease.
    assert list(sums(usage(week, "--by", "day", env={"TZ": "WEST3"})).values()) == [(1, 1, 26, 8, 30), (2, 0, 3, 1, 0)]
    assert sums(usage(week, "--since", as_time(week.midnight + HOUR_MS)))["root"] == (2, 1, 11, 5, 30)
    assert usage(week, "--since", "1000d")["root"]["jobs"] == 3
    lines = week.ok("usage").splitlines()
    assert lines[1].split() == ["root", "2", "1", "15s", "27.0", "9.0", "67%"] and lines[2].split()[-2:] == ["?", "?"]


def test_a_lease_that_is_still_held_counts(berth):
    assert "No lease has been held" in berth.with_pools(a="8G").ok("usage")
    berth.ok("reserve", "--vram", "4G", "--name", "demo")
    assert until(lambda: usage(berth, "--by", "name")["demo"]["reserved_byte_seconds"] > GIB)
    assert berth.ok("history") == "No lease has ended yet.\n"


def test_names_stay_text_in_a_spreadsheet(week):
    for command, column in ((["history"], "name"), (["usage", "--by", "name"], "key")):
        rows = list(csv.DictReader(io.StringIO(week.ok(*command, "--csv"))))
        assert rows[-1][column] == '\'=1+1,"x"' and None not in rows[-1]


def test_the_history_is_chosen_by_time_user_and_count(week):
    def names(*options):
        return [row["name"] for row in history(week, *options)]
    assert names("--since", "7d", "--user", "root") == ["train[1]", "train[2]"]
    assert names("--since", "yesterday", "--until", as_time(week.midnight + 3 * HOUR_MS)) == ["train[1]"]
    assert names("--until", as_time(week.midnight, "%Y-%m-%d")) == ["old"]
    assert names("--limit", "1") == ['=1+1,"x"'] and names("--since", "today") == []


@pytest.mark.parametrize("words, expected", [
    ("usage --by colour", "user, group, name, device or day"), ("usage --since soon", "like 7d"),
    ("usage --since 7x", "like 7d"),
    ("usage --since 2026", "like 7d"), ("history --since 30", "like 7d"),
    ("usage --since 2026-02-30", "no such day"), ("history --since 2999-01-01", "yet to come"),
    ("history --json --csv", "contradict"), ("history --limit 0", "from 1"), ("history --user nobody-here", "login name")])
def test_bad_input_is_refused(berth, words, expected):
    assert expected in refusal(berth(*words.split()), 125, "invalid")


def test_the_release_s_files_are_taken_over_once_and_damaged_lines_cost_only_themselves(berth):
    now = int(time.time() * 1000)
    lines = [released_line(f"L{number}", name, now - 9000 + number) for number, name in enumerate("abc", 1)]
    for _ in range(2):
        (berth.home / "history.old").write_bytes(lines[0])
        (berth.home / "history").write_bytes(lines[1] + lines[1].replace(b'"b"', b'"x"') + bytes(9999) + b"\n" + lines[2])
        rows = history(berth.with_pools(a="1G"))
        assert [(row["name"], row["outcome"], row["peak_bytes"]) for row in rows] == [(n, "unknown", MIB) for n in "abc"]
        assert rows[0]["reserved_byte_seconds"] == GIB and rows[0]["used_byte_seconds"] is None
        assert not (berth.home / "history").exists() and not (berth.home / "history.old").exists()
        kill_and_wait(berth.broker_pid)


def test_a_year_is_kept(berth):
    now = int(time.time() * 1000)
    add_rows(berth.with_pools(a="1G"), [dict(name=str(days), ended_ms=now - days * DAY_MS) for days in (400, 367, 365)])
    berth.ok("run", "--name", "new", "--", "true")
    until(lambda: [row["name"] for row in history(berth)] == ["365", "new"])


def test_a_damaged_history_is_moved_aside_and_a_newer_one_is_left_alone(berth):
    path = berth.home / "history.db"
    path.write_bytes(b"not a database" * 500)
    berth.with_pools(a="1G").ok("run", "--name", "after", "--", "true")
    assert [row["name"] for row in until(lambda: history(berth))] == ["after"]
    assert (berth.home / "history.db.damaged").read_bytes() == b"not a database" * 500
    broker = berth.broker_pid
    berth.ok("broker", "stop")
    kill_and_wait(broker)
    with closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    berth.ok("run", "--", "true")
    assert "newer berth" in refusal(berth("history"), 125, "system") and path.read_bytes() == before


def test_a_long_history_is_answered_in_parts_and_many_names_are_summed_as_others(berth):
    now = int(time.time() * 1000)
    add_rows(berth.with_pools(a="1G"), [dict(name=f"n{index}", ended_ms=now - 99_000 + index) for index in range(60_000)])
    listed = berth("history", "--csv")
    assert len(listed.stdout.splitlines()) == 50_001 and "--until" in listed.stderr
    assert len(berth.ok("history").splitlines()) == 41
    rows = usage(berth, "--by", "name")
    assert len(rows) == 10_001 and rows["(others)"]["jobs"] == 50_000


def test_the_day_of_a_device_outlasts_the_broker(berth):
    job = berth.with_gpus(24).job("--vram", "8G").started().allocate(3 * GIB)
    until(lambda: any(point["used_bytes"] == 3 * GIB for point in berth.connect().ask("day")["points"]))
    berth.driver.raise_xid(0, 13)
    until(lambda: any(point["marks"] for point in berth.connect().ask("day")["points"]))
    job.finish()
    berth.ok("broker", "stop")
    points = berth.connect().ask("day")["points"]
    assert (3 * GIB, 5 * GIB) in [(point["used_bytes"], point["unused_bytes"]) for point in points]
    assert ["Xid 13" in point["cause"] for point in points if point["marks"]] == [True]
