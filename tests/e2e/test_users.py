"""One broker for several users, with real uids."""

import json
import os
import shutil
import subprocess

import harness
import pytest
from harness import GIB, Connection, is_listening, refusal, until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be several users")

BROKER, ONE, TWO = 61000, 61001, 61002


def user(uid, groups=()):
    return {"user": uid, "group": uid, "extra_groups": list(groups)}


@pytest.fixture
def shared(berth, monkeypatch):
    # Other users may not be able to enter the build folder.
    programs = shutil.copytree(os.path.dirname(harness.BERTH), berth.folder / "bin")
    monkeypatch.setattr(harness, "BERTH", str(programs / "berth"))
    berth.with_pools(a="1G").configure('admin_group = "staff"\nmax_waiting_per_user = 3')
    berth.folder.chmod(0o1777)
    os.chown(berth.home, BROKER, BROKER)
    subprocess.Popen([programs / "berthd", "--system"], env=berth.env, **user(BROKER))
    until(lambda: is_listening(berth.socket))
    berth.env["BERTH_SOCKET"] = str(berth.socket)
    return berth


def connect_as(berth, uid):
    """The kernel notes the uid at the moment of connecting."""
    os.seteuid(uid)
    try:
        return berth.keep(Connection(berth.socket))
    finally:
        os.seteuid(0)


def test_everyone_sees_who_holds_what_and_nothing_private(shared):
    job = shared.job("--vram", "1G", name="training", env={"SECRET": "hunter2"}, **user(ONE)).started()
    assert os.stat(f"/proc/{job.pid}").st_uid == ONE
    assert os.stat(f"/proc/{shared.broker_pid}").st_uid == BROKER
    seen = shared.ok("status", "--json", **user(TWO))
    assert [(row["name"], row["uid"], row["bytes"]) for row in json.loads(seen)["leases"]] == [("training", ONE, GIB)]
    job.finish()
    history = until(lambda: connect_as(shared, TWO).ask("history")["leases"])
    assert [(row["name"], row["uid"]) for row in history] == [("training", ONE)]
    kept = [path for path in shared.home.iterdir() if path.is_file() and path.name != "config.toml"]
    assert {path.stat().st_mode & 0o777 for path in kept} == {0o600}
    for data in (seen.encode(), *(path.read_bytes() for path in kept)):
        assert b"hunter2" not in data and str(job.path).encode() not in data


def test_only_the_owner_or_an_administrator_changes_a_priority(shared):
    shared.job("--vram", "1G", **user(ONE)).started()
    waiter = shared.job("--vram", "1G", **user(ONE)).waiting()
    assert connect_as(shared, TWO).ask("change", id=waiter.id, priority=-5)["code"] == "denied"
    assert waiter.waiter()["priority"] == 0
    for priority, uid in enumerate((ONE, BROKER, 0), 1):
        assert connect_as(shared, uid).ask("change", id=waiter.id, priority=priority)["op"] == "done"
        assert waiter.waiter()["priority"] == priority


def test_an_administrator_drains_and_stops(shared):
    shared.ok("device", "drain", "a", **user(TWO, ["staff"]))
    refusal(shared("device", "resume", "a", **user(ONE)), 125, "denied")
    assert shared.device()["state"] == "drained"
    broker = shared.broker_pid
    shared.ok("broker", "stop", **user(TWO, ["staff"]))
    until(lambda: not harness.alive(broker))


def test_one_users_thousand_jobs_do_not_hold_up_anothers_first(shared):
    running = shared.configure("max_waiting = 1000").job("--vram", "1G", **user(ONE)).started()
    runner = connect_as(shared, ONE)
    for number in range(1, 1001):
        runner.send("acquire", token=number, holder="job", bytes=GIB, priority=9, extras={"job": number}, arrived_ns=1)
    for _ in range(1000):
        assert runner.receive()["op"] == "waiting"
    first = shared.job("--vram", "1G", **user(TWO)).waiting()
    assert shared.status()["waiting"][0]["uid"] == TWO
    running.finish()
    first.started()
    assert shared.status()["waiting_count"] == 1000


def test_each_user_has_a_quota_of_their_own(shared):
    shared.configure(f"[quota]\njobs = 1\n[[user_quota]]\nuser = {TWO}\njobs = 2")
    for uid, allowed in ((ONE, 1), (TWO, 2)):
        for _ in range(allowed):
            shared.job("--vram", "100M", **user(uid)).started()
        assert shared.job("--vram", "100M", **user(uid)).waiting().waiter()["reason"] == "quota"


def test_whoever_holds_least_goes_next(shared):
    holders = [shared.job("--vram", "512M", **user(ONE)).started() for _ in range(2)]
    earlier = shared.job("--vram", "512M", "--priority", "9", **user(ONE)).waiting()
    later = shared.job("--vram", "512M", **user(TWO)).waiting()
    assert [row["uid"] for row in shared.status()["waiting"]] == [TWO, ONE]
    holders[0].finish()
    later.started()
    assert not earlier.has_started


def test_only_the_owner_or_an_administrator_ends_things(shared):
    job = shared.job("--vram", "1G", **user(ONE)).started()
    waiter = shared.job("--vram", "1G", **user(ONE)).waiting()
    for command in (["cancel", job.id], ["cancel", waiter.id], ["release", job.id], ["broker", "stop", "--force"],
                    ["device", "drain", "a"], ["gate", "feed"]):
        refusal(shared(*command, **user(TWO)), 125, "denied")
    shared.ok("cancel", waiter.id, job.id, **user(TWO, ["staff"]))
    job.exit_status()
    assert f"cancelled by uid {TWO}" in job.stderr


def test_an_unprivileged_broker_follows_another_users_job_without_its_keeper(shared):
    job = shared.job("--vram", "1G", **user(ONE))
    worker = job.spawn("env -i setsid sleep 600")
    for pid in (job.keeper, job.front.pid, job.pid):
        harness.kill_and_wait(pid)
    following = shared.job("--vram", "1G", **user(TWO)).waiting()
    assert job.lease()["state"] == "orphaned"
    shared.ok("cancel", job.id, **user(ONE))
    assert not harness.alive(worker)
    following.started()


def test_one_user_cannot_fill_the_queue(shared):
    shared.job("--vram", "1G", **user(ONE)).started()
    for _ in range(3):
        shared.job("--vram", "1G", **user(ONE)).waiting()
    refusal(shared("run", "--vram", "1G", "--", "true", **user(ONE)), 75, "queue_full")
    shared.job("--vram", "1G", **user(TWO)).waiting()


def test_a_broker_in_a_folder_that_anyone_can_write_is_not_trusted(shared):
    shared.ok("status", **user(ONE))
    shared.home.chmod(0o777)
    assert str(BROKER) in refusal(shared("status", **user(ONE)), 125, "denied")


def test_another_users_folder_is_not_used_for_a_broker(shared):
    planted = shared.folder / "planted"
    planted.mkdir()
    os.chown(planted, TWO, TWO)
    result = shared("status", env={"BERTH_SOCKET": "", "BERTH_HOME": str(planted)}, **user(ONE))
    assert "another user" in refusal(result, 125, "denied")


def test_only_an_administrator_books_for_another_or_switches_the_gate(shared):
    for words in (["reserve", "--for", "1h", "--user", str(TWO)], ["device", "drain", "a", "--for", "1h"],
                  ["gate", "close"]):
        refusal(shared(*words, **user(ONE)), 125, "denied")
    booking = shared.ok("reserve", "--for", "1h", "--user", str(ONE), **user(TWO, ["staff"])).strip()
    refusal(shared("release", booking, **user(TWO)), 125, "denied")
    refusal(shared("run", "--no-wait", "--vram", "1M", "--", "true", **user(TWO)), 75, "busy")
    job = shared.job("--vram", "1G", **user(ONE)).started()
    refusal(shared("requeue", job.id, **user(TWO)), 125, "denied")
    shared.ok("release", booking, **user(ONE))


def test_a_users_bookings_are_bounded_in_length_and_in_how_far_ahead_they_are(shared):
    book = ["reserve", "--vram", "1M", "--for"]
    shared.ok(*book, "20h", "--at", "+1h", **user(ONE))
    for words, key in ((["5h", "--at", "+2d"], "max_booking"), (["1h", "--at", "+8d"], "max_booking_ahead")):
        result = shared(*book, *words, **user(ONE))
        assert result.returncode == 125 and key in result.stderr
    shared.ok(*book, "5h", "--at", "+2d", **user(TWO))


def test_a_preemptible_job_makes_way_for_another_user_but_not_for_their_preemptible_job(shared):
    victim = shared.job("--preemptible", "--vram", "1G", **user(ONE)).started()
    shared.job("--preemptible", "--priority", "9", "--vram", "1G", **user(TWO)).waiting()
    shared.ok("run", "--vram", "1G", "--", "true", **user(TWO))
    assert victim.exit_status() == 75
