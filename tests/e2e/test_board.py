"""Brokers that see each other on the board. Those of one user, in several BERTH_HOMEs, need no root."""

import copy
import json
import os
import signal
from pathlib import Path

import pytest
from capped import CudaJob
from harness import GIB, kill_and_wait, refusal, stays, stop_and_wait, until
from neighbours import needs_root, users_of
from submitted import lines_of


def with_another_broker(berth, name="other"):
    other = copy.copy(berth)
    other.home = berth.folder / name
    other.home.mkdir()
    other.socket = other.home / "broker.sock"
    other.env = {**berth.env, "BERTH_HOME": str(other.home)}
    return other.configure("")


@pytest.fixture
def two(berth):
    return berth.with_gpus(24), with_another_broker(berth)


def elsewhere(berth, rows="leases"):
    return [row for row in berth.status()[rows] if row["elsewhere"]]


def test_a_lease_that_has_allocated_nothing_keeps_another_brokers_job_out_until_it_ends(two):
    one, other = two
    first = one.job("--vram", "20G").started()
    refusal(other("run", "--no-wait", "--vram", "20G", "--", "true"), 75, "busy")
    second = other.job("--vram", "20G").waiting()
    assert [row["bytes"] for row in elsewhere(other)] == [20 * GIB] == [row["bytes"] for row in elsewhere(one, "waiting")]
    first.finish()
    second.started()


def test_another_brokers_lease_is_charged_what_it_reserves_or_uses_and_never_twice(two):
    one, other = two
    job = one.job("--no-cap", "--vram", "10G").allocate(8 * GIB)
    assert (other.device()["available_bytes"], other.device()["foreign"]) == (14 * GIB, [])
    job.allocate(12 * GIB)
    assert (other.device()["available_bytes"], elsewhere(other)[0]["used_bytes"]) == (12 * GIB, 12 * GIB)


def test_a_guarded_job_does_not_grow_into_another_brokers_lease_and_its_growth_is_honoured(two):
    one, other = two
    other.job("--vram", "12G").started()
    greedy = CudaJob(one, "--vram", "4G")
    assert not greedy.gets(14 * GIB) and greedy.gets(10 * GIB)
    other.job("--vram", "4G").waiting()


def test_a_job_with_no_guard_is_ended_for_taking_another_brokers_lease(two):
    one, other = two
    other.job("--vram", "12G").started()
    greedy = one.job("--no-cap", "--vram", "4G").allocate(16 * GIB)
    assert greedy.exit_status() != 0 and "a job of your other broker (E1) was promised" in greedy.stderr


def test_a_large_job_is_not_starved_by_another_brokers_small_ones(two):
    one, other = two
    one.ok("submit", "--array", "1-300", "--vram", "5G", "--", "sh", "-c", "echo >> small; sleep 0.0$(($0 % 9 + 1))",
           "{array_index}")
    until(lambda: len(lines_of(one.folder / "small")) > 4)
    other.ok("run", "--vram", "22G", "--", "cp", "small", "before")
    assert len(lines_of(one.folder / "before")) < 250


def test_a_preemptible_job_makes_way_for_another_brokers_ordinary_job_only(two):
    one, other = two
    victim = one.job("--preemptible", "--vram", "20G").started()
    patient = other.job("--preemptible", "--vram", "20G").waiting()
    assert stays(lambda: victim.front.poll() is None)
    other.job("--vram", "20G").started()
    assert victim.exit_status() == 75 and "is preempted for a job of" in victim.stderr and not patient.has_started


def test_an_idle_server_unloads_for_another_brokers_job(two):
    one, other = two
    command = f'echo "$(cat server.pid) 0 0 C" >> {one.driver.folder}/holders'
    server = one.job("--service", "--on-demand", command, "--vram", "20G", name="server").allocate(20 * GIB)
    other.job("--vram", "20G").started()
    assert server.lease()["yielded"]


def test_bookings_hold_between_brokers(two):
    one, other = two
    one.ok("reserve", "--at", "+1h", "--for", "2h", "--vram", "20G")
    assert "clashes" in refusal(other("reserve", "--at", "+2h", "--for", "2h", "--vram", "20G"), 75, "busy")
    booking = elsewhere(other, "bookings")[0]
    refusal(other("release", booking["id"]), 125, "denied")
    one.ok("release", one.status()["bookings"][0]["id"])
    assert other.status()["bookings"] == []


@needs_root
@pytest.mark.parametrize("start, helps", [("+10m", True), ("+4m", False)])
def test_preemptible_is_advised_before_a_booking_only_where_it_lets_the_job_start(berth, monkeypatch, start, helps):
    with users_of(berth.with_gpus(24), monkeypatch, 2) as (worker, booker):
        booker.ok("reserve", "--at", start, "--for", "1h")
        run = ["run", "--vram", "2G", "--timeout", "0"]
        advice = worker(*run, "--", "true").stderr
        assert "--time-limit" in advice and ("--preemptible" in advice) == helps
        assert (worker(*run, "--preemptible", "--", "true").returncode == 0) == helps


@needs_root
def test_only_the_user_who_may_delay_a_booking_and_its_owner_are_told(berth, monkeypatch):
    with users_of(berth.with_gpus(24), monkeypatch, 3) as (worker, booker, bystander):
        worker.job("--vram", "16G").started()
        booker.ok("reserve", "--at", "+1h", "--for", "2h")
        told = [any("is at risk" in line for line in user.status()["notices"]) for user in (worker, booker, bystander)]
        assert told == [True, True, False]


@pytest.mark.parametrize("silence", [kill_and_wait, stop_and_wait])
def test_the_job_of_a_silent_broker_keeps_its_memory_for_just_as_long_as_it_lives(two, silence):
    one, other = two
    first = one.job("--vram", "20G").started()
    behind = one.job("--vram", "20G").waiting()
    second = other.job("--vram", "20G").waiting()
    # Otherwise they would start a new broker at once.
    broker = one.broker_pid
    for pid in (behind.front.pid, first.front.pid, first.keeper):
        stop_and_wait(pid)
    silence(broker)
    assert stays(lambda: not second.has_started)
    until(lambda: "whose broker does not answer" in second.waiter()["detail"])
    for pid in (first.pid, first.keeper, first.front.pid):
        kill_and_wait(pid)
    second.started()


def test_a_removed_entry_ends_no_lease_and_comes_back(two):
    one, other = two
    one.job("--vram", "20G").started()
    second = other.job("--vram", "20G").waiting()
    for path in one.board.glob("berth-board-*"):
        path.unlink()
    assert stays(lambda: not second.has_started)
    until(lambda: len(list(one.board.glob("berth-board-*"))) == 2)


def test_pools_that_a_config_names_are_not_shared(berth):
    other = with_another_broker(berth.with_pools(a="1G"))
    berth.job("--vram", "1G").started()
    other.job("--vram", "1G").started()


@pytest.mark.parametrize("plant, complaint", [
    (lambda path, good: path.write_text("[" * 100_000), "is not one that berth writes"),
    (lambda path, good: path.write_text(good + " " * (1 << 20)), "is too large"),
    (lambda path, good: path.write_text(good.replace('"format":1', '"format":7')), "is of format 7"),
    (lambda path, good: path.write_text(good.replace('"started_ns":', '"started_ns":-')), "cannot be"),
    (lambda path, good: os.mkfifo(path), "is no file"),
    (lambda path, good: path.symlink_to("/dev/zero"), "is no file")])
def test_a_bad_entry_is_ignored_and_reported(two, plant, complaint):
    one, other = two
    job = one.job("--vram", "20G").started()
    good = next(one.board.glob("berth-board-*")).read_text()
    job.finish()
    plant(one.board / "berth-board-planted", good)
    other.ok("run", "--no-wait", "--vram", "20G", "--", "true")
    assert complaint in " ".join(other.status()["notices"])


def test_a_board_that_cannot_be_used_is_a_notice_at_each_start_and_a_problem(berth):
    berth.with_gpus(24).board.rmdir()
    for _ in range(2):
        assert "cannot use the board" in berth("run", "--vram", "1G", "--", "true").stderr
    doctor = berth("doctor")
    assert doctor.returncode != 0 and "the board cannot be used" in doctor.stdout
    berth.board.mkdir()
    berth.ok("run", "--vram", "1G", "--", "true")
    assert berth("run", "--quiet", "--vram", "1G", "--", "true").stderr == ""


def test_a_broker_that_ends_with_nothing_held_leaves_nothing_on_the_board(berth):
    berth.with_gpus(24).ok("run", "--vram", "1G", "--", "true")
    berth.ok("broker", "stop")
    until(lambda: not any(berth.board.iterdir()))


@needs_root
@pytest.mark.parametrize("hidepid", [False, True])
def test_users_see_each_others_sizes_and_nothing_private_and_cannot_end_each_others_jobs(berth, monkeypatch, hidepid):
    with users_of(berth.with_gpus(24), monkeypatch, 2, hidepid, umask=0o077) as (one, other):
        first = one.job("--vram", "20G", name="secret-project").allocate(15 * GIB)
        second = other.job("--vram", "20G").waiting()
        assert f"a job of uid {one.uid}" in second.waiter()["detail"]
        until(lambda: [(row["uid"], row["used_bytes"]) for row in elsewhere(other)] == [(one.uid, 15 * GIB)])
        assert other.device()["available_bytes"] == 4 * GIB
        assert [row["uid"] for row in elsewhere(one, "waiting")] == [other.uid]
        assert "only they can end" in refusal(other("cancel", "--user", str(one.uid)), 125, "denied")
        assert "let that user" in refusal(other("reserve", "--user", str(one.uid), "--at", "+1h", "--for", "1h"),
                                          125, "denied")
        assert "secret" not in other.ok("status") + other.ok("status", "--json") + one.entries()[0].read_text()
        refusal(other("cancel", elsewhere(other)[0]["id"]), 125, "denied")
        first.finish()
        second.started()
        for question in (["usage"], ["history", "--user", str(one.uid)]):
            assert "only your own broker's jobs" in other(*question).stderr


@needs_root
def test_the_doctor_finds_a_broker_that_was_started_on_another_board(berth, monkeypatch):
    with users_of(berth.with_gpus(24), monkeypatch, 1) as (user,):
        user.ok("broker", "start", env={"BERTH_BOARD": str(berth.folder)})
        assert "your broker is not on the board, /dev/shm" in user("doctor").stdout
        user.ok("broker", "stop", "--force")
        user.ok("run", "--vram", "1G", "--", "true")
        assert "your broker is not on" not in user("doctor").stdout
        user.entries()[0].unlink()
        assert "your broker is not on" not in user("doctor").stdout


@needs_root
def test_users_take_turns_and_an_entry_speaks_only_for_its_owner(berth, monkeypatch):
    with users_of(berth.with_gpus(24), monkeypatch, 2) as (one, other):
        holder = one.job("--vram", "20G").started()
        entry = json.loads(one.entries()[0].read_text())
        (one.folder / "order").touch()
        (one.folder / "order").chmod(0o666)
        for user in (one, other):
            user.ok("submit", "--array", "1-5", "--vram", "20G", "--", "sh", "-c",
                    'id -u >> order; turn=$(wc -l < order); until [ -e "go-$turn" ]; do sleep 0.01; done')
        until(lambda: all(user.status()["waiting_count"] == 10 for user in (one, other)))
        holder.finish()
        # A broker cannot count a turn that was over before it next read the board.
        for turn in range(1, 11):
            until(lambda turn=turn: len(lines_of(one.folder / "order")) == turn)
            until(lambda: all(len(user.status()["leases"]) == 1 for user in (one, other)))
            (one.folder / f"go-{turn}").touch()
        for user in (one, other):
            user.ok("wait", "--all")
        assert lines_of(one.folder / "order") == [str(other.uid), str(one.uid)] * 5

        lease = {**entry["leases"][0], "uid": 0, "token": 0, "lasts_until_ns": entry["written_ns"] + 10**12}
        forged = Path("/dev/shm/berth-board-forged")
        forged.write_text(json.dumps({**entry, "leases": [lease]}))
        os.chown(forged, one.uid, one.uid)
        assert until(lambda: [row["uid"] for row in elsewhere(other)]) == [one.uid]


@needs_root
def test_a_stopped_brokers_waiters_delay_nobody(berth, monkeypatch):
    with users_of(berth.with_gpus(24), monkeypatch, 2, hidepid=True) as (one, other):
        holder = other.job("--vram", "20G").started()
        sleeper = one.job("--vram", "20G").waiting()
        second = other.job("--vram", "20G").waiting()
        stop_and_wait(broker := one.broker_pid)
        holder.finish()
        second.started()
        os.kill(broker, signal.SIGCONT)
        assert stays(lambda: not sleeper.has_started)
