"""Faults, fences and drains."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest
from harness import alive, kill_and_wait, refusal, stays, until


def states(berth):
    return [device["state"] for device in berth.status()["devices"]]


def test_an_application_xid_leaves_the_card_open_and_xid_79_fences_it(berth):
    berth.with_gpus(24, 24)
    events = berth.events()
    job = berth.job("--vram", "1G", "--device", "0").started()
    for xid in (13, 31, 43, 45, 68, 69, 94, 109, 154, 999):
        berth.driver.raise_xid(0, xid)
    assert "Xid 69 (" in events.wait_for("fault", 10)[5]["message"]
    assert states(berth) == ["open", "open"]
    berth.driver.raise_xid(0, 79)
    assert events.wait_for("fenced")[0]["device"] == berth.driver.gpus[0]["uuid"]
    assert states(berth) == ["fenced", "open"] and "Xid 79" in berth.ok("status")
    assert "Xid 79" in refusal(berth("run", "--vram", "1G", "--device", "0", "--", "true"), 75, "no_healthy_device")
    behind = berth.job("--vram", "1G")
    assert behind.env["CUDA_VISIBLE_DEVICES"] == berth.driver.gpus[1]["uuid"]
    assert "holds UUIDs, because GPU 0 is fenced" in behind.stderr
    assert alive(job.pid) and job.stderr == ""


def test_waiters_move_or_fail_when_a_card_is_fenced(berth):
    berth.with_gpus(24, 24)
    holders = [berth.job("--device", index).started() for index in "01"]
    pinned, free, both = (berth.job(*options).waiting() for options in (["--device", "0"], [], ["--gpus", "2"]))
    berth.driver.raise_ecc(0)
    for job in (pinned, both):
        assert job.exit_status() == 75 and "no_healthy_device" in job.stderr
    for holder in holders:
        holder.finish()
    assert free.gpus == [1]


def test_a_fault_of_unknown_extent_fences_every_card_with_no_grant_between(berth):
    berth.with_gpus(24, 24, 24)
    events = berth.events()
    holders = [berth.job().started() for _ in range(3)]
    waiter = berth.job().waiting()
    berth.driver.raise_xid(9, 79)
    assert waiter.exit_status() == 75
    events.wait_for("fenced", 3)
    assert [event["event"] for event in events.all()] == ["granted"] * 3 + ["fault"] + ["fenced"] * 3
    assert all(alive(job.pid) for job in holders)
    berth.ok("device", "resume", "all")
    assert states(berth) == ["open"] * 3


def test_the_cards_before_a_fenced_one_keep_their_indices(berth):
    berth.with_gpus(24, 24, 24)
    events = berth.events()
    berth.job("--vram", "1G", "--device", "0").started()
    berth.driver.raise_xid(1, 79)
    events.wait_for("fenced")
    before = berth.job("--vram", "1G", "--device", "0")
    assert before.env["CUDA_VISIBLE_DEVICES"] == "0" and before.stderr == ""
    assert "sets CUDA_VISIBLE_DEVICES itself" in berth("run", "--", "CUDA_VISIBLE_DEVICES=2", "true").stderr
    number = berth.ok("submit", "--device", "2", "--", "printenv", "CUDA_VISIBLE_DEVICES").strip()
    berth.ok("wait", number)
    notice, value = berth.ok("logs", number).splitlines()
    assert "because GPU 1 is fenced" in notice and value == berth.driver.gpus[2]["uuid"]


def test_the_config_changes_which_xids_fence(berth):
    berth.with_gpus(24, 24).configure("fence_xids = [69]\nignore_xids = [79]\n")
    events = berth.events()
    berth.job("--vram", "1G").started()
    berth.driver.raise_xid(0, 79)
    berth.driver.raise_xid(1, 69)
    events.wait_for("fenced")
    assert states(berth) == ["open", "fenced"]
    berth.configure("fence_xids = [69]\nignore_xids = [69]\n")
    assert "69 is in fence_xids too" in berth("run", "--vram", "1G", "--", "true").stderr


@pytest.mark.parametrize("action, state", [(1, "fenced"), (2, "fenced"), (3, "open"), (4, "fenced")])
def test_after_any_other_xid_the_recovery_action_decides(berth, action, state):
    berth.with_gpus(24)
    events = berth.events()
    berth.job("--vram", "1G").started()
    berth.driver.set_gpu(0, recovery_action=action)
    berth.driver.raise_xid(0, 154)
    events.wait_for("fault")
    until(lambda: states(berth) == [state])
    berth.ok("device", "resume", "0")
    assert stays(lambda: states(berth) == ["open"])
    berth.driver.raise_xid(0, 154)
    until(lambda: states(berth) == [state])


def test_after_a_failed_wait_nothing_starts_until_each_card_is_checked(berth):
    berth.with_gpus(24, 24, 24)
    events = berth.events()
    berth.job("--vram", "1G", "--device", "0").started()
    berth.driver.set_gpu(1, error=15)
    berth.driver.set_gpu(2, hang=1)
    berth.driver.fail_event_wait(15)
    events.wait_for("fenced")
    late = berth.job("--vram", "1G", "--device", "0").started()
    # The hung card's check ends only when its time is up.
    assert [event["event"] for event in events.wait_for("granted", 2) and events.all()
            if event["event"] in ("fenced", "granted")] == ["granted", "fenced", "fenced", "granted"]
    assert states(berth) == ["open", "fenced", "fenced"] and late.gpus == [0]


def test_a_failed_wait_fences_no_card_that_is_well(berth):
    berth.with_gpus(24, 24)
    events = berth.events()
    berth.job("--vram", "1G").started()
    berth.driver.fail_event_wait()
    assert "every card is being checked" in events.wait_for("fault")[0]["message"]
    berth.job("--vram", "1G", "--gpus", "2").finish()
    assert states(berth) == ["open", "open"]


def test_a_reboot_lifts_a_fence_if_the_driver_reports_health_but_never_a_drain(berth):
    berth.with_gpus(24, 24, 24)
    job = berth.job("--vram", "1G").started()
    for card in range(3):
        berth.driver.raise_xid(card, 79)
    until(lambda: states(berth) == ["fenced"] * 3)
    berth.ok("device", "drain", "2")
    job.finish()
    kill_and_wait(berth.broker_pid)
    with closing(sqlite3.connect(next(berth.home.glob("leases.db")))) as store:
        store.executescript("UPDATE broker SET boot_id = 'another'")
    berth.driver.set_gpu(1, recovery_action=1)
    berth.ok("run", "--no-wait", "--device", "0", "--", "true")
    assert states(berth) == ["open", "fenced", "drained"]


def test_a_list_of_devices_is_drained_whole_or_not_at_all(berth):
    berth.with_gpus(24, 24, 24)
    assert berth("device", "drain", "0,7").returncode == 125 and states(berth) == ["open"] * 3
    berth.ok("device", "drain", "0,1")
    assert states(berth) == ["drained", "drained", "open"]
    berth.ok("device", "resume", "0", "1")
    assert states(berth) == ["open"] * 3


def test_a_fence_and_a_drain_survive_a_restart_until_they_are_resumed(berth):
    berth.with_gpus(24, 24)
    job = berth.job("--vram", "1G").started()
    berth.driver.raise_xid(0, 48)
    berth.ok("device", "drain", "1")
    until(lambda: states(berth) == ["fenced", "drained"])
    job.finish()
    kill_and_wait(berth.broker_pid)
    refusal(berth("run", "--device", "0", "--", "true"), 75, "no_healthy_device")
    assert states(berth) == ["fenced", "drained"]
    berth.ok("device", "resume", berth.driver.gpus[0]["uuid"])
    kill_and_wait(berth.broker_pid)
    assert states(berth) == ["open", "drained"]


def test_requests_wait_for_a_drained_device_whose_jobs_run_on(berth):
    berth.with_pools(a="1G")
    job = berth.job("--vram", "100M").started()
    berth.ok("device", "drain", "a")
    waiter = berth.job("--vram", "100M").waiting()
    assert waiter.waiter()["reason"] == "drained" and berth.device()["available_bytes"] == 0 and alive(job.pid)
    refusal(berth("device", "resume", "b"), 125, "no_device")
    berth.ok("device", "resume", "a")
    waiter.started()


def test_a_card_that_needs_a_reset_is_fenced_before_its_first_job(berth):
    berth.with_gpus(24, recovery_action=1)
    refusal(berth("run", "--", "touch", "ran"), 75, "no_healthy_device")


@pytest.mark.parametrize("pause", ["stopped", "idle"])
def test_after_a_pause_health_is_checked_before_any_grant(berth, pause):
    berth.with_gpus(24).configure('driver_linger = "1h"')
    holder = berth.job().started()
    if pause == "idle":
        holder.finish()
        # The last wait for events takes a second to end.
        assert stays(lambda: berth.driver.is_open, 1.2)
        berth.driver.raise_xid(0, 79)
        waiter = berth.job()
    else:
        waiter, broker = berth.job().waiting(), berth.broker_pid
        os.kill(broker, signal.SIGSTOP)
        holder.finish()
        berth.driver.raise_xid(0, 79)
        assert stays(lambda: not waiter.has_started, 0.4)
        os.kill(broker, signal.SIGCONT)
    assert waiter.exit_status() == 75 and not waiter.has_started


def test_a_hung_call_makes_a_card_unreachable_and_it_comes_back(berth):
    berth.with_gpus(24)
    events = berth.events()
    job = berth.job("--vram", "1G").started()
    berth.driver.set_gpu(0, hang=1)
    assert states(berth) == ["unreachable"]
    waiter = berth.job("--vram", "1G").waiting()
    assert waiter.waiter()["reason"] == "unreachable" and job.lease()
    berth.driver.set_gpu(0, hang=0)
    waiter.started()
    assert len(events.wait_for("reachable")) == len(events.wait_for("unreachable")) == 1
