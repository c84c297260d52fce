"""`--experimental-mps`, against a stand-in for NVIDIA's control client."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import kill_and_wait, refusal, until


@pytest.fixture
def mps(berth):
    folder = berth.folder / "mps"
    folder.mkdir()
    for name, text in {"control": "up", "servers": f"{os.getpid()}\n", "clients": ""}.items():
        (folder / name).write_text(text)
    berth.with_gpus(24, 24)
    berth.env["PATH"] += f":{Path(__file__).parents[1] / 'fakes'}"
    berth.env["CUDA_MPS_PIPE_DIRECTORY"] = str(folder)
    return folder


def test_the_limits_come_from_the_lease_and_the_notice_is_always_shown(berth, mps):
    job = berth.job("--experimental-mps", "--vram", "6G", "--gpus", "2", "--quiet")
    first, second = (gpu["uuid"] for gpu in berth.driver.gpus)
    assert job.env["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == f"{first}=6144M,{second}=6144M"
    assert job.env["CUDA_VISIBLE_DEVICES"] == f"{first},{second}"
    assert (job.env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"], job.env["BERTH_CHECKPOINT_EVERY_STEPS"]) == ("50", "100")
    assert all(part in job.stderr for part in ("fault can end all", "50%", "6G", "100 steps"))
    assert "warning" not in job.stderr
    assert "THREAD_PERCENTAGE" not in Path(f"/proc/{berth.broker_pid}/environ").read_text()
    assert "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" not in berth.job("--vram", "1G").env


@pytest.mark.parametrize("share, status, warns", [(100, 0, False), (30, 0, False), (29, 0, True), (10, 0, True),
                                                  (9, 125, False), (0, 125, False), (101, 125, False)])
def test_a_small_share_warns_and_a_tiny_one_is_an_error(berth, mps, share, status, warns):
    result = berth("run", "--experimental-mps", "--gpu-share", str(share), "--checkpoint-every", "7", "--",
                   "printenv", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "BERTH_CHECKPOINT_EVERY_STEPS")
    assert (result.returncode, "warning" in result.stderr) == (status, warns)
    assert result.stdout == ("" if status else f"{share}\n7\n")


def test_a_share_without_mps_is_refused(berth, mps):
    assert "--experimental-mps" in refusal(berth("run", "--gpu-share", "50", "--", "true"), 125, "invalid")


@pytest.mark.parametrize("daemon", ["absent", "stale", "not installed"])
def test_with_no_daemon_to_answer_nothing_runs(berth, mps, daemon):
    (mps / "control").write_text("stale")
    if daemon == "absent":
        (mps / "control").unlink()
    path = {"PATH": "/usr/bin:/bin"} if daemon == "not installed" else {}
    line = refusal(berth("run", "--experimental-mps", "--", "touch", "ran", env=path), 125, "unavailable")
    assert str(mps) in line and "nvidia-cuda-mps-control -d" in line and not (berth.folder / "ran").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be several users")
def test_another_users_server_is_refused_only_while_it_has_clients(berth, mps):
    server = subprocess.Popen(["sleep", "600"], user=61001)
    (mps / "servers").write_text(f"{server.pid}\n")
    (mps / "clients").write_text("4242\n")
    assert "61001" in refusal(berth("run", "--experimental-mps", "--", "true"), 125, "denied")
    (mps / "clients").write_text("")
    berth.ok("run", "--experimental-mps", "--", "true")
    server.kill()
    server.wait()


def test_a_daemon_that_goes_during_the_wait_is_noticed(berth, mps):
    holder = berth.job("--gpus", "2").started()
    job = berth.job("--experimental-mps").waiting()
    (mps / "control").unlink()
    holder.finish()
    assert job.exit_status() == 125 and not job.has_started and berth.status()["leases"] == []


@pytest.mark.parametrize("ending", ["cancel", "signal", "cancel with no keeper", "signal with no keeper"])
def test_clients_are_terminated_before_any_signal(berth, mps, ending):
    script = f"trap 'echo signalled >> {mps}/log; exit' TERM; echo $$ > tmp; mv tmp pid; while :; do sleep 0.02; done"
    front = berth.start("run", "--experimental-mps", "--", "sh", "-c", script, stderr=subprocess.DEVNULL)
    until((berth.folder / "pid").exists)
    pid = int((berth.folder / "pid").read_text())
    (mps / "clients").write_text(f"1\n{pid}\n")
    if "no keeper" in ending:
        until(lambda: berth.status()["leases"][0]["pid"])
        kill_and_wait(int(Path(f"/proc/{pid}/stat").read_text().split()[3]))
        until(lambda: berth.status()["leases"][0]["state"] == "orphaned")
    if "cancel" in ending:
        berth.ok("cancel", "L1")
    else:
        front.send_signal(signal.SIGTERM)
    front.wait()
    log = [line for line in (mps / "log").read_text().splitlines() if not line.startswith("get_")]
    assert log == [f"terminate_client {os.getpid()} {pid}", "signalled"]


def test_a_client_that_cannot_be_terminated_is_still_ended_with_a_warning(berth, mps):
    job = berth.job("--experimental-mps")
    (mps / "clients").write_text(f"{job.pid}\n")
    (mps / "verdict").write_text("806\n")
    berth.ok("cancel", job.id)
    assert job.exit_status() == -signal.SIGTERM and "without leaving MPS" in job.stderr
