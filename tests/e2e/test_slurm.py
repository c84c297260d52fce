"""Against real Slurm daemons. Each test is a user of its own, with no privileges."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest
from fake_driver import GIB
from harness import refusal, until
from slurm_cluster import PATIENCE, Cluster, why_not
from stored import FIRST_RELEASE, RELEASES, SLURM_HOME

pytestmark = pytest.mark.xdist_group("slurm")

# For a job's shell. `use N` allocates N GiB on its card, and returns once its broker has seen that.
TOOLS = """
use() { echo "$$ ${2:-$CUDA_VISIBLE_DEVICES} $(($1 << 30)) C" >> "$FAKE_NVML_DIR/holders"; berth status > /dev/null; }
await() { until [ -e "$1" ]; do sleep 0.05; done; }
"""


def shell(script):
    return ["--", "sh", "-c", TOOLS + script]


def eventually(condition, what="the condition"):
    return until(condition, what, PATIENCE)


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture(scope="module")
def cluster():
    if reason := why_not():
        pytest.skip(reason)
    with contextlib.closing(Cluster()) as started:
        try:
            started.boot()
        finally:
            print(started.logs())
        yield started


@pytest.fixture
def user(cluster):
    cluster.wait_until_idle()
    someone = cluster.new_user()
    yield someone
    print(cluster.logs())
    for log in someone.home.rglob("*.log"):
        print(log, log.read_text(errors="replace"), sep="\n")
    cluster.ok("scancel", "--user", someone.name)
    cluster.undrain_nodes()


@contextlib.contextmanager
def foreign_memory(cluster, node, gpu, gib):
    """A process on that node that belongs to no job."""
    process = cluster.start("sh", "-c", "echo $$; exec sleep 600", node=node, stdout=subprocess.PIPE)
    with process.stdout:
        pid = int(process.stdout.readline())
    cluster.drivers[node].hold(pid, gpu, gib * GIB)
    try:
        yield pid
    finally:
        cluster.signal(pid)
        process.wait(PATIENCE)


@contextlib.contextmanager
def system_broker(cluster, node):
    process = cluster.start("berthd", "--system", node=node)
    eventually(lambda: cluster.run("test", "-S", "/run/berth/broker.sock", node=node).returncode == 0)
    try:
        yield lambda: json.loads(cluster.ok("berth", "status", "--json", node=node))
    finally:
        cluster.ok("berth", "broker", "stop", "--force", node=node)
        process.wait(PATIENCE)
        cluster.ok("rm", "-r", "/run/berth", "/var/lib/berth", node=node)


@contextlib.contextmanager
def without_last_gpu(driver):
    card = driver.gpus.pop()
    driver.set_driver()
    try:
        yield
    finally:
        driver.add_gpu(**card)


def health(cluster, node, *options):
    return cluster.ok("berth", "slurm", "health", *options, node=node, env={"SLURMD_NODENAME": node})


def faulty_sbatch(user, script):
    """An environment whose sbatch runs the script for the first real submission. `real` is the true one.
    Its squeue times out while there is a file `slow`."""
    tools = user.home / "tools"
    tools.mkdir(exist_ok=True)
    (tools / "sbatch").write_text(f"""#!/bin/bash
        words=("$@"); real() {{ /usr/bin/sbatch "${{words[@]}}"; }}; cd "$HOME"{TOOLS}
        if [[ $* = *--test-only* ]] || ! mkdir once 2> /dev/null; then real; exit; fi
        {script}
        echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2; exit 1""")
    (tools / "squeue").write_text("""#!/bin/sh
        [ -e "$HOME/slow" ] || exec /usr/bin/squeue "$@"
        echo "slurm_load_jobs error: Socket timed out on send/recv operation" >&2; exit 1""")
    for tool in tools.iterdir():
        tool.chmod(0o755)
    return {"PATH": f"{tools}:{user.cluster.env['PATH']}"}


# The administrator's side.

def test_health_drains_for_a_fenced_gpu_and_resumes_only_its_own_drain(cluster, user):
    with system_broker(cluster, "n1") as status:
        assert health(cluster, "n1") == "n1: healthy\n"
        eventually(lambda: cluster.drivers["n1"].raise_xid(1, 79) or status()["devices"][1]["state"] == "fenced")
        assert "would be drained" in health(cluster, "n1", "--dry-run")
        assert cluster.node_state("n1")[0] == "idle"
        with cluster.health_checks():
            eventually(lambda: cluster.node_state("n1")[0] == cluster.node_state("n2")[0] == "drained")
        # Started from slurmd's empty environment, the others have not found the fake driver. n3 never had a
        # card that berth knows of, so its GRES may be made up.
        assert cluster.node_state("n2")[1] == "berth: GPUs are missing: the node's Gres has 2, and berth finds 0"
        assert health(cluster, "n3") == "n3: healthy\n" and cluster.node_state("n3")[0] == "idle"
        cluster.ok("berth", "broker", "stop", node="n2", env={"SLURMD_NODENAME": "n2"})
        assert "resumed" in health(cluster, "n2")
        state, reason = cluster.node_state("n1")
        assert state == "drained" and reason.startswith("berth: GPU 1 is fenced: ") and "79" in reason
        assert "stays drained" in health(cluster, "n1")
        assert user.ok("srun", "--gres=shard:1", "printenv", "SLURMD_NODENAME") == "n2\n"

        cluster.ok("berth", "device", "resume", "1", node="n1")
        assert health(cluster, "n1") == "n1: healthy; it has been resumed\n"
        assert cluster.node_state("n1") == ("idle", "none")

        cluster.ok("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=new fans")
        assert "left as it is" in health(cluster, "n1")
        eventually(lambda: cluster.drivers["n1"].raise_xid(0, 79) or status()["devices"][0]["state"] == "fenced")
        assert "left as it is" in health(cluster, "n1")
        assert cluster.node_state("n1") == ("drained", "new fans")


def test_health_tells_leaked_memory_from_that_of_a_job_without_berth(cluster, user):
    hold = 'echo "$$ $CUDA_VISIBLE_DEVICES $((8 << 30)) C" >> "$FAKE_NVML_DIR/holders"; touch held; exec env -i sleep 600'
    user.ok("sbatch", "-w", "n2", "--gres=gpu:1", "--wrap", hold)
    eventually((user.home / "held").exists)
    assert health(cluster, "n2") == "n2: healthy\n"
    with foreign_memory(cluster, "n2", 1, 3) as pid:
        assert health(cluster, "n2", "--tolerate", "3G") == "n2: healthy\n"
        health(cluster, "n2")
        assert cluster.node_state("n2") == ("draining", f"berth: GPU 1 has 3G that belongs to no job (sleep, pid {pid})")
    assert "resumed" in health(cluster, "n2")
    assert cluster.node_state("n2") == ("mixed", "none")


def test_a_vanished_card_drains_its_node_and_sends_its_job_away_for_a_while(cluster, user):
    user.ok("sbatch", "-w", "n2", "--gres=gpu:2", "--wrap", "sleep 600")
    user.ok("sbatch", "-w", "n1", "--gres=gpu:1", "--wrap", "sleep 600")
    with without_last_gpu(cluster.drivers["n1"]):
        with system_broker(cluster, "n1"):
            assert "Gres has 2, and berth finds 1; it would be drained" in health(cluster, "n1", "--dry-run")
        user.submit("--node-wait", "1s", *shell("echo $SLURMD_NODENAME"))
        eventually(lambda: "n1" in user.ok("squeue", "--noheader", "--me", "--format=%x"))
    # n2 stays full.
    user.ok("berth", "wait", "1")
    log = user.ok("berth", "logs", "1")
    assert "hides every GPU" in log and log.endswith("\nn1\n")


# Inside an allocation.

def test_an_allocation_packs_tasks_under_a_broker_that_ends_with_it(cluster, user):
    task = TOOLS + 'echo "$CUDA_VISIBLE_DEVICES" >> started; await go'
    (user.home / "task.sh").write_text(task)
    (user.home / "job.sh").write_text(f"""#!/bin/sh{TOOLS}
        berth submit --vram 4G --array 1-5 -- sh task.sh
        until [ "$(cat started | wc -l)" = 4 ]; do sleep 0.05; done
        berth run --vram 4G --no-wait -- true; echo $? > refused
        berth submit --slurm -- true 2> nested
        berth status --json > status.tmp; mv status.tmp status
        await end""")
    with system_broker(cluster, "n1") as system_status:
        user.ok("sbatch", "-w", "n1", "--gres=gpu:1", "--wrap", "sleep 600")
        user.ok("sbatch", "-w", "n1", "--gres=gpu:1", "job.sh")
        eventually((user.home / "status").exists)
        assert lines(user.home / "started") == ["1"] * 4 and lines(user.home / "refused") == ["75"]
        assert "submit from the login node" in (user.home / "nested").read_text()
        status = json.loads((user.home / "status").read_text())
        assert len(status["leases"]) == 4 and all(lease["elsewhere"] for lease in system_status()["leases"])
        assert user.pids("berthd") and user.pids("berth-runner")

        (user.home / "end").touch()
        eventually(lambda: sorted(cluster.processes(user.uid).values()) == ["sleep", "slurm_script"],
                   "all but the other job to end")
    assert len(lines(user.home / "started")) == 4
    assert cluster.run("test", "-e", os.path.dirname(status["broker"]["socket"])).returncode == 1
    assert len(list(user.home.rglob("queue/logs/*.log"))) == 4


def test_the_broker_of_an_salloc_outlives_each_step_but_not_the_allocation(cluster, user):
    step = "srun berth status --json"
    text = user.ok("salloc", "-Q", "-p", "whole", "--gres=gpu:1", "sh", "-c", f"{step} > 1; sleep 0.5; {step} > 2; echo ok")
    first, second = (json.loads((user.home / name).read_text())["broker"]["pid"] for name in "12")
    assert text == "ok\n" and first == second
    eventually(lambda: not cluster.processes(user.uid), "the broker to end")
    assert not list(user.home.glob(".local/state/berth/slurm/*"))


# berth submit --slurm

def test_a_sweep_spreads_over_both_nodes_and_reports_each_end(cluster, user):
    assert user.submit("--vram", "7G", "--array", "1-9", "--name", "sweep", *shell("""
        use 5
        echo "$SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES $BERTH_DEVICES" >> started
        echo "{array_index} $BERTH_ARRAY_INDEX $BERTH_JOB $BERTH_VRAM_BYTES"
        await go
        case $BERTH_ARRAY_INDEX in 2) exit 3;; 3) kill -SEGV $$;; 4) exit 75;; esac""")) == "1-9"
    assert {tuple(row) for row in user.squeue("Name tres-per-node")} == {("sweep", "gres:shard:7")}
    eventually(lambda: len(lines(user.home / "started")) == 8)
    cards = [f"{node}:{card} {cluster.drivers[node].gpus[card]['uuid']}" for node in ("n1", "n2") for card in (0, 1)]
    assert sorted(lines(user.home / "started")) == sorted(cards * 2)
    eventually(lambda: [job["state"] for job in user.jobs()] == ["running"] * 8 + ["queued"])
    assert "pending in Slurm" in user.job(9)["detail"]

    (user.home / "go").touch()
    assert user.run("berth", "wait", "1-9").returncode != 0
    jobs = user.jobs()
    assert [job["exit_code"] for job in jobs] == [0, 3, 139, 75, 0, 0, 0, 0, 0]
    assert [job["state"] for job in jobs] == ["succeeded"] + ["failed"] * 3 + ["succeeded"] * 5
    assert {job["peak_bytes"] for job in jobs} == {5 * GIB}
    assert [[job["slurm_job"]] for job in jobs] == [["_".join(row)] for row in sorted(user.squeue("ArrayJobID ArrayTaskID"))]
    assert user.ok("berth", "logs", "9") == f"9 9 9 {7 * GIB}\n"
    assert user.run("berth", "wait", "1").returncode == 0

    (folder,) = user.home.glob(".local/state/berth/slurm/*/submission")
    assert [path for path in [folder.parent, *folder.parent.iterdir()] if path.stat().st_mode & 0o077] == []
    user.ok("berth", "clean", "--all")
    assert user.jobs() == []
    eventually(lambda: not list(user.home.glob(".local/state/berth/slurm/*")), "nothing to be left")


def test_arguments_environment_and_folder_arrive_exactly(user):
    words = [b"a b", b"", b"$(touch ran)", b"'\"\\", b"line\n#SBATCH --array=1-9", b"\xff\xfe", b"%j", b"--wait", b"*"]
    folder = user.home / "a %j \\ 'folder'"
    user.ok("mkdir", folder)
    odd = {"A-B": "not a shell's name", "LINES2": "x\ny,z=1", "BERTH_HOME": f"{folder}/state", "SBATCH_WAIT": "1",
           "SQUEUE_STATES": "F", "CUDA_VISIBLE_DEVICES": "7"}
    script = ("import os, sys; sys.stdout.buffer.write(b'\\0'.join([*map(os.fsencode, sys.argv[1:]), os.getcwdb(), "
              "os.environb[b'A-B'], os.environb[b'LINES2'], b'%o' % os.umask(0)]))")
    user.ok("sh", "-c", 'umask 027; exec "$@"', "sh", "env", *(f"{name}={value}" for name, value in odd.items()),
            "berth", "submit", "--slurm", "--vram", "1G", "--", "/usr/bin/python3", "-c", script, *words, folder=folder)
    log = user.ok("berth", "logs", "-f", "1", env={"BERTH_HOME": odd["BERTH_HOME"]}, text=False)
    assert log.split(b"\0") == [*words, bytes(folder), b"not a shell's name", b"x\ny,z=1", b"27"]


def test_with_no_default_for_memory_shards_share_a_node_only_with_ram_and_berth_says_so(user):
    words = ["berth", "submit", "--slurm", "--partition", "unset", "--vram", "4G", "--array", "1-2"]
    warned = user.run(*words, *shell("await first"))
    assert "all of its node's" in warned.stderr and "--ram" in warned.stderr
    user.wait_for(1, "running")
    eventually(lambda: "Resources" in user.cluster.ok("squeue", "-h", "-u", user.name, "-o", "%r"))
    user.ok("touch", "first")
    user.ok("berth", "wait", "1-2")

    assert user.run(*words, "--ram", "1G", *shell("await second")).stderr == ""
    eventually(lambda: [job["state"] for job in user.jobs()[2:]] == ["running"] * 2)
    user.ok("touch", "second")
    user.ok("berth", "wait", "3-4")


def test_requests_that_can_never_run_are_refused_with_nothing_queued(user):
    def refused(code, *options, env=None):
        return refusal(user.run("berth", "submit", "--slurm", *options, "--", "true", env=env), 125, code)

    assert "largest card in the partition holds 16G" in refused("never_fits", "--vram", "17G")
    assert "more than 2" in refused("never_fits", "--gpus", "3")
    assert "sbatch" in refused("never_fits", "--vram", "1G", "--ram", "1T")
    assert "main, unset, whole" in refused("invalid", "--partition", "mian")
    assert "MaxArraySize, 1001" in refused("invalid", "--array", "1-2000")
    assert "Slurm chooses" in refused("invalid", "--device", "0")
    assert "--time-limit" in refused("invalid", "--sbatch=--time=5")
    for option in ("--dep=afterok:1", "--test", "--version", "--cluster=other", "--cluster-constraint=x"):
        assert "cannot be passed on" in refused("invalid", f"--sbatch={option}")
    assert "--account=VALUE" in refused("invalid", "--sbatch=--account")
    assert "SLURM_CONF" in refused("invalid", env={"SBATCH_CLUSTERS": "other"})
    assert "no-such-option" in refused("invalid", "--sbatch=--no-such-option")
    assert "no job 4" in refused("not_found", "--after", "4")
    assert "--slurm" in refusal(user.run("berth", "submit", "--partition", "main", "--", "true"), 125, "invalid")
    assert user.jobs() == [] and user.squeue("JobID") == []
    assert not list(user.home.glob(".local/state/berth/slurm/*"))


def test_whole_gpus_limits_and_files_map_to_slurms_own(user):
    user.submit("--gpus", "2", "--time-limit", "90s", "--ram", "1G", "--sbatch=--cpus-per-task=3",
                *shell("echo $CUDA_VISIBLE_DEVICES"))
    user.submit("--partition", "whole", "--vram", "2G", *shell("echo $SLURMD_NODENAME $BERTH_VRAM_BYTES"))
    user.submit("--partition", "whole", "--vram", "20G", "--", "true")
    user.submit("--vram", "1G", "--time-limit", "300ms", "--", "sleep", "600")
    user.submit("--vram", "1G", "--file", "-", input="echo one\n\n# no\necho two; exit 2\n")
    user.submit("--vram", "1G", "--array", "1-3%1", *shell("mkdir alone && sleep 0.2 && rmdir alone"))
    user.run("berth", "wait", "--all")
    assert user.squeue("tres-per-node TimeLimit MinMemory NumCPUs")[0] == ["gres:gpu:2", "2:00", "1G", "3"]
    assert [user.ok("berth", "logs", job) for job in "1256"] == ["0,1\n", f"n3 {2 * GIB}\n", "one\n", "two\n"]
    jobs = user.jobs()
    assert [job["exit_code"] for job in jobs] == [0, 0, 125, 124, 0, 2, 0, 0, 0]
    assert [job["reason"] for job in jobs[2:4]] == ["never_fits", "time_limit"]


def test_a_start_time_goes_to_slurm_and_preemption_is_left_to_the_site(user):
    user.submit("--at", "+1h", "--", "true")
    eventually(lambda: user.squeue("Reason", "pending") == [["BeginTime"]])
    assert "--qos" in refusal(user.run("berth", "submit", "--slurm", "--preemptible", "--", "true"), 125, "invalid")


def test_a_grid_runs_in_slurm_with_its_sizes_logs_errors_and_a_last_step_without_a_gpu(user):
    ids = user.submit("--param", "size=1G,2G", "--param", 'text="a b; c",bad', "--vram", "{size}", "--name", "run-{size}",
                      "--output", "logs/{job}.txt", "--on-done", "echo $BERTH_FAILED > done", "--", "sh", "-c",
                      'echo {text} $BERTH_VRAM_BYTES; [ "$BERTH_PARAM_TEXT" != bad ] || { echo "KeyError: x"; exit 1; }')
    user.submit("--gpus", "0", "--after-any", ids, "--", "sh", "-c", "cat logs/3.txt > summary")
    user.ok("berth", "wait", "5")
    assert lines(user.home / "summary") == [f"a b; c {2 * GIB}"] and eventually(lambda: lines(user.home / "done")) == ["2"]
    assert [(job["name"], job["last_error"]) for job in user.jobs()[1:3]] == [("run-1G", "KeyError: x"), ("run-2G", None)]


def test_a_pipeline_in_slurm_keeps_its_snapshot_and_follows_a_retry(user):
    user.ok("sh", "-c", """mkdir project; cd project; echo 'echo old $#; test -e ../mended' > run.sh; git init -q; git add .
        git -c user.name=test -c user.email=test@example.com commit -q -m work""")
    project = {"folder": user.home / "project"}
    user.submit("--vram", "1G", "--snapshot", "--param", 'opts="",a b', "--", "sh", "run.sh", "{opts...}", **project)
    user.submit("--vram", "1G", "--after", "1-2", "--", "true", **project)
    user.run("berth", "wait", "1-3")
    commit = user.ok("git", "rev-parse", "HEAD", **project)[:12]
    user.ok("sh", "-c", "touch mended; echo 'echo new' > project/run.sh")
    assert "in Slurm" in refusal(user.run("berth", "retry", "--snapshot", "1"), 125, "invalid")
    assert "dependencies" in refusal(user.run("berth", "retry", "--after", "none", "3"), 125, "invalid")
    user.ok("berth", "retry", "1-2")
    assert "jobs 1-2 ran again after failing" in user.run("berth", "wait", "1-3").stderr
    user.ok("berth", "retry", "--again", "2")
    user.ok("berth", "wait", "1-3")
    assert [user.ok("berth", "logs", "--tail", "1", job) for job in "12"] == ["old 0\n", "old 2\n"]
    assert [(job["code"][:13], job["attempts"]) for job in user.jobs()] == [(commit, 2), (commit, 3), (commit + "+", 1)]


def test_a_job_in_slurm_leaves_a_file_with_content_alone(user):
    words = ("--vram", "1G", "--output", "late")
    user.submit("--vram", "1G", *shell("await go; echo data > late"))
    user.submit(*words, "--after", "1", "--", "echo", "ran")
    assert "job 2" in refusal(user.run("berth", "submit", "--slurm", *words, "--", "true"), 125, "invalid")
    (user.home / "go").touch()
    user.run("berth", "wait", "2")
    user.ok("berth", "retry", "2")
    user.run("berth", "wait", "2")
    assert "has content" in user.jobs()[1]["detail"] and lines(user.home / "late") == ["data"]
    user.ok("berth", "wait", user.submit(*words, "--append", "--", "echo", "more"))
    assert lines(user.home / "late") == ["data", "more"]


def test_dependencies_in_slurm_and_across_it(user):
    small = ("--vram", "1G")
    assert user.submit(*small, "--array", "1-3%1", *shell("await go; exit $((BERTH_ARRAY_INDEX == 3))")) == "1-3"
    user.submit(*small, "--after", "1", "--", "touch", "4")
    user.submit(*small, "--after", "2", "--", "touch", "5")
    user.submit(*small, "--after", "3", "--", "touch", "6")
    user.submit(*small, "--after-any", "1-3", "--", "touch", "7")
    user.ok("berth", "submit", "--vram", "1M", "--after", "7", "--", "touch", "8")
    user.submit(*small, "--after", "8", "--", "touch", "9")
    array = user.job(1)["slurm_job"].split("_")[0]
    assert [row[0] for row in user.squeue("Dependency")[-4:]] == [
        *(f"afterok:{array}_{task}(unfulfilled)" for task in (1, 2, 3)), f"afterany:{array}_*(unfulfilled)"]
    # With no runner to see it, only the node can tell that this one never succeeded.
    user.cluster.signal(*user.pids("berth-runner"))
    user.ok("scancel", f"{array}_2")
    (user.home / "go").touch()
    eventually((user.home / "7").exists)
    user.run("berth", "wait", "--all")
    assert [(job["state"], job["reason"]) for job in user.jobs() if job["state"] != "succeeded"] == [
        ("cancelled", "cancelled"), ("failed", "exit"), ("failed", "dependency"), ("failed", "dependency")]
    assert sorted(path.name for path in user.home.glob("[0-9]")) == ["4", "7", "8", "9"]


def test_cancel_hold_resume_and_retry(cluster, user):
    user.submit("--partition", "whole", "--array", "1-4", *shell("echo $BERTH_ARRAY_INDEX >> started; await go"))
    user.wait_for(1, "running")
    user.ok("berth", "hold", "3")
    assert ["3", "JobHeldUser"] in user.squeue("ArrayTaskID Reason", "PD")
    assert "Slurm" in refusal(user.run("berth", "change", "4", "--vram", "1G"), 125, "invalid")
    user.ok("berth", "cancel", "1", "2")
    assert [job["state"] for job in user.jobs()][:3] == ["cancelled", "cancelled", "held"]
    user.wait_for(4, "running")
    user.ok("scancel", user.job(4)["slurm_job"])
    assert user.wait_for(4, "cancelled")["detail"] == "it was cancelled in Slurm"
    eventually(lambda: not user.pids("sh"), "the commands to end")

    (user.home / "go").touch()
    user.ok("berth", "resume", "3")
    user.ok("berth", "wait", "3")
    user.ok("berth", "retry", "1")
    user.ok("berth", "wait", "1")
    assert lines(user.home / "started") == ["1", "4", "3", "1"]
    assert user.job(1)["attempts"] == 2


def test_foreign_memory_on_the_chosen_card_is_waited_for_and_then_left(cluster, user):
    where = shell("echo $SLURMD_NODENAME ${SLURM_RESTART_COUNT:-0} $BERTH_ATTEMPT >> ran")
    with foreign_memory(cluster, "n1", 0, 12), foreign_memory(cluster, "n1", 1, 12):
        user.submit("--vram", "8G", "--sbatch=--nodelist=n1", *where)
        eventually(lambda: user.job(1)["detail"] == "waiting for its memory on n1")
        user.submit("--vram", "8G", "--node-wait", "1s", *where)
        user.ok("berth", "wait", "2")
        assert lines(user.home / "ran") == ["n2 1 1"]
        assert "timed_out" in user.ok("berth", "logs", "2")
    user.ok("berth", "wait", "1")
    assert lines(user.home / "ran")[1] == "n1 0 1"


def test_a_job_that_waits_on_its_node_can_be_held(cluster, user):
    with foreign_memory(cluster, "n3", 0, 12):
        user.submit("--partition", "whole", "--vram", "8G", "--", "touch", "ran")
        eventually(lambda: user.job(1)["detail"] == "waiting for its memory on n3")
        user.ok("berth", "hold", "1")
        assert user.job(1)["state"] == "held"
    eventually(lambda: user.squeue("State") == [["PENDING"]])
    assert user.job(1)["state"] == "held" and not (user.home / "ran").exists()
    user.ok("berth", "resume", "1")
    user.ok("berth", "wait", "1")
    assert user.job(1)["attempts"] == 1


def test_a_job_is_followed_through_a_new_comment_and_a_signal(user):
    user.submit("--vram", "1G", "--array", "1-2", *shell('trap "exit 0" TERM; touch "up$BERTH_JOB"; await go'))
    eventually(lambda: (user.home / "up1").exists() and (user.home / "up2").exists())
    task = user.job(1)["slurm_job"]
    user.ok("scontrol", "update", f"JobId={task}", "Comment=mine|now")
    assert [job["state"] for job in user.jobs()] == ["running"] * 2
    user.ok("scancel", "--batch", "--signal=TERM", task)
    assert user.wait_for(1, "failed")["reason"] == "terminated" and user.squeue("State", "F") == [["FAILED"]]
    assert user.run("berth", "wait", "1").returncode != 0


def test_auto_learns_across_the_cluster_and_retries_larger(user):
    user.configure('on_overrun = "kill"\n')
    (user.home / "need").write_text("2")
    job = shell("""echo $SLURM_SHARDS_ON_NODE >> shards
                   if [ $(($(cat need) << 30)) -gt $BERTH_VRAM_BYTES ]; then echo CUDA out of memory; exit 1; fi
                   use $(cat need)""")
    user.submit("--vram", "auto", "--array", "1-3%1", *job)
    user.submit("--vram", "1G", "--retries", "1", *shell("echo $BERTH_ATTEMPT >> tries; exit 4"))
    user.ok("berth", "wait", "1-3")
    assert lines(user.home / "shards") == ["16", "3", "3"]
    (user.home / "need").write_text("4")
    user.submit("--vram", "auto", "--array", "1-1", *job)
    user.ok("berth", "wait", "5")
    assert lines(user.home / "shards")[3:] == ["3", "5"]
    job = user.job(5)
    assert (job["attempts"], job["peak_bytes"]) == (2, 4 * GIB) and job["size_from"] == "enlarged"
    assert user.wait_for(4, "failed")["exit_code"] == 4 and lines(user.home / "tries") == ["1", "2"]


def test_a_job_joins_the_system_broker_by_uuid(cluster, user):
    user.env["BERTH_HOME"] = str(user.home / ".config/berth")
    # As under Slurm's device cgroup: the job's driver lists only its own card, as number 0.
    uuid = cluster.drivers["n1"].gpus[1]["uuid"]
    confined = cluster.confined_driver(uuid)
    with system_broker(cluster, "n1") as status:
        script = f"FAKE_NVML_DIR={cluster.env['FAKE_NVML_DIR']}; use 3 1; echo $CUDA_VISIBLE_DEVICES; await go"
        user.submit("--vram", "2G", "--sbatch=--nodelist=n1", *shell(script), env=confined.environment)
        (lease,) = eventually(lambda: [lease for lease in status()["leases"] if lease["overrun"]])
        assert (lease["uid"], lease["devices"]) == (user.uid, [uuid])
        (user.home / "go").touch()
        user.ok("berth", "wait", "1")
    assert uuid in user.ok("berth", "logs", "1").splitlines()
    assert (user.job(1)["reason"], user.job(1)["peak_bytes"]) == ("overrun", 3 * GIB)


def test_a_refusal_that_only_the_real_sbatch_gives_fails_the_job_until_it_is_retried(user):
    limit = faulty_sbatch(user, "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1")
    result = user.run("berth", "submit", "--slurm", "--", "true", env=limit)
    assert result.returncode == 125 and "QOSMaxSubmitJobPerUserLimit" in result.stderr
    assert user.job(1)["state"] == "failed" and user.squeue("JobID") == []
    user.ok("berth", "retry", "1")
    user.ok("berth", "wait", "1")


def test_a_job_that_slurm_requeues_does_not_run_twice_unasked(cluster, user):
    user.submit("--vram", "1G", *shell("echo run >> runs; await never"))
    eventually((user.home / "runs").exists)
    job = user.job(1)["slurm_job"]
    cluster.ok("scontrol", "requeue", job)
    eventually(lambda: user.squeue("State") == [["PENDING"]])
    cluster.ok("scontrol", "update", f"JobId={job}", "StartTime=now+1")
    assert "--retries" in user.wait_for(1, "failed")["detail"]
    assert lines(user.home / "runs") == ["run"]


def test_jobs_wait_out_a_drain(cluster, user):
    cluster.ok("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=new fans")
    try:
        result = user.run("berth", "submit", "--slurm", "--partition", "whole", "--", "true")
        assert (result.returncode, result.stdout) == (0, "1\n") and "waits for one like n3" in result.stderr
        assert user.job(1)["state"] == "queued"
    finally:
        cluster.ok("scontrol", "update", "NodeName=n3", "State=RESUME")
    user.ok("berth", "wait", "1")


def test_a_submission_whose_answer_was_lost_is_found_not_repeated(user):
    result = user.run("berth", "submit", "--slurm", "--sbatch=--hold", *shell("echo run >> runs"),
                      env=faulty_sbatch(user, "real > /dev/null; touch slow"))
    assert (result.returncode, result.stdout) == (0, "1\n") and "down or slow" in result.stderr
    (user.home / "slow").unlink()
    user.wait_for(1, "held")
    user.ok("berth", "resume", "1")
    user.ok("berth", "wait", "1")
    assert lines(user.home / "runs") == ["run"] and user.squeue("JobID") == [[user.job(1)["slurm_job"]]]


def test_an_sbatch_that_prints_no_id_is_not_called_again(user):
    result = user.run("berth", "submit", "--slurm", *shell("echo run >> runs"),
                      env=faulty_sbatch(user, "real > /dev/null; exit"))
    assert (result.returncode, result.stdout) == (0, "1\n")
    user.ok("berth", "wait", "1")
    assert lines(user.home / "runs") == ["run"] and len(user.squeue("JobID")) == 1


def test_a_submission_that_arrives_after_it_was_given_up_does_not_run(user):
    user.submit(*shell("echo run >> runs"), env=faulty_sbatch(user, "(await late; real) > /dev/null 2>&1 &"))
    user.ok("berth", "wait", "1")
    (user.home / "late").touch()
    eventually(lambda: user.squeue("State") == [["COMPLETED"], ["FAILED"]], "the late one to end")
    assert lines(user.home / "runs") == ["run"] and user.job(1)["state"] == "succeeded"


def test_a_job_that_a_crashed_controller_forgot_is_submitted_again(cluster, user):
    cluster.signal_controller("TERM")
    cluster.ok("cp", "-a", f"{cluster.folder}/state", f"{cluster.folder}/state.before")
    cluster.restart_controller()
    user.submit("--sbatch=--begin=now+1hour", *shell("echo run >> runs"))
    first = user.squeue("Comment")
    # The crash came before it had saved the job.
    cluster.signal_controller("KILL")
    cluster.ok("sh", "-c", 'rm -r "$0"; mv "$0.before" "$0"', f"{cluster.folder}/state")
    cluster.restart_controller()
    eventually(lambda: user.job(1)["state"] == "queued" and user.squeue("Comment") not in ([], first))
    user.ok("scontrol", "update", f"JobId={user.squeue('JobID')[0][0]}", "StartTime=now")
    user.ok("berth", "wait", "1")
    assert lines(user.home / "runs") == ["run"] and len(user.squeue("JobID")) == 1


# The last, since a node is then slow to tell the controller of the job that ended meanwhile.
def test_a_controller_restart_and_a_killed_runner_lose_nothing(cluster, user):
    user.submit("--partition", "whole", "--array", "1-3", *shell("echo $BERTH_ARRAY_INDEX >> runs; await back"))
    user.submit("--vram", "1G", *shell("await down; exit 7"))
    user.wait_for(1, "running")
    user.wait_for(4, "running")
    cluster.signal_controller("TERM")
    try:
        (user.home / "down").touch()
        cluster.signal(*user.pids("berth-runner"))
        cancel = user.start("berth", "cancel", "2", stderr=subprocess.PIPE, text=True)
        message = refusal(user.run("berth", "submit", "--slurm", "--", "true"), 125, "unavailable")
        assert "controller is down" in message and "nothing was submitted" in message
        assert "the order is kept" in cancel.communicate(timeout=PATIENCE)[1]
        assert user.wait_for(4, "failed")["exit_code"] == 7
        assert user.job(1)["state"] == "running"
    finally:
        cluster.restart_controller()
    (user.home / "back").touch()
    user.run("berth", "wait", "--all")
    assert [job["state"] for job in user.jobs()] == ["succeeded", "cancelled", "succeeded", "failed"]
    assert lines(user.home / "runs") == ["1", "3"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_submission_folder_of_a_release_opens_whole_and_runs_again(user, cluster, release):
    home = cluster.folder / SLURM_HOME.lstrip("/")
    shutil.copytree(release / "slurm-home", home)
    subprocess.run(["chown", "-R", str(user.uid), home], check=True)
    subprocess.run(["chmod", "-R", "go=", home], check=True)
    # The stored environment names the folder of the cluster that it was submitted to.
    cluster.ok("ln", "-s", cluster.folder, (release / "slurm-cluster.txt").read_text().strip())
    user.env["BERTH_HOME"] = SLURM_HOME
    assert user.run("berth", "wait", "1-2").returncode == 3
    assert [(job["state"], job["exit_code"], job["bytes"]) for job in user.jobs()] == [
        ("succeeded", 0, 4 * GIB), ("failed", 3, 4 * GIB)]
    assert user.ok("berth", "logs", "1") == "first\n"
    user.ok("touch", "go", "mended", folder=SLURM_HOME)
    user.ok("berth", "retry", "2")
    user.ok("berth", "wait", "2")
    assert user.ok("berth", "logs", "2").count("/bin/sh\n" if release == FIRST_RELEASE else "/bin/bash\n") == 2
    user.ok("berth", "runner", "stop")
    shutil.rmtree(home)


def test_a_cap_holds_on_the_node_and_its_refusal_is_the_reason(user):
    program = ("import ctypes as c, sys; cuda, made = c.CDLL('libcuda.so.1'), c.c_void_p(); cuda.cuInit(0); "
               "cuda.cuDevicePrimaryCtxRetain(c.byref(made), 0); cuda.cuCtxSetCurrent(made); "
               "sys.exit(cuda.cuMemAlloc_v2(c.byref(made), c.c_size_t(2 << 30)))")
    number = user.submit("--cap", "--vram", "1G", "--", "python3", "-c", program)
    row = user.wait_for(number, "failed")
    assert (row["exit_code"], row["reason"]) == (2, "out_of_memory") and "its cap of 1G refused" in row["detail"]
