"""What the broker does for the runner and the views."""

import os
import time

from harness import GIB, until

HOUR_NS = 3600 * 10**9


def answer(connection, op, **fields):
    """The next message that is neither an offer nor a new reason."""
    connection.send(op, **fields)
    while (reply := connection.receive())["op"] in ("offer", "waiting"):
        pass
    return reply


def submit(connection, number, age_ns=0, **fields):
    connection.send("acquire", token=number, holder="job", name=f"n{number}", extras={"job": number},
                    arrived_ns=time.monotonic_ns() - age_ns, **{"bytes": 8 * GIB, **fields})


def waiting_jobs(berth, count):
    until(lambda: berth.status()["waiting_count"] == count)
    return [row["job"] for row in berth.status()["waiting"]]


def test_a_check_refuses_only_what_can_never_start(berth):
    berth.with_gpus(8).configure('max_time_limit = "1h"')
    client = berth.connect()

    def check(**fields):
        reply = client.ask("acquire", check_only=True, holder="job", **fields)
        return reply.get("code", reply["op"])

    assert check(bytes=9 * GIB) == "never_fits"
    assert check(bytes=GIB, gpus=2) == "never_fits"
    assert check(bytes=GIB, devices=["7"]) == "no_device"
    assert check(bytes=GIB, time_limit_ms=7_200_000) == "invalid"
    berth.job().started()
    berth.ok("device", "drain", "0")
    assert check(bytes=8 * GIB) == "done"
    assert berth.status()["waiting"] == []


def test_a_check_follows_the_config(berth):
    client = berth.with_pools(a="1G").connect()
    assert client.ask("acquire", check_only=True, bytes=GIB)["op"] == "done"
    berth.with_pools(a="512M")
    assert client.ask("acquire", check_only=True, bytes=GIB)["code"] == "never_fits"


def test_submitted_jobs_are_ordered_by_when_they_were_submitted(berth):
    holder = berth.with_gpus(8).job().started()
    runner = berth.connect()
    # The last is from before the boot.
    for number, age_ns in ((1, 0), (2, HOUR_NS), (3, time.monotonic_ns() + 2 * HOUR_NS)):
        submit(runner, number, age_ns)
    runner.send("queue_report", queued=73, ready=73, work=[{"first_job": 1, "last_job": 73}])
    assert waiting_jobs(berth, 3) == [3, 2, 1]
    status = berth.status()
    assert status["waiting"][1]["waited_ms"] >= 3_600_000
    assert status["backlog"] == [{"uid": os.geteuid(), "jobs": 70, "held": 0}]
    text = berth.ok("status")
    assert "(job " in text and "and 2 more" in text and "70 more submitted jobs" in text

    holder.finish()
    while (offer := runner.receive())["op"] != "offer":
        pass
    assert answer(runner, "accept", id=offer["id"])["lease"]["extras"]["job"] == 3
    assert berth.status()["leases"][0]["job"] == 3
    runner.close()
    until(lambda: berth.status()["backlog"] == [])


def test_a_runner_hears_of_each_new_reason_once(berth):
    berth.with_gpus(8).job().started()
    runner = berth.connect()
    submit(runner, 1)
    until(lambda: runner.receive()["reason"] == "leases")
    berth.ok("device", "drain", "0")
    assert runner.receive()["reason"] == "drained"
    berth.ok("device", "resume", "0")
    assert runner.receive()["reason"] == "leases"


def test_a_runner_that_reads_nothing_for_a_while_keeps_its_requests(berth):
    berth.with_gpus(8).job().started()
    runner, other = berth.connect(), berth.connect()
    for number in range(1, 2001):
        submit(runner, number)
    assert waiting_jobs(berth, 2000) == list(range(1, 2001))
    # Once a client that stalled later has been dropped, the runner would have been.
    other.send("queue_report", queue=2, queued=1, work=[{"first_job": 1, "last_job": 1}])
    other.send("status")
    until(lambda: berth.status()["backlog"])
    status = until(lambda: (now := berth.connect().ask("status", max_waiting=3)["status"])["backlog"] == [] and now)
    assert status["waiting_count"] == 2000
    assert [row["job"] for row in status["waiting"]] == [1, 2, 3]


def test_a_changed_priority_keeps_the_waiters_age(berth):
    holder = berth.with_gpus(8).job().started()
    first, second = (berth.job(name=name).waiting() for name in "ab")
    client = berth.connect()
    for job, priority, order in ((first, -1, "ba"), (first, 0, "ab"), (second, 5, "ba")):
        assert client.ask("change", id=job.id, priority=priority)["op"] == "done"
        assert "".join(row["name"] for row in berth.status()["waiting"]) == order
    assert client.ask("change", id=first.id, priority=2_000_000)["code"] == "invalid"
    assert client.ask("change", id=holder.id, priority=1)["code"] == "invalid"
    assert client.ask("change", id="L999", priority=1)["code"] == "not_found"
    holder.finish()
    second.started()


def test_usage_counters_and_history_remember_an_overrun(berth):
    berth.with_gpus(8)
    job = berth.job("--vram", "2G", "--priority", "3", "--time-limit", "1h", name="greedy").allocate(3 * GIB)
    until(lambda: job.lease()["overrun"])
    job.allocate(GIB)
    until(lambda: not job.lease()["overrun"])
    client = berth.connect()
    usage = client.ask("usage", id=job.id)
    assert (usage["peak_bytes"], usage["overrun"]) == (3 * GIB, True)
    job.finish()
    until(lambda: berth.status()["leases"] == [])
    assert client.ask("usage", id=job.id)["code"] == "not_found"
    assert berth("run", "--vram", "9G", "--", "true").returncode == 125

    counters = berth.status()["counters"]
    assert (counters["grants"], counters["overruns"]) == (1, 1)
    assert counters["refusals"] == [{"code": "never_fits", "count": 1}]
    assert counters["wait_histogram"][-1] == {"le_s": 86400, "count": 1}
    [ended] = client.ask("history")["leases"]
    expected = {"name": "greedy", "bytes": 2 * GIB, "peak_bytes": 3 * GIB, "overrun": True, "priority": 3,
                "time_limit_ms": 3_600_000, "job": None, "devices": [berth.driver.gpus[0]["uuid"]]}
    assert {key: ended[key] for key in expected} == expected
    assert ended["arrived_ms"] <= ended["started_ms"] <= ended["ended_ms"] <= time.time() * 1000
