"""`berth change --time-limit` for a job that runs."""

import pytest
from harness import alive, kill_and_wait, refusal, stays, until
from submitted import Submitted, jobs
from test_board import elsewhere, with_another_broker

HOUR_MS = 3600_000


@pytest.fixture
def card(berth):
    return berth.with_gpus(24)


def hours_left(lease):
    return round(lease["remaining_ms"] / HOUR_MS)


def test_the_new_limit_holds_whoever_is_killed(card):
    queued = [Submitted(card, "--vram", "1G", "--time-limit", "4s") for _ in range(2)]
    run = card.job("--vram", "1G", "--time-limit", "4s")
    pids = [job.pid for job in (*queued, run)]
    assert "2 running jobs" in card("change", "1-2", run.id, "--time-limit", "1h").stderr
    kill_and_wait(card.broker_pid)
    until(lambda: [hours_left(lease) for lease in card.status()["leases"]] == [1, 1, 1])
    for job in (queued[0], run):
        kill_and_wait(job.keeper)
    assert stays(lambda: all(map(alive, pids)), 4.2)
    queued[1].leave("exit 1")
    queued[1].ended()
    card.ok("retry", "2")
    assert hours_left(queued[1].started().lease()) == 1


def test_the_new_limit_still_ends_the_job(card):
    job = Submitted(card, "--time-limit", "2s").started()
    card.ok("change", "1", "--time-limit", "3s")
    assert job.ended()["reason"] == "time_limit" and "time limit of 3s" in card.ok("logs", "1")


def test_a_limit_grows_only_within_the_sites_and_never_shrinks(card):
    card.configure('max_time_limit = "5h"')
    job = Submitted(card, "--time-limit", "2h").started()
    Submitted(card, "--gpus", "0").started()
    assert "max_time_limit" in refusal(card("change", "1", "--time-limit", "6h"), 125, "invalid")
    assert "--gpus 0" in refusal(card("change", "2", "--time-limit", "3h"), 125, "invalid")
    assert "can only be lengthened" in card("change", "--all", "--time-limit", "1h").stderr
    assert hours_left(job.lease()) == 2
    card.ok("change", "1", "--time-limit", "none")
    assert hours_left(job.lease()) == 5
    refusal(card("change", "1", "--priority", "3"), 125, "invalid")
    assert jobs(card, "1")[0]["priority"] == 0


def test_a_job_may_not_run_into_a_booking_that_needs_its_memory(card):
    card.ok("reserve", "--user", "4242", "--at", "+3h", "--for", "1h", "--vram", "16G", "--name", "demo")
    large, small = (Submitted(card, "--vram", size, "--time-limit", "1h").started() for size in ("12G", "4G"))
    assert "demo" in refusal(card("change", large.number, "--time-limit", "4h"), 75, "busy")
    card.ok("change", large.number, "--time-limit", "2h")
    card.ok("change", small.number, "--time-limit", "9h")
    assert [hours_left(job.lease()) for job in (large, small)] == [2, 9]


@pytest.mark.parametrize("has_own_broker", [False, True])
def test_a_job_may_not_delay_a_protected_request(card, has_own_broker):
    card.configure("max_overtakes = 1")
    other = with_another_broker(card).configure("max_overtakes = 1") if has_own_broker else card
    elder = card.job("--vram", "12G", "--time-limit", "2h").started()
    waiter = other.job("--vram", "20G", name="large").waiting()
    small = other.job("--vram", "2G", "--time-limit", "1h", name="small").started()
    assert "is kept for large" in refusal(other("run", "--no-wait", "--vram", "6G", "--", "true"), 75, "busy")
    until(lambda: not has_own_broker or elsewhere(card, "waiting"))
    assert "a protected request" in refusal(card("change", elder.id, "--time-limit", "3h"), 75, "busy").replace("the", "a")
    other.ok("change", small.id, "--time-limit", "9h")
    other.ok("cancel", waiter.id)
    until(lambda: card("change", elder.id, "--time-limit", "3h").returncode == 0)
    until(lambda: sorted(map(hours_left, other.status()["leases"])) == [3, 9])
