"""The dull faults of a shared server. None may lose a job, run one twice, or book memory twice."""

import json
import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import harness
import pytest
from fake_driver import GIB
from harness import PATIENCE, alive, kill, kill_and_wait, refusal, running, stays, stop_and_wait, until
from submitted import Submitted, edit_store, jobs, kill_runner, lines_of, states, store_of, submit

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
NOTE_RUN = ["sh", "-c", "echo $BERTH_JOB >> ran"]


@pytest.fixture
def queue(berth):
    return berth.with_gpus(24)


def learned_peaks(berth):
    """A job that runs for long enough also leaves a file with its load and cores, which is no peak."""
    return [path for path in berth.home.glob("peaks/*") if path.suffix != ".recent"]


def as_ordinary_user(berth, monkeypatch, uid):
    """Permissions and process limits do not bind root. Returns the arguments that start a command as that user."""
    programs = shutil.copytree(os.path.dirname(harness.BERTH), berth.folder / "bin")
    monkeypatch.setattr(harness, "BERTH", str(programs / "berth"))
    berth.env["LD_LIBRARY_PATH"] = shutil.copytree(berth.env["LD_LIBRARY_PATH"], str(berth.folder / "lib"))
    berth.folder.chmod(0o1777)
    os.chown(berth.home, uid, uid)
    return {"user": uid, "group": uid, "extra_groups": []}


def set_soft_limit(pid, kind, value, user):
    """As the process's own user, which takes no privilege. None lifts it to the hard limit."""
    hard = resource.getrlimit(getattr(resource, f"RLIMIT_{kind.upper()}"))[1]
    command = ["prlimit", f"--pid={pid}", f"--{kind}={value or hard}:"]
    return subprocess.run(command, capture_output=True, **user).returncode == 0


def peak_of(job):
    return job.lease().get("peak_bytes") or 0


def test_a_runner_short_of_descriptors_loses_no_job_and_runs_none_twice(queue):
    queue.ok("broker", "start")
    queue.ok("runner", "start", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    submit(queue, "--array", "1-20", "--vram", "1G", "--retries", "1", "--", "sh", "-c",
           "echo $BERTH_JOB >> ran; until [ -e go ]; do sleep 0.05; done")
    until(lambda: len(lines_of(queue.folder / "ran")) == 20)
    waits = [queue.start("wait", "--all", stderr=subprocess.DEVNULL) for _ in range(60)]
    until(lambda: any(wait.poll() is not None for wait in waits), "the runner to turn clients away")
    (queue.folder / "go").touch()
    for wait in waits:
        wait.wait(PATIENCE)
    queue.ok("wait", "--all")
    assert [(row["state"], row["attempts"]) for row in jobs(queue)] == [("succeeded", 1)] * 20


@needs_root
@pytest.mark.parametrize("fault", ["logs", "processes"])
def test_jobs_stay_queued_through_a_fault_of_the_host(queue, monkeypatch, fault):
    user = as_ordinary_user(queue, monkeypatch, 61010 + len(fault))
    queue.ok("broker", "start", **user)
    queue.ok("runner", "start", **user)
    runner, = running("berth-runner")
    if fault == "logs":
        (queue.home / "queue/logs").chmod(0o500)
    else:
        assert set_soft_limit(runner, "nproc", 1, user)
    submit(queue, "--array", "1-50", "--", *NOTE_RUN, **user)
    until(lambda: jobs(queue, **user)[-1]["reason"] == "host")
    assert "queued jobs cannot start" in queue("jobs", **user).stderr
    (queue.home / "queue/logs").chmod(0o700)
    assert set_soft_limit(runner, "nproc", None, user)
    queue.ok("wait", "--all", **user)
    assert sorted(map(int, lines_of(queue.folder / "ran"))) == list(range(1, 51))


def test_the_queue_goes_on_when_sockets_and_locks_are_removed(queue):
    first = Submitted(queue).started()
    second = Submitted(queue).waiting()
    for path in [*queue.home.glob("*.sock"), *queue.home.glob("*.lock")]:
        path.unlink()
    until((queue.home / "runner.sock").exists, "the runner to listen again")
    first.do("exit 0")
    second.started()


def test_a_stopped_broker_whose_folder_was_removed_grants_nothing_more(queue):
    holder = queue.job("--vram", "16G").started()
    early = queue.job("--vram", "16G").waiting()
    old, config = queue.broker_pid, (queue.home / "config.toml").read_text()
    os.kill(old, signal.SIGSTOP)
    shutil.rmtree(queue.home)
    queue.home.mkdir()
    queue.write_config(config)
    late = queue.job("--vram", "16G").waiting()
    os.kill(old, signal.SIGCONT)
    until(lambda: not alive(old), "the old broker to hand over")
    until(lambda: holder.lease() and early.waiter())
    holder.finish()
    until(lambda: early.has_started or late.has_started)
    assert stays(lambda: not (early.has_started and late.has_started))


def test_a_lease_store_that_is_removed_is_written_again(queue):
    lease = queue.ok("reserve", "--vram", "4G").strip()
    old = queue.broker_pid
    for path in queue.home.glob("leases.db*"):
        path.unlink(missing_ok=True)
    until(lambda: not alive(old))
    assert [row["id"] for row in queue.status()["leases"]] == [lease]


def test_a_job_that_is_submitted_after_the_queue_was_removed_is_kept(queue):
    queue.ok("runner", "start")
    shutil.rmtree(queue.home / "queue")
    queue.ok("wait", submit(queue, "--", *NOTE_RUN))
    queue.ok("runner", "stop")
    assert states(queue) == ["succeeded"]


def test_a_keeper_starts_a_runner_after_the_installation_has_gone(queue, monkeypatch):
    programs = shutil.copytree(os.path.dirname(harness.BERTH), queue.folder / "bin")
    monkeypatch.setattr(harness, "BERTH", str(programs / "berth"))
    first, second = Submitted(queue).started(), Submitted(queue).waiting()
    shutil.rmtree(programs)
    kill_runner()
    first.do("exit 0")
    second.started()


def test_a_store_cut_to_nothing_is_refused_and_the_next_keeps_the_old_logs(queue):
    queue.ok("wait", submit(queue, "--", "echo", "precious"))
    queue.ok("runner", "stop")
    os.truncate(store_of(queue), 0)
    assert "move it away" in refusal(queue("jobs"), 125, "system") and store_of(queue).stat().st_size == 0
    store_of(queue).unlink()
    assert submit(queue, "--", "true") == "2"
    assert (queue.home / "queue/logs/1.log").read_text() == "precious\n"


def test_one_damaged_command_fails_only_its_own_job(queue):
    holder = queue.job().started()
    for _ in range(2):
        submit(queue, "--", "true")
    queue.ok("runner", "stop")
    edit_store(queue, "UPDATE submissions SET packed = x'c1' WHERE id = 1")
    holder.finish()
    queue.ok("wait", "2")
    assert states(queue) == ["failed", "succeeded"] and "damaged" in jobs(queue)[0]["detail"]


@pytest.mark.parametrize("way_out", ["is measured", "ends", "is released"])
def test_nothing_starts_beside_a_job_of_unknown_size_until_it(queue, way_out):
    queue.configure('settle_time = "200ms"')
    job = queue.job("--vram", "20G").started()
    broker = queue.broker_pid
    os.kill(broker, signal.SIGSTOP)
    kill_and_wait(job.keeper)
    kill_and_wait(broker)
    for path in queue.home.glob("leases.db*"):
        path.unlink()
    newcomer = queue.job("--vram", "8G").waiting()
    assert "size was lost" in newcomer.waiter()["detail"] and stays(lambda: not newcomer.has_started)
    if way_out == "is measured":
        job.allocate(10 * GIB)
    elif way_out == "ends":
        job.do("exit 0")
    else:
        queue.ok("release", queue.status()["leases"][0]["id"])
    newcomer.started()


def test_ending_the_job_that_started_the_runner_spares_the_queue(queue):
    outer = queue.job("--vram", "1G").started()
    outer.do("berth submit --vram 1G -- sh -c 'echo $$ > inner; exec sleep 600'")
    inner = int(until(lambda: lines_of(queue.folder / "inner"))[0])
    queue.ok("runner", "stop")
    queue.ok("cancel", outer.id)
    assert alive(inner) and states(queue) == ["running"]


@pytest.mark.parametrize("kind", ["run", "submit"])
def test_a_stopped_keeper_still_ends_its_job_at_the_time_limit(queue, kind):
    job = (queue.job("--time-limit", "2s") if kind == "run" else Submitted(queue, "--time-limit", "2s")).started()
    os.kill(job.keeper, signal.SIGSTOP)
    until(lambda: not alive(job.pid) and not queue.status()["leases"])


@pytest.mark.parametrize("end", ["cancel", "exit"])
def test_a_stopped_keeper_with_no_front_does_not_keep_its_card(queue, end):
    job = queue.job().started()
    following, keeper = queue.job().waiting(), job.keeper
    kill_and_wait(job.front.pid)
    stop_and_wait(keeper)
    if end == "cancel":
        queue.ok("cancel", job.id)
    else:
        job.do("exit 0")
    following.started()


def test_a_grant_that_a_stopped_runner_cannot_take_goes_to_the_next(queue):
    script = """
import json, os, signal, socket, sys
link = socket.socket(socket.AF_UNIX)
link.connect(sys.argv[1])
def send(**fields):
    link.sendall(json.dumps(dict(v=1, **fields)).encode() + b"\\n")
send(op="acquire", token=7, holder="job", bytes=20 << 30, extras=dict(job=1))
for message in map(json.loads, link.makefile()):
    if message["op"] == "offer":
        send(op="accept", id=message["id"])
    if message["op"] == "granted":
        os.kill(os.getpid(), signal.SIGSTOP)
"""
    queue.ok("broker", "start")
    runner = queue.keep(subprocess.Popen(["python3", "-c", script, queue.socket]))
    until(lambda: harness.state_of(runner.pid) == "T" and queue.status()["leases"])
    queue.job("--vram", "20G").started()


def test_a_stopped_broker_does_not_block_the_runner(queue):
    queue.job().started()
    Submitted(queue).waiting()
    os.kill(queue.broker_pid, signal.SIGSTOP)
    # Each turn sends the broker a message, and this many fill its socket.
    for turn in range(1, 601):
        submit_to_runner = queue.start("hold" if turn % 2 else "resume", "1", stderr=subprocess.DEVNULL)
        assert submit_to_runner.wait(PATIENCE) == 0


def test_a_peak_outlives_the_broker_and_is_learned(queue):
    job = Submitted(queue, "--vram", "auto").started().use(20 * GIB)
    until(lambda: str(20 * GIB).encode() in (queue.home / "leases.db-wal").read_bytes(), "the peak to be stored")
    job.allocate(6 * GIB)
    kill_and_wait(queue.broker_pid)
    until(lambda: job.lease().get("state") == "running" and job.lease()["used_bytes"] == 6 * GIB)
    job.finish()
    assert job.row["peak_bytes"] == 20 * GIB
    assert [int(path.read_text()) for path in learned_peaks(queue)] == [20 * GIB]


def test_a_peak_that_was_not_watched_throughout_is_marked_and_not_learned(queue):
    job = Submitted(queue, "--vram", "auto").started().use(20 * GIB)
    until(lambda: job.lease()["age_ms"] > 1100)
    broker = queue.broker_pid
    os.kill(broker, signal.SIGSTOP)
    for path in queue.home.glob("leases.db*"):
        path.unlink()
    job.allocate(6 * GIB)
    kill_and_wait(broker)
    until(lambda: peak_of(job) == 6 * GIB)
    job.finish()
    assert job.row["peak_is_partial"] and ">=6G" in queue.ok("jobs") and learned_peaks(queue) == []


def test_a_job_that_ends_with_no_broker_gets_no_run_time_for_the_gap(queue):
    job = queue.job("--vram", "1G").started()
    queue.ok("broker", "stop", "--force")
    job.finish()
    ended_by_ms = time.time() * 1000
    lease, = until(lambda: queue.connect().ask("history")["leases"])
    assert lease["is_partial"] and lease["ended_ms"] <= ended_by_ms


def test_untracked_credit_outlives_the_broker(queue):
    queue.ok("reserve", "--vram", "10G")
    queue.foreign(8 * GIB)
    until(lambda: queue.device()["used_bytes"] == 8 * GIB and queue.device()["foreign_bytes"] == 0)
    until(lambda: str(8 * GIB).encode() in (queue.home / "leases.db-wal").read_bytes(), "the credit to be stored")
    kill_and_wait(queue.broker_pid)
    assert queue.device()["available_bytes"] == 14 * GIB


def test_a_lower_peak_that_is_learned_at_the_same_time_does_not_win(queue):
    job = queue.job("--vram", "auto").started().allocate(20 * GIB)
    until(lambda: peak_of(job) == 20 * GIB)
    job.finish()
    learned, = learned_peaks(queue)
    learned.write_text(f"{GIB}\n")
    for path in (job.path, Path(f"{job.path}.pid")):
        path.unlink()
    again = queue.job("--vram", "auto", name=job.name).started().allocate(2 * GIB)
    until(lambda: peak_of(again) == 2 * GIB)
    other_learner = subprocess.Popen(["flock", queue.home / "peaks.lock", "cat"], stdin=subprocess.PIPE)
    until(lambda: subprocess.run(["flock", "-n", queue.home / "peaks.lock", "true"]).returncode != 0)
    again.do("exit 0")
    assert stays(lambda: int(learned.read_text()) == GIB, 0.3)
    learned.write_text(f"{20 * GIB}\n")
    other_learner.communicate()
    assert again.exit_status() == 0 and int(learned.read_text()) == 20 * GIB


def test_a_long_log_is_rotated_and_a_redirected_one_is_left_alone(queue):
    old = "an old line\n" * 100_000
    (queue.home / "broker.log").write_text(old)
    queue.ok("broker", "start")
    assert (queue.home / "broker.log.old").read_text() == old
    queue.ok("broker", "stop")
    (queue.folder / "own.log").write_text(old)
    with open(queue.folder / "own.log", "a") as log:
        queue.keep(subprocess.Popen([harness.BERTH + "d"], env=queue.env, stderr=log))
    assert until(lambda: (text := (queue.folder / "own.log").read_text()).count("listens") and text).startswith(old)


def test_a_job_that_was_submitted_before_the_clock_went_back_still_goes_first(queue):
    holder = queue.job().started()
    submit(queue, "--vram", "20G", "--", *NOTE_RUN)
    queue.ok("runner", "stop")
    edit_store(queue, "UPDATE jobs SET queued_ms = queued_ms + 86400000, arrived_ms = arrived_ms + 86400000;"
                      "UPDATE counter SET latest_arrival_ms = latest_arrival_ms + 86400000")
    submit(queue, "--vram", "21G", "--", *NOTE_RUN)
    until(lambda: len(queue.status()["waiting"]) == 2)
    holder.finish()
    queue.ok("wait", "--all")
    assert lines_of(queue.folder / "ran") == ["1", "2"] and queue.status()["counters"]["wait_sum_s"] < 3600


def test_following_a_log_goes_on_after_it_is_emptied(queue):
    job = Submitted(queue).started()
    job.do("echo the first and longer line")
    follower = queue.start("logs", "-f", job.number, stdout=subprocess.PIPE, text=True)
    assert follower.stdout.readline() == "the first and longer line\n"
    os.truncate(queue.home / "queue/logs/1.log", 0)
    job.do("echo second; exit 0")
    assert follower.communicate(timeout=PATIENCE)[0] == "second\n"


def test_deep_nesting_is_refused_at_once(queue):
    queue.ok("runner", "start")
    runner, = running("berth-runner")
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(queue.home / "runner.sock"))
        link.sendall(struct.pack("I", 1_000_000) + b"\x91" * 1_000_000)
        assert b"cannot read the request" in link.recv(4096)
    queue.write_config("a." * 200_000 + "a = 1")
    assert alive(runner) and "2,000 dots" in refusal(queue("status"), 125, "invalid")


def test_a_killed_keeper_never_costs_a_job_its_outcome_while_its_runner_lives(queue):
    submit(queue, "--array", "1-300", "--vram", "8G", "--", *NOTE_RUN)
    waiter = queue.start("wait", "--all", stderr=subprocess.DEVNULL)
    for _ in range(150):
        for keeper in running("berth-keeper")[:1]:
            # Between its fork and its exec, a command has its keeper's name.
            if harness.name_of((harness.stat_fields(keeper) or [0, 0])[1]) == "berth-runner":
                kill(keeper)
        time.sleep(0.005)
    assert waiter.wait(4 * PATIENCE) == 0, json.dumps(jobs(queue, "--state", "lost,failed"))
    assert sorted(map(int, lines_of(queue.folder / "ran"))) == list(range(1, 301))


def test_a_record_that_cannot_be_read_holds_up_only_its_own_job(queue):
    job = Submitted(queue, "--vram", "1G").started()
    queue.ok("runner", "stop")
    job.do("exit 0")
    until(lambda: not running("berth-keeper"))
    record = queue.home / "queue/running/0"
    record.rename(queue.folder / "record")
    record.mkdir()
    queue.ok("wait", submit(queue, "--vram", "1G", "--", "true"))
    assert job.row["state"] == "running"
    queue.ok("runner", "stop")
    record.rmdir()
    (queue.folder / "record").rename(record)
    assert job.ended()["state"] == "succeeded"


def test_a_keeper_that_comes_back_late_gets_its_whole_lease_again(queue):
    job = queue.configure('settle_time = "100ms"').job("--vram", "20G").started().allocate(6 * GIB)
    broker, keeper = queue.broker_pid, job.keeper
    kill_and_wait(job.front.pid)
    stop_and_wait(keeper)
    kill_and_wait(broker)
    for path in queue.home.glob("leases.db*"):
        path.unlink()
    queue.ok("run", "--vram", "1G", "--", "sleep", "2.5")
    os.kill(keeper, signal.SIGCONT)
    until(lambda: job.lease().get("bytes") == 20 * GIB)
