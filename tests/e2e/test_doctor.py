"""`berth doctor`, mostly where things are broken."""

import contextlib
import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import harness
import pytest
from fake_driver import GIB
from fake_kernel import FakeKernel, fake_machine, write
from harness import refusal, running, stop_and_wait, until

FAKES = Path(__file__).parents[1] / "fakes"
SECRET = "hunter2-token"


class Report:
    def __init__(self, berth, *options, **run):
        result = berth("doctor", "--json", *options, **run)
        assert result.stderr == ""
        self.text = result.stdout
        self.findings = json.loads(result.stdout)["findings"]
        levels = {finding["level"] for finding in self.findings}
        assert result.returncode == ("problem" in levels)
        assert all(bool(finding["remedy"]) == (finding["level"] != "ok") for finding in self.findings)

    def on(self, topic, level):
        return "\n".join(f"{finding['message']} -> {finding['remedy']}" for finding in self.findings
                         if (finding["topic"], finding["level"]) == (topic, level))

    @property
    def troubles(self):
        """But for those of the machine that runs the tests."""
        return [(finding["topic"], finding["level"]) for finding in self.findings
                if finding["level"] != "ok" and (finding["topic"], finding["level"]) not in OF_THE_MACHINE
                and " to open" not in finding["message"]]


OF_THE_MACHINE = {("install", "warning"), ("queue", "warning")}


@pytest.fixture
def berth(berth):
    """With an MPS folder and a Slurm config of its own, so that the machine's are never looked at."""
    (berth.folder / "mps").mkdir()
    for name, text in {"mps/control": "up", "mps/servers": "", "slurm.conf": ""}.items():
        (berth.folder / name).write_text(text)
    berth.env.update(CUDA_MPS_PIPE_DIRECTORY=str(berth.folder / "mps"), SLURM_CONF=str(berth.folder / "slurm.conf"),
                     PATH=f"{FAKES}:{berth.env['PATH']}")
    return berth


@pytest.fixture
def kernel(berth):
    """Two cards, and no other broker in sight."""
    return fake_machine(berth, 24, 24)


def test_a_sound_machine(berth, kernel):
    write(kernel.sys / "module/nvidia/version", "580.65.06")
    berth.job("--vram", "8G").started().allocate(6 * GIB)
    report = Report(berth)
    assert report.troubles == []
    assert "NVIDIA driver 580.65.06" in report.on("driver", "ok")
    assert "GPU 0: Fake GPU, 6G of 24G in use" in report.on("devices", "ok")
    assert "GPU 0: use by process can be seen" in report.on("processes", "ok")
    assert "GPU 1: the driver lists processes, but has none" in report.on("processes", "ok")
    assert f"the broker in BERTH_HOME (pid {berth.broker_pid}," in report.on("broker", "ok")
    assert "leases: 1" in report.on("broker", "ok")
    assert report.on("gate", "ok").startswith("off") and "a daemon answers" in report.on("mps", "ok")
    assert "Found no problems" in berth.ok("doctor")


def test_a_busy_machine(berth, kernel):
    berth.job("--gpus", "2").started()
    waiter = berth.job().waiting()
    before = (berth.broker_pid, waiter.id)
    assert Report(berth).troubles == []
    assert (berth.broker_pid, waiter.id) == before


def test_no_gpu_at_all_is_no_problem(berth):
    fake_machine(berth)
    report = Report(berth)
    assert report.troubles == [] and "no GPU found" in report.on("driver", "ok")


def test_a_card_with_no_driver(berth):
    fake_machine(berth).add_pci_device("0000:01:00.0", 0x10DE)
    report = Report(berth)
    assert report.troubles == [("driver", "problem")]
    assert "0000:01:00.0" in report.on("driver", "problem") and "-> install the driver" in report.on("driver", "problem")


def test_a_driver_that_was_updated_without_a_reboot(berth, kernel):
    berth.driver.set_driver(init_error=18)
    assert "version mismatch -> reboot" in Report(berth).on("driver", "problem")


def test_a_hung_driver_costs_only_its_own_checks(berth, kernel):
    berth.ok("broker", "start")
    berth.driver.set_driver(hang=1)
    report = Report(berth, "--timeout", "3s")
    assert "has not answered in 3s" in report.on("driver", "problem")
    assert report.on("config", "ok") and report.on("broker", "ok") and report.on("broker", "problem")
    until(lambda: not running("berth-doctor"))


def test_a_driver_that_crashes_its_caller(berth, kernel):
    berth.driver.set_driver(hang=1)
    doctor = berth.start("doctor", "--timeout", "25s", env={"BERTH_SOCKET": str(berth.folder / "none.sock")},
                         stdout=subprocess.PIPE, text=True)

    def is_in_the_driver(pid):
        with contextlib.suppress(OSError):
            return "libnvidia-ml" in Path(f"/proc/{pid}/maps").read_text()
    os.kill(until(lambda: list(filter(is_in_the_driver, harness.children_of(doctor.pid))))[0], signal.SIGSEGV)
    assert "the NVIDIA driver crashed the check (signal 11)" in doctor.communicate()[0]


def test_one_lost_card_is_reported_once(berth, kernel):
    berth.driver.set_gpu(1, error=15)
    report = Report(berth)
    assert report.troubles == [("devices", "problem")]
    assert "GPU 1 cannot be read: the GPU is lost -> reset it" in report.on("devices", "problem")
    assert "GPU 0" in report.on("devices", "ok")


def test_fenced_and_drained_cards(berth, kernel):
    events = berth.events()
    berth.ok("device", "drain", "0")
    berth.driver.raise_xid(1, 79)
    events.wait_for("fenced")
    report = Report(berth)
    assert "`berth device resume 0`" in report.on("devices", "warning")
    assert "GPU 1 is fenced" in report.on("devices", "problem") and "79" in report.on("devices", "problem")
    berth.ok("device", "resume", "1")
    berth.ok("device", "drain", "1")
    assert "GPU 0, GPU 1 are drained, and take no new jobs -> run `berth device resume 0 1`" in \
        Report(berth).on("devices", "warning")


@pytest.mark.parametrize("settings, words", [({"hide_sizes": 1}, "no figure for each process"),
                                             ({"pid_offset": 5_000_000}, "--pid=host"),
                                             ({"list_error": 3}, "does not list processes"),
                                             ({"unlisted": 8 * GIB}, "8G is in use by no process")])
def test_use_that_cannot_be_traced(berth, settings, words):
    fake_machine(berth, 24, **settings)
    berth.foreign(GIB)
    report = Report(berth)
    assert report.troubles == [("processes", "warning")] and words in report.on("processes", "warning")


@pytest.mark.parametrize("value, usable", [("1", True), ("GPU-00000002", True), ("", False), ("-1", False), ("7,0", False)])
def test_cuda_visible_devices_is_judged_as_run_judges_it(berth, kernel, value, usable):
    env = {"CUDA_VISIBLE_DEVICES": value}
    assert (berth("run", "--vram", "1G", "--", "true", env=env).returncode == 0) == usable
    assert Report(berth, env=env).troubles == ([] if usable else [("devices", "problem")])


@pytest.mark.parametrize("broker_runs", [False, True])
def test_a_bad_config_is_shown_but_kept_out_of_the_json(berth, kernel, broker_runs):
    berth.ok("broker", "start")
    if not broker_runs:
        berth.ok("broker", "stop")
    berth.write_config(f'headroom = "1G"\n[[on_event]]\ncommand = "curl -H {SECRET}\n')
    report = Report(berth)
    assert report.troubles == [("config", "problem")] + [("broker", "problem")] * (not broker_runs)
    assert "config.toml:3 has an error" in report.on("config", "problem") and "0, 1: " in report.on("devices", "ok")
    assert SECRET not in report.text and SECRET in berth("doctor").stdout


def test_the_json_names_no_job_command_variable_or_home(berth, kernel):
    berth.configure(f'procfs_root = "{kernel.proc}"\n[[on_event]]\ncommand = ["{SECRET}", "{SECRET}"]\n'
                    f'[gate]\nenabled = true\nprobe = "echo {SECRET} >&2; exec sleep 600"')
    berth.job("--vram", "1G", "--ignore-gate", name=SECRET).started()
    report = Report(berth, env={"API_TOKEN": SECRET, "HOME": str(berth.folder)})
    assert report.troubles == [("config", "warning"), ("gate", "problem")]
    assert SECRET not in report.text and str(berth.folder) not in report.text and "~/home/config.toml" in report.text


def test_a_config_that_is_not_a_file(berth):
    (berth.home / "config.toml").mkdir()
    assert "Is a directory -> make it a readable file" in Report(berth).on("config", "problem")


def test_a_gate_whose_probe_works(berth, kernel):
    sample = json.dumps({"quns": 2, "freeMiB": 20000, "util3d": 0})
    berth.configure(f"procfs_root = '{kernel.proc}'\n[gate]\nenabled = true\n"
                    f"probe = ['sh', '-c', 'echo $0; exec sleep 600', '{sample}']")
    until(lambda: berth.status()["gate"]["probe_healthy"])
    report = Report(berth)
    assert report.troubles == [] and "on, and closed" in report.on("gate", "ok")


def test_a_broker_that_is_down(berth, kernel):
    report = Report(berth, env={"BERTH_SOCKET": str(berth.folder / "gone.sock")})
    assert "gone.sock, so jobs wait for it -> start it, or unset BERTH_SOCKET" in report.on("broker", "problem")
    assert not running("berthd")


def test_a_broker_that_is_stopped(berth, kernel):
    pid = berth.broker_pid
    stop_and_wait(pid)
    assert f"`kill -CONT {pid}`" in Report(berth).on("broker", "problem")


def test_a_broker_that_cannot_start(berth, kernel):
    berth.home.chmod(0o777)
    assert "chmod o-w" in Report(berth).on("broker", "problem")


def play_broker(berth, replies):
    """Answers each op from `replies`, or not at all."""
    listener = berth.keep(socket.socket(socket.AF_UNIX))
    listener.bind(str(berth.socket))
    listener.listen()

    def serve():
        with listener.accept()[0] as connection:
            for line in connection.makefile():
                if reply := replies.get(json.loads(line)["op"]):
                    connection.sendall(json.dumps(reply).encode() + b"\n")
    threading.Thread(target=serve, daemon=True).start()


def test_a_broker_that_does_not_answer(berth, kernel):
    play_broker(berth, {})
    report = Report(berth, "--timeout", "2s")
    assert f"has not answered in 2s -> run `kill -9 {os.getpid()}`" in report.on("broker", "problem")


def test_a_broker_of_another_version(berth, kernel):
    play_broker(berth, {"ping": {"v": 1, "op": "pong", "broker": {"pid": os.getpid(), "version": "0.0.9"}},
                        "status": {"v": 1, "op": "status"}})
    assert "the broker is of version 0.0.9" in Report(berth).on("broker", "warning")


def test_a_broker_of_another_protocol(berth, kernel):
    play_broker(berth, {"ping": {"v": 2, "op": "pong"}})
    assert "protocol version 2" in Report(berth).on("broker", "problem")


def test_a_broker_in_a_pid_namespace_of_its_own(berth, kernel):
    play_broker(berth, {"ping": {"v": 1, "op": "pong", "broker": {"pid": os.getpid() + 1}},
                        "status": {"v": 1, "op": "status"}})
    assert "cannot see your jobs" in Report(berth).on("broker", "problem")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be several users")
@pytest.mark.parametrize("options, hides", [("hidepid=invisible", True), ("hidepid=2,gid=27", False), ("relatime", False)])
def test_a_broker_that_cannot_see_other_users(berth, options, hides):
    # Another user may not be able to enter the build folder.
    program = shutil.copy(Path(harness.BERTH).with_name("berthd"), berth.folder)
    berth.with_pools(a="1G").configure(f'procfs_root = "{berth.folder}/proc"')
    write(FakeKernel(berth.folder).proc / "mounts", f"proc /proc proc rw,{options} 0 0")
    os.chown(berth.home, 61000, 61000)
    berth.keep(subprocess.Popen([program, "--system"], env=berth.env, user=61000))
    until(lambda: berth("status", env={"BERTH_SOCKET": str(berth.socket)}).returncode == 0)
    assert ("hidepid" in Report(berth, env={"BERTH_SOCKET": str(berth.socket)}).on("broker", "problem")) == hides


def test_another_users_broker_that_is_not_on_the_board(berth, kernel):
    sockets = [("00010000", berth.socket), ("00010000", "/tmp/berth-1/broker.sock"),
               ("00000000", "/tmp/berth-1002/broker.sock")]
    write(kernel.proc / "net/unix", "\n".join(f"0: 00000002 00000000 {flags} 0001 01 7 {path}" for flags, path in sockets))
    assert Report(berth).on("broker", "warning").startswith(f"the broker of {pwd.getpwuid(1).pw_name} is not on the board")


def test_a_broken_installation(berth, kernel, monkeypatch):
    folder = berth.folder / "bin"
    folder.mkdir()
    for name in ("berth", "berth-doctor"):
        shutil.copy(Path(harness.BERTH).with_name(name), folder)
    monkeypatch.setattr(harness, "BERTH", str(folder / "berth"))
    report = Report(berth)
    assert f"{folder}/berthd" in report.on("install", "problem") and "berth-probe" in report.on("install", "warning")


def test_a_program_whose_library_is_missing(berth, kernel, monkeypatch):
    folder = shutil.copytree(os.path.dirname(harness.BERTH), berth.folder / "bin", copy_function=os.symlink)
    for name in ("berth", "berth-doctor", "berth-top"):
        program = (folder / name).read_bytes()
        (folder / name).unlink()
        (folder / name).write_bytes(program.replace(b"libncursesw.so", b"libncursesX.so"))
        (folder / name).chmod(0o755)
    monkeypatch.setattr(harness, "BERTH", str(folder / "berth"))
    assert "berth-top cannot start without libncursesX.so" in Report(berth).on("install", "warning")


def test_the_runner_is_reported_but_never_started(berth, kernel):
    assert "no runner is running" in Report(berth).on("queue", "ok") and not running("berth-runner")
    berth.ok("submit", "--vram", "1G", "--", "sleep", "600")
    until(lambda: re.search(r"your runner \(pid \d+\): 1 running", Report(berth).on("queue", "ok")))


def test_whether_logging_out_would_end_submitted_jobs(berth, kernel):
    user = pwd.getpwuid(os.getuid()).pw_name
    write(kernel.proc / "self/cgroup", "0::/user.slice/user-1000.slice/session-3.scope")
    assert Report(berth).on("queue", "warning") == ""
    write(berth.folder / "etc/systemd/logind.conf", "[Login]\nKillUserProcesses=yes\nKillExcludeUsers=")
    assert "KillUserProcesses -> to keep" in Report(berth).on("queue", "warning")

    # Once there is a runner, it is where that runs that counts.
    berth.ok("submit", "--vram", "1G", "--", "sleep", "600")
    runner = re.search(r"pid (\d+)", Report(berth).on("queue", "ok")).group(1)
    write(kernel.proc / f"{runner}/cgroup", "0::/user.slice/user-1000.slice/user@1000.service/berth-runner.service")
    assert "-> to keep them, run `loginctl enable-linger`" in Report(berth).on("queue", "warning")
    write(berth.folder / "var/lib/systemd/linger" / user, "")
    assert Report(berth).on("queue", "warning") == ""


def test_mps_that_is_expected_but_absent(berth, kernel):
    (berth.folder / "mps/control").unlink()
    report = Report(berth)
    assert report.troubles == [("mps", "warning")] and "nvidia-cuda-mps-control -d" in report.on("mps", "warning")


@pytest.mark.parametrize("gres, gres_conf, untyped", [
    ("gpu:a100:2,shard:a100:32", "Name=gpu Type=a100 File=/dev/nvidia[0-1]\n# Name=shard Count=32", None),
    ("gpu:3090:2,gpu:2080ti,vram:32G", "AutoDetect=nvml\nName=vram Count=32G", None),
    ("gpu:2,shard:a100:32", "", "gpu without a type ({0}/nodes.conf:2): Slurm"),
    ("gpu:no_consume:1K", "", "gpu without a type ({0}/nodes.conf:2): once you add shards"),
    ("gpu:a100:2,shard:a100:32", "name=gpu type=a100\r\nNAME=shard Count=32\r\n", "shard without a type ({0}/gres.conf:2)"),
])
def test_untyped_slurm_resources(berth, kernel, gres, gres_conf, untyped):
    write(berth.folder / "slurm.conf", "GresTypes=gpu,shard\nDefMemPerCPU=2048\nInclude nodes.conf")
    write(berth.folder / "nodes.conf", f"# Gres=gpu:9\nNodeName=n[1-2] CPUs=16 \\\n\tGres={gres}")
    write(berth.folder / "gres.conf", gres_conf)
    report = Report(berth)
    assert untyped.format(berth.folder) in report.on("slurm", "warning") if untyped else report.troubles == []


def test_the_remedy_for_slurm_passes_the_check(berth, kernel):
    for_gres, for_slurm, for_memory = berth.ok("slurm", "gres").split("\n\n")
    write(berth.folder / "gres.conf", for_gres)
    write(berth.folder / "slurm.conf", for_slurm)
    assert "no default for memory" in Report(berth).on("slurm", "warning")
    write(berth.folder / "slurm.conf", f"{for_slurm}\n{for_memory}")
    report = Report(berth)
    assert "every GPU and shard" in report.on("slurm", "ok") and report.troubles == []


def test_gpu_runs_a_real_job_on_each_card_and_leaves_no_lease(berth, kernel):
    berth.driver.set_driver(version="580.65.06")
    neighbour = berth.job("--vram", "8G", "--device", "1").allocate(4 << 30)
    report = Report(berth, "--gpu")
    assert report.troubles == []
    assert "NVIDIA driver 580.65.06" in report.on("driver", "ok") and " ms for GPU 1" in report.on("driver", "ok")
    for card in "01":
        for words in ("the job ran on the card that it was granted", "CUDA took",
                      "the job allocated and freed 256M, and the card's use rose by 256M and fell by 256M",
                      "the job's lease was credited with that, and with 300M for its context"):
            assert re.search(f"(GPU {card}|GPUs 0, 1): {re.escape(words)}", report.on("gpu", "ok"))
    for kind in ("plain", "mapped", "pooled"):
        assert f": the cap on {kind} memory holds: a job with a lease of 2G got 1.5G," in report.on("gpu", "ok")
    assert "the cap on PyTorch's cudaMallocAsync was not tested: python3 has no PyTorch" in report.on("gpu", "ok")
    assert [lease["name"] for lease in berth.status()["leases"]] == [neighbour.name]
    neighbour.finish()


@pytest.mark.parametrize("settings, level, words", [
    ({"cuda_error": 999}, "problem", "cuDevicePrimaryCtxRetain returned CUDA_ERROR_UNKNOWN (999)"),
    ({"cuda_uuid": "GPU-" + "ab" * 16}, "problem", "CUDA ran the job on the card whose UUID starts with abababab"),
    ({"cuda_unseen": 1}, "problem", "rose by 0G"),
    ({"hide_sizes": 1}, "warning", "not credited to its lease"),
])
def test_gpu_finds_what_only_a_real_job_shows(berth, kernel, settings, level, words):
    berth.driver.set_gpu(1, **settings)
    found = Report(berth, "--gpu").on("gpu", level)
    assert words in found and "GPU 1" in found and "GPU 0" not in found


def test_gpu_finds_a_cap_that_does_not_hold(berth, kernel):
    # A program that has the driver loaded from the start never looks for the cap.
    berth.env["LD_PRELOAD"] = berth.env["LD_LIBRARY_PATH"] + "/libcuda.so.1"
    found = Report(berth, "--gpu").on("gpu", "problem")
    assert "the cap on plain memory does not work: a job with a lease of 2G got 2.25G" in found


def test_gpu_disturbs_no_job_and_no_server(berth, kernel):
    whole = berth.job("--device", "0").started()
    server = berth.job("--vram", "23G", "--service", "--on-demand", "touch asked").started()
    assert Report(berth, "--gpu").on("gpu", "warning").count("was not tested: it has no room") == 2
    assert not (berth.folder / "asked").exists() and whole.stderr == server.stderr == ""


def test_gpu_says_so_where_there_is_nothing_to_test(berth):
    assert "no NVIDIA card" in Report(berth.with_pools(a="1G"), "--gpu").on("gpu", "warning")


def test_bad_options(berth):
    assert "like 10s" in refusal(berth("doctor", "--timeout", "0"), 125, "invalid")
    refusal(berth("doctor", "please"), 125, "invalid")
