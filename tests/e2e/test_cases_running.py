"""The situations that users of GPU queues have reported, one test or more for each."""

import os
import re
import signal
import sqlite3
import time
from collections import Counter

import pytest
from fake_driver import GIB, MIB
from harness import alive, kill_and_wait, refusal, stays, stop_and_wait, until
from terminal import PROMPT, interactive_shell, output_of


def started(jobs):
    return [job for job in jobs if job.has_started]


def test_the_fourth_job_starts_when_one_of_three_ends(berth):
    berth.with_gpus(24)
    running = [berth.job("--vram", "8G").started() for _ in range(3)]
    fourth = berth.job("--vram", "8G").waiting()
    assert berth.device()["available_bytes"] == 0
    running[1].finish()
    assert fourth.gpus == [0]


def test_a_hundred_jobs_that_allocate_late_run_four_at_a_time(berth):
    berth.with_gpus(24)
    jobs = [berth.job("--vram", "5G") for _ in range(100)]
    until(lambda: len(berth.status()["waiting"]) == 96)
    while jobs:
        until(lambda: len(started(jobs)) >= min(4, len(jobs)), "four to run")
        for job in started(jobs):
            job.allocate(5 * GIB)
        status = berth.status()
        running = started(jobs)
        assert len(running) == len(status["leases"]) == min(4, len(jobs))
        assert [lease["used_bytes"] for lease in status["leases"]] == [5 * GIB] * len(running)
        assert status["devices"][0]["foreign_bytes"] == 0
        running[0].finish()
        jobs.remove(running[0])


def test_a_job_goes_where_it_fits_and_one_that_never_can_is_refused(berth):
    berth.with_gpus(16, 80)
    assert berth.job("--vram", "20G").gpus == [1]
    line = refusal(berth("run", "--vram", "100G", "--", "true"), 125, "never_fits")
    assert "100G" in line and "GPU 1" in line and "80G" in line


def test_a_job_waits_for_a_hand_started_server_and_status_names_it(berth):
    berth.with_gpus(96)
    server = berth.foreign(21 * GIB)
    job = berth.job("--vram", "82G").waiting()
    assert job.waiter()["reason"] == "foreign_memory"
    assert berth.device()["foreign"] == [
        {"pid": server.pid, "uid": os.getuid(), "name": "sleep", "bytes": 21 * GIB, "graphics": False}]
    assert re.search(rf"foreign: +21G +pid {server.pid} +\S+ +sleep", berth.ok("status"))
    assert f"foreign sleep (pid {server.pid}, 21G)" in until(lambda: job.stderr)
    server.kill()
    job.started()


def test_a_whole_gpu_ignores_a_compositor_but_not_real_work_and_is_not_shared(berth):
    berth.with_gpus(24, 24)
    berth.foreign(4 * GIB, gpu=0)
    berth.foreign(300 * MIB, gpu=1, kinds="G")
    whole = berth.job()
    assert whole.gpus == [1]
    assert int(whole.env["BERTH_VRAM_BYTES"]) == 24 * GIB - 300 * MIB
    assert berth.job("--device", "0").waiting().waiter()["reason"] == "foreign_memory"
    refusal(berth("run", "--vram", "1M", "--device", "1", "--no-wait", "--", "true"), 75, "busy")


def test_a_large_job_starts_when_those_that_were_there_at_its_protection_have_ended(berth):
    berth.with_gpus(24)
    running = [berth.job("--vram", "4G").started() for _ in range(6)]
    large = berth.job("--vram", "20G").waiting()
    for _ in range(4):
        passer = berth.job("--vram", "4G").waiting()
        running.pop(0).finish()
        running.append(passer.started())
    stream = [berth.job("--vram", "4G").waiting() for _ in range(6)]
    running.pop(0).finish()
    # One more leaves it room, so one may start; a second would not.
    stream[0].started()
    running.pop(0).finish()
    until(lambda: stream[1].waiter()["reason"] == "earlier_request")
    assert large.id in stream[1].waiter()["detail"]
    for job in running:
        job.finish()
    large.started()
    assert started(stream) == [stream[0]]


def test_a_job_that_a_service_blocks_holds_up_nobody(berth):
    berth.with_gpus(24)
    berth.job("--vram", "10G", "--service").started()
    large = berth.job("--vram", "20G").waiting()
    for _ in range(10):
        berth.ok("run", "--vram", "14G", "--no-wait", "--", "true")
    assert not large.has_started


def test_two_jobs_that_want_two_of_three_gpus_never_hold_one_each(berth):
    berth.with_gpus(24, 24, 24)
    jobs = [berth.job("--gpus", "2") for _ in range(2)]
    first = until(lambda: started(jobs))[0]
    second = next(job for job in jobs if job is not first).waiting()
    assert sorted(device["reserved_bytes"] for device in berth.status()["devices"]) == [0, 24 * GIB, 24 * GIB]
    first.finish()
    assert len(second.gpus) == 2


def start_three_deep(berth):
    (berth.folder / "worker").write_text("echo $$ >> pids; exec sleep 600\n")
    (berth.folder / "middle").write_text("echo $$ >> pids; setsid sh worker & wait\n")
    job = berth.job("--vram", "20G")
    job.do("echo $$ >> pids; sh middle & ")
    pids = berth.folder / "pids"
    until(lambda: pids.exists() and pids.read_text().count("\n") == 3)
    return job, [int(pid) for pid in pids.read_text().split()]


def test_the_lease_lasts_as_long_as_a_worker_that_left_the_session(berth):
    berth.with_gpus(24)
    job, (_, middle, worker) = start_three_deep(berth)
    kill_and_wait(middle)
    job.finish()
    assert job.id in job.stderr and job.lease()["state"] == "lingering"
    following = berth.job("--vram", "20G").waiting()
    kill_and_wait(worker)
    following.started()


def test_cancel_ends_all_three(berth):
    berth.with_gpus(24)
    job, pids = start_three_deep(berth)
    berth.ok("cancel", job.id)
    assert not any(alive(pid) for pid in pids)
    assert job.exit_status() == -signal.SIGTERM
    assert "cancelled" in job.stderr and berth.status()["leases"] == []


@pytest.mark.parametrize("victims", ["front", "keeper", "broker", "front keeper", "keeper broker", "front keeper broker"])
def test_nothing_starts_on_top_of_a_job_after_kill_9(berth, victims):
    berth.with_gpus(24)
    job = berth.job("--vram", "20G").started()
    following = berth.job("--vram", "20G").waiting()
    pids = {"front": job.front.pid, "keeper": job.keeper, "broker": berth.broker_pid}
    for victim in victims.split():
        kill_and_wait(pids[victim])
    assert stays(lambda: not following.has_started)
    assert alive(job.pid) and job.lease()["pid"] == job.pid
    job.do("exit 7")
    following.started()
    assert job.exit_status() == (-signal.SIGKILL if "front" in victims else 7)


@pytest.mark.parametrize("how", ["cancel", "interrupt", "kill"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_waiter_that_is_ended_never_runs_and_the_queue_moves_on(berth, how, place):
    berth.with_gpus(24)
    holder = berth.job("--vram", "20G").started()
    waiters = [berth.job("--vram", "20G").waiting() for _ in range(3)]
    victim = waiters.pop(place)
    keeper = victim.keeper
    if how == "cancel":
        berth.ok("cancel", victim.id)
    else:
        os.kill(victim.front.pid, signal.SIGINT if how == "interrupt" else signal.SIGKILL)
    assert victim.exit_status() == {"cancel": 125, "interrupt": -signal.SIGINT, "kill": -signal.SIGKILL}[how]
    holder.finish()
    for waiter in waiters:
        waiter.started().finish()
    assert not victim.has_started and not alive(keeper)


def test_a_stopped_waiter_blocks_nobody_and_keeps_its_place(berth):
    berth.with_gpus(24)
    holder = berth.job("--vram", "20G").started()
    stopped, second, third = [berth.job("--vram", "20G").waiting() for _ in range(3)]
    stop_and_wait(stopped.front.pid)
    holder.finish()
    second.started()
    assert stopped.waiter()["reason"] == "paused"
    os.kill(stopped.front.pid, signal.SIGCONT)
    until(lambda: stopped.waiter()["reason"] == "leases")
    second.finish()
    stopped.started()
    assert not third.has_started


@pytest.mark.parametrize("max_overtakes", [0, 1])
def test_a_stopped_waiter_protects_nothing(berth, max_overtakes):
    berth.with_gpus(24).configure(f"max_overtakes = {max_overtakes}")
    berth.job("--vram", "10G").started()
    large = berth.job("--vram", "20G").waiting()
    for _ in range(max_overtakes):
        berth.ok("run", "--vram", "1G", "--", "true")
    small = berth.job("--vram", "8G").waiting()
    stop_and_wait(large.front.pid)
    small.started()


@pytest.mark.parametrize("fault", [{"error": 15}, {"memory_error": 999}, {"hang": 1}])
@pytest.mark.parametrize("from_the_start", [True, False])
def test_one_failing_card_is_unreachable_and_the_others_take_jobs(berth, fault, from_the_start):
    berth.with_gpus(24, 24, 24, 24).configure('driver_linger = "1h"')
    if not from_the_start:
        berth.status()
    berth.driver.set_gpu(1, **fault)
    devices = berth.status()["devices"]
    assert [device["state"] for device in devices] == ["open", "unreachable", "open", "open"]
    assert devices[1]["available_bytes"] is None and devices[1]["problem"]
    jobs = [berth.job().started() for _ in range(3)]
    assert sorted(job.gpus[0] for job in jobs) == [0, 2, 3]
    # CUDA skips a lost card, so the index of one after it could now mean another.
    assert all(job.env["CUDA_VISIBLE_DEVICES"].startswith("GPU-") == (job.gpus != [0]) for job in jobs)
    last = berth.job().waiting()
    berth.driver.set_gpu(1, **{key: 0 for key in fault})
    assert last.gpus == [1]


@pytest.mark.parametrize("blindness", [{"hide_sizes": 1}, {"pid_offset": 1 << 23}, {"list_error": 3}])
def test_jobs_share_a_card_whose_driver_hides_who_uses_what(berth, blindness):
    berth.with_gpus(24, **blindness)
    jobs = []
    for _ in range(3):
        jobs.append(berth.job("--vram", "8G").allocate(7 * GIB))
        assert berth.device()["foreign_bytes"] == 0
    status = berth.status()
    assert [(lease["used_bytes"], lease["overrun"]) for lease in status["leases"]] == [(None, False)] * 3
    fourth = berth.job("--vram", "8G").waiting()
    jobs[0].finish()
    fourth.started()


@pytest.mark.parametrize("blindness", [{"hide_sizes": 1}, {"pid_offset": 1 << 23}, {"list_error": 3}])
def test_the_total_still_counts(berth, blindness):
    berth.with_gpus(24, **blindness)
    berth.foreign(10 * GIB)
    berth.job("--vram", "8G").allocate(8 * GIB)
    assert berth.device()["available_bytes"] == 6 * GIB


def test_no_pid_from_the_driver_is_signalled(berth):
    berth.with_gpus(24)
    bystander = berth.foreign(0)
    berth.driver.set_gpu(0, same_pid=bystander.pid)
    job = berth.job("--vram", "8G").allocate(12 * GIB)
    berth.status()
    kill_and_wait(job.keeper)
    berth.ok("cancel", job.id)
    assert not alive(job.pid) and bystander.poll() is None


@pytest.mark.parametrize("reserved_mib", [66, 869])
@pytest.mark.parametrize("library", ["nvml", "nvml-old"])
def test_what_the_driver_reserves_is_not_given_out(berth, reserved_mib, library):
    berth.with_gpus(24, library=library, reserved=reserved_mib * MIB)
    free_mib = 24 * 1024 - reserved_mib
    assert berth.device()["available_bytes"] == free_mib * MIB
    berth.ok("run", "--vram", f"{free_mib}M", "--no-wait", "--", "true")
    assert berth("run", "--vram", f"{free_mib + 1}M", "--no-wait", "--", "true").returncode in (75, 125)
    berth.ok("run", "--no-wait", "--", "true")


def test_an_expired_reservation_lets_a_waiter_start(berth):
    berth.with_gpus(24)
    lease = berth.ok("reserve", "--vram", "20G").strip()
    job = berth.job("--vram", "20G").waiting()
    renewed = time.monotonic()
    berth.ok("renew", lease, "--ttl", "500ms")
    job.started()
    assert time.monotonic() - renewed >= 0.5
    refusal(berth("renew", lease), 125, "not_found")


def test_a_reused_pid_keeps_no_lease_alive(berth):
    berth.with_gpus(24)
    job = berth.job("--vram", "20G").allocate(GIB)
    until(lambda: job.lease().get("pid"))
    pids = [job.front.pid, job.keeper, berth.broker_pid, job.pid]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    for pid in pids:
        kill_and_wait(pid)
    impostor = berth.foreign(0)
    with sqlite3.connect(berth.home / "leases.db") as store:
        (record,) = store.execute("SELECT record FROM leases").fetchone()
        store.execute("UPDATE leases SET record = ?", [re.sub(r'"pid":\d+', f'"pid":{impostor.pid}', record)])
    store.close()
    assert berth.status()["leases"] == [] and impostor.poll() is None


def test_command_substitution_returns_also_when_it_started_the_broker(berth):
    berth.with_gpus(24)
    result = berth.shell('out=$(berth run -- echo hi 2>&1 7>&1); echo "[$out]"')
    assert result.stdout == "[hi]\n"
    descriptors = [os.readlink(link.path) for link in os.scandir(f"/proc/{berth.broker_pid}/fd") if int(link.name) < 9]
    assert not any(target.startswith("pipe:") for target in descriptors)


def test_an_idle_broker_makes_no_driver_calls(berth):
    berth.with_gpus(24).configure('driver_linger = "100ms"')
    berth.ok("broker", "start")
    assert stays(lambda: berth.driver.calls == 0)
    berth.ok("run", "--", "true")
    until(lambda: not berth.driver.is_open, "the driver to be let go")
    calls = berth.driver.calls
    assert calls > 0 and stays(lambda: berth.driver.calls == calls, 1)
    berth.ok("run", "--no-wait", "--", "true")


def test_eight_jobs_spread_over_four_idle_cards(berth):
    berth.with_gpus(80, 80, 80, 80)
    jobs = [berth.job("--vram", "8G") for _ in range(8)]
    assert Counter(job.gpus[0] for job in jobs) == {0: 2, 1: 2, 2: 2, 3: 2}


COUNTS_INTERRUPTS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("up", flush=True)
signal.sigwait([signal.SIGINT])
print("again" if signal.sigtimedwait([signal.SIGINT], 0.5) else "once", flush=True)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.kill(os.getpid(), signal.SIGINT)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
"""


def test_one_ctrl_c_reaches_the_job_once_and_stops_the_loop(berth):
    berth.with_gpus(24)
    (berth.folder / "count.py").write_text(COUNTS_INTERRUPTS)
    with interactive_shell(berth) as shell:
        shell.sendline("bash -c 'for i in 1 2 3; do berth run -- python3 count.py; done'")
        shell.expect_exact("up")
        shell.sendintr()
        shell.expect_exact(PROMPT)
        assert shell.before.split() == ["once"]
        assert output_of(shell, "echo $?") == "130"
