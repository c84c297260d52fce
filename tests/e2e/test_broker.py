"""The broker's life: starting, stopping, and coming back."""

import json
import os
import signal
import sqlite3
import subprocess

import pytest
from fake_driver import GIB
from harness import (BERTH, PATIENCE, alive, children_of, kill_and_wait, name_of, refusal, running, stays,
                     stop_and_wait, until)


@pytest.fixture(autouse=True)
def one_gpu(berth):
    berth.with_gpus(24)


def brokers():
    return running("berthd")


def test_a_hundred_first_uses_give_one_broker(berth):
    result = berth.shell("for i in $(seq 100); do berth run --vram 1M -- printenv BERTH_LEASE & done; wait")
    assert len(set(result.stdout.split())) == 100 and result.stderr == ""
    assert len(brokers()) == 1
    assert (berth.home / "broker.log").read_text().count("listens") == 1


def test_the_broker_keeps_nothing_of_its_starter(berth):
    berth.ok("broker", "start", env={"HF_TOKEN": "secret", "BERTH_LEASE": "L9"})
    pid = berth.broker_pid
    assert os.getsid(pid) == pid and os.readlink(f"/proc/{pid}/cwd") == "/"
    with open(f"/proc/{pid}/environ") as environment:
        assert not {"HF_TOKEN=secret", "BERTH_LEASE=L9"} & set(environment.read().split("\0"))


def test_stop_refuses_while_leases_are_held_unless_forced(berth):
    job = berth.job().started()
    waiter = berth.job().waiting()
    assert "--force" in refusal(berth("broker", "stop"), 125, "invalid")
    berth.ok("broker", "stop", "--force")
    assert waiter.exit_status() == 125 and "closed" in waiter.stderr
    assert stays(lambda: not brokers() and alive(job.pid))
    refusal(berth("run", "--no-wait", "--", "true"), 75, "busy")
    berth.ok("cancel", job.id)
    berth.ok("broker", "stop")
    berth.ok("broker", "stop")


def test_a_restart_keeps_leases_ids_and_places(berth):
    lease = berth.ok("reserve", "--vram", "20G", "--name", "by hand").strip()
    waiters = [berth.job("--vram", "20G").waiting() for _ in range(6)]
    before = [row["id"] for row in berth.status()["waiting"]]
    kill_and_wait(berth.broker_pid)
    until(lambda: [row["id"] for row in berth.status()["waiting"]] == before)
    assert [(row["id"], row["name"]) for row in berth.status()["leases"]] == [(lease, "by hand")]
    berth.ok("release", lease)
    for waiter in waiters:
        waiter.started().finish()
    assert berth.ok("reserve").strip() not in before + [lease]


def test_waiters_are_served_in_order_when_memory_came_free_while_the_broker_was_down(berth):
    holder = berth.job().started()
    first, second = berth.job().waiting(), berth.job().waiting()
    broker = berth.broker_pid
    for pid in (broker, first.front.pid):
        stop_and_wait(pid)
    holder.finish()
    kill_and_wait(broker)
    until(second.waiter)
    os.kill(first.front.pid, signal.SIGCONT)
    first.started()
    assert not second.has_started


def test_a_broker_started_inside_a_job_is_not_part_of_it(berth):
    job = berth.job().started()
    berth.ok("broker", "stop", "--force")
    job.do("berth broker start; touch started")
    until((berth.folder / "started").exists)
    broker = berth.broker_pid
    job.finish()
    assert "left processes" not in job.stderr
    until(lambda: berth.status()["leases"] == [])
    assert berth.broker_pid == broker


def test_cancel_spares_a_broker_that_the_job_started(berth):
    job = berth.job().started()
    keeper = job.keeper
    kill_and_wait(berth.broker_pid)
    (broker,) = until(lambda: [pid for pid in children_of(keeper) if name_of(pid) == "berthd" and os.getsid(pid) == pid])
    berth.ok("cancel", job.id)
    assert berth.broker_pid == broker


def damage(berth, how):
    store, log = berth.home / "leases.db", berth.home / "leases.db-wal"
    if how == "garbage":
        store.write_bytes(b"not a database" * 999)
        log.unlink()
    elif how == "emptied":
        store.write_bytes(b"")
    elif how == "log lost":
        log.write_bytes(b"\0" * log.stat().st_size)
    elif how == "removed":
        store.unlink()
        log.unlink()
    else:
        with sqlite3.connect(store) as database:
            database.execute("UPDATE leases SET record = '{\"id\": 1'")
        database.close()


@pytest.mark.parametrize("how", ["garbage", "emptied", "log lost", "removed", "bad record"])
def test_a_damaged_store_never_reads_as_nothing_reserved(berth, how):
    job = berth.job("--vram", "20G").started()
    keeper, broker = job.keeper, berth.broker_pid
    # A running front would wake its keeper, which would start a broker before the store is damaged.
    stop_and_wait(job.front.pid)
    stop_and_wait(keeper)
    kill_and_wait(broker)
    damage(berth, how)
    following = berth.job("--vram", "20G")
    until(brokers)
    assert stays(lambda: not following.has_started, 0.3)
    os.kill(job.front.pid, signal.SIGCONT)
    following.waiting()
    assert (job.lease()["id"], job.lease()["pid"]) == (job.id, job.pid) and following.id != job.id
    was_noticed = how not in ("log lost", "removed")
    assert (berth.home / "leases.db.damaged").exists() == was_noticed == ("damaged" in berth.ok("status"))
    job.finish()
    following.started()


def edit_store(berth, statement):
    berth.ok("broker", "stop", "--force")
    with sqlite3.connect(berth.home / "leases.db") as database:
        database.execute(statement)
    database.close()


def test_a_newer_store_is_refused_untouched(berth):
    berth.ok("reserve")
    edit_store(berth, "PRAGMA user_version = 99")
    before = (berth.home / "leases.db").read_bytes()
    assert "newer" in refusal(berth("status"), 125, "invalid")
    assert (berth.home / "leases.db").read_bytes() == before


def test_no_lease_outlives_a_boot(berth):
    berth.ok("reserve")
    edit_store(berth, "UPDATE broker SET boot_id = 'another'")
    assert berth.status()["leases"] == []


def test_a_lease_that_cannot_be_recorded_is_not_granted(berth):
    berth.ok("run", "--", "true")
    subprocess.run(["prlimit", "--fsize=1:unlimited", "--pid", str(berth.broker_pid)], check=True)
    assert "leases.db" in refusal(berth("run", "--", "touch", "ran"), 125, "system")
    assert berth.status()["leases"] == [] and not (berth.folder / "ran").exists()
    subprocess.run(["prlimit", "--fsize=unlimited", "--pid", str(berth.broker_pid)], check=True)
    berth.ok("run", "--no-wait", "--", "true")


@pytest.mark.parametrize("name", ["broker.sock", "broker.lock"])
def test_removing_the_socket_or_lock_hands_over_to_one_new_broker(berth, name):
    job = berth.job().started()
    old = berth.broker_pid
    (berth.home / name).unlink()
    until(lambda: not alive(old))
    refusal(berth("run", "--no-wait", "--", "true"), 75, "busy")
    job.finish()


def test_a_deep_home_works(berth):
    berth.env["BERTH_HOME"] = str(berth.folder / ("deep" * 30) / ("er" * 30))
    assert berth.ok("run", "--", "echo", "hi") == "hi\n"


def test_a_named_broker_that_is_down_is_waited_for_and_never_started(berth):
    kill_and_wait(berth.broker_pid)
    named = {"BERTH_SOCKET": str(berth.socket)}
    refusal(berth("run", "-q", "--timeout", "100ms", "--", "true", env=named), 75, "timed_out")
    refusal(berth("run", "--", "true", env={"BERTH_SOCKET": f"{berth.socket}.typo"}), 125, "unavailable")
    job = berth.job(env=named)
    until(lambda: "no broker" in job.stderr)
    assert not brokers()
    foreground = subprocess.Popen([BERTH + "d"], env=berth.env)
    job.started().finish()
    foreground.terminate()
    assert foreground.wait(PATIENCE) == 0


def test_a_lease_over_the_socket_ends_with_its_process(berth):
    berth.ok("broker", "start")
    request = json.dumps({"v": 1, "op": "acquire", "bytes": 20 * GIB})
    script = (f"import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect({str(berth.socket)!r});"
              f"s.send({request!r}.encode() + b'\\n'); s.recv(9999); s.close(); print(flush=True); sys.stdin.read()")
    with subprocess.Popen(["python3", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        job = berth.job("--vram", "20G").waiting()
        assert berth.status()["leases"][0]["pid"] == holder.pid
    job.started()


def test_a_broker_that_dies_while_its_config_is_bad_comes_back_under_the_last_good_one(berth):
    berth.with_pools(a="1G")
    job = berth.job("--vram", "1G").started()
    waiter = berth.job("--vram", "1G").waiting()
    broker = berth.broker_pid
    berth.write_config("headrom = 1")
    kill_and_wait(broker)
    refusal(berth("run", "--", "true"), 125, "invalid")
    berth.ok("cancel", job.id)
    assert waiter.env["BERTH_DEVICES"] == "a"
