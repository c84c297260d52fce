"""No job or user can be locked out, and an administrator can end every hold."""

import socket

import pytest
from fake_driver import GIB
from harness import refusal, until
from history_rows import add_rows
from submitted import Submitted, jobs, states, submit
from test_users import ONE, TWO, shared, user  # noqa: F401
from test_host_faults import needs_root


def test_a_job_for_an_idle_gpu_starts_behind_any_number_for_a_busy_one(berth):
    berth.with_gpus(24, 24).job("--device", "0").started()
    for size in range(1000, 1070):
        submit(berth, "--array", "1-8", "--device", "0", "--vram", f"{size}M", "--", "true")
    berth.ok("wait", submit(berth, "--device", "1", "--vram", "1G", "--", "true"))


def test_a_waiter_is_told_its_true_place_behind_submitted_jobs(berth):
    berth.with_gpus(24).job().started()
    submit(berth, "--array", "1-96", "--", "true")
    until(lambda: berth.status()["backlog"] == [{"uid": berth.status()["broker"]["uid"], "jobs": 88, "held": 0}])
    said = berth.job().waiting().stderr
    assert "place 97 of 97" in said and "--priority" in said and "gives up in 1h" in said


def test_a_time_out_names_the_holders_also_while_a_card_is_being_read(berth):
    berth.with_gpus(24, 24).job("--gpus", "2", name="hog").started()
    berth.driver.set_driver(delay_ms=100)
    for timeout in ("1s", "1300ms", "1600ms"):
        assert "held by hog" in berth("run", "-q", "--timeout", timeout, "--", "true").stderr


def test_the_rows_and_the_count_agree_after_the_runner_was_stopped(berth):
    berth.with_gpus(24)
    submit(berth, "--array", "1-2000", "--vram", "12G", "--", "sleep", "0.01")
    for _ in range(10):
        berth.ok("runner", "stop")
        *rows, summary = berth.ok("jobs").splitlines()
        count = sum(" running " in row for row in rows)
        assert summary.startswith(f"{count} running") if count else "running" not in summary


def test_an_exclusive_lease_counts_as_its_whole_card(berth):
    berth.with_gpus(24, 24).configure('[quota]\nvram = "1G"')
    assert "all of its GPUs" in refusal(berth("reserve", "--exclusive", "--vram", "1M", "--gpus", "2"), 125, "never_fits")


def test_starting_alone_has_a_bound(berth):
    berth.with_gpus(24).configure('max_start_alone = "1s"')
    berth.job("--vram", "1M", "--ready", "false", "--ready-timeout", "365d").started()
    berth.job("--vram", "1G").started()


def test_starting_alone_beyond_the_quota_lasts_a_minute_at_most(berth):
    berth.with_gpus(24).configure('[quota]\nvram = "1G"')
    granted = berth.connect().ask("acquire", token=1, bytes=1 << 20, start_alone=True, extras={"ready_timeout_ms": 10**9})
    assert granted["lease"]["extras"]["ready_timeout_ms"] == 60_000


def test_max_time_limit_binds_a_reservation_and_its_renewals(berth):
    berth.with_gpus(24).configure('max_time_limit = "1h"')
    long, short = (berth.ok("reserve", "--vram", "1G", "--ttl", ttl).strip() for ttl in ("30d", "1m"))
    assert "max_time_limit" in refusal(berth("renew", long), 125, "invalid")
    berth.ok("renew", short, "--ttl", "30d")
    assert [3_000_000 < row["remaining_ms"] <= 3_600_000 for row in berth.status()["leases"]] == [True, True]


def test_a_librarys_lease_is_flagged_when_overdue_and_can_be_taken_away(berth):
    events = berth.with_gpus(24).configure('max_time_limit = "300ms"').events()
    program = berth.connect()
    lease = program.ask("acquire", token=1, bytes=20 * GIB)["lease"]["id"]
    assert events.wait_for("overdue")[0]["lease"] == lease and "OVERDUE" in berth.ok("status")
    assert "--force" in refusal(berth("release", lease), 125, "invalid")
    berth.ok("release", "--force", lease)
    assert program.receive()["op"] == "released" and berth.status()["leases"] == []


def test_an_invented_lease_is_refused(berth):
    berth.with_gpus(24).ok("run", "--", "true")
    berth.ok("broker", "stop")
    invented = {"id": "L99", "token": 5, "holder": "process", "bytes": 100 * GIB,
                "devices": [{"id": berth.driver.gpus[0]["uuid"], "kind": "nvidia", "bytes": 100 * GIB}]}
    assert berth.connect().ask("attach", lease=invented)["code"] == "not_found"


def test_requests_for_the_history_that_hang_up_cost_nothing(berth):
    add_rows(berth.with_gpus(24), [{"name": "old", "ended_ms": 10**12 + index} for index in range(50_000)])
    history = berth.home / "history.db"

    def bytes_read():
        return int(open(f"/proc/{pid}/io").read().split()[1])
    pid = berth.broker_pid
    before = bytes_read()
    for _ in range(300):
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(str(berth.socket))
            link.sendall(b'{"v":1,"op":"history"}\n')
    assert len(berth.connect().ask("history")["leases"]) == 50_000
    assert bytes_read() - before < 150 * history.stat().st_size


def test_a_lease_of_another_queue_is_not_taken_for_a_job_of_this_one(berth):
    berth.with_gpus(24).job().started()
    other = {"BERTH_HOME": str(berth.folder / "other"), "BERTH_SOCKET": str(berth.socket)}
    Submitted(berth, name="own").waiting()
    theirs = Submitted(berth, name="theirs", env=other).waiting()
    berth.ok("change", theirs.waiter()["id"], "--priority", "5")
    assert jobs(berth)[0]["priority"] == 0 and theirs.waiter()["priority"] == 5


@pytest.mark.parametrize("runner_is_up", [True, False])
def test_cancelling_a_user_covers_their_whole_queue(berth, runner_is_up):
    running = Submitted(berth.with_gpus(24)).started()
    submit(berth, "--array", "1-500", "--", "true")
    submit(berth, "--after-any", running.number, "--", "true")
    until(lambda: berth.status()["waiting"])
    if not runner_is_up:
        berth.ok("runner", "stop")
    berth.ok("cancel", "--user", str(berth.status()["broker"]["uid"]))
    berth("wait", "--all")
    assert states(berth) == ["cancelled"] * 502
    berth.ok("wait", submit(berth, "--", "true"))


@needs_root
def test_only_an_administrator_cancels_another_user(shared):  # noqa: F811
    job = shared.job("--vram", "1G", **user(ONE)).started()
    refusal(shared("cancel", "--user", str(ONE), **user(TWO)), 125, "denied")
    refusal(shared("release", "--force", job.id, **user(TWO)), 125, "denied")
    shared.ok("cancel", "--user", str(ONE), **user(TWO, ["staff"]))
    assert job.front.wait() != 0


def test_a_job_whose_lease_was_taken_by_force_still_gets_its_outcome(berth):
    job = Submitted(berth.with_gpus(24)).started()
    berth.ok("runner", "stop")
    berth.ok("release", "--force", job.id)
    job.finish()
