"""What goes wrong around a queue, and that nothing is lost by it."""

import os
import random
import shutil
import signal
import subprocess
import time

import harness
import pytest
from fake_driver import GIB
from harness import PATIENCE, alive, kill, kill_and_wait, name_of, refusal, running, stat_fields, stays, until
from submitted import Submitted, edit_store, jobs, kill_runner, lines_of, states, store_of, submit
from terminal import interactive_shell, output_of
from test_users import ONE, TWO, shared, user  # noqa: F401

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be several users or to mount a disk")


@pytest.fixture
def queue(berth):
    return berth.with_gpus(24)


def test_jobs_carry_on_when_the_connection_drops(queue):
    with interactive_shell(queue) as shell:
        output_of(shell, "berth submit --array 1-3 -- sh -c 'touch begun; until [ -e go ]; do sleep 0.02; done; "
                         "echo $BERTH_JOB >> ran'")
        until((queue.folder / "begun").exists)
        shell.sendline("berth wait --all")
        shell.expect("0/3")
        os.killpg(shell.pid, signal.SIGHUP)
    (queue.folder / "go").touch()
    until(lambda: lines_of(queue.folder / "ran") == ["1", "2", "3"])


@pytest.mark.parametrize("victims", [["berth-runner"], ["berthd"], ["berth-runner", "berthd"]])
def test_running_jobs_stay_listed_and_reserved_when_a_daemon_is_killed(queue, victims):
    job, following = Submitted(queue).started(), Submitted(queue).waiting()
    pid = job.pid
    for victim in running(*victims):
        kill_and_wait(victim)
    assert states(queue) == ["running", "queued"]
    following.waiting()
    assert job.lease()["pid"] == pid and job.pid == pid
    job.do("exit 7")
    assert (job.ended()["exit_code"], job.row["attempts"]) == (7, 1)
    following.finish()


def test_a_job_that_ends_with_no_runner_keeps_its_exit_status(queue):
    job = Submitted(queue).started().use(GIB)
    keeper = job.keeper
    queue.ok("runner", "stop")
    job.do("exit 7")
    until(lambda: not alive(keeper))
    assert not running("berth-runner")
    assert (job.ended()["exit_code"], job.row["peak_bytes"]) == (7, GIB)


def test_the_queue_goes_on_unattended_after_its_runner_is_killed(queue):
    job, following = Submitted(queue).started(), Submitted(queue).waiting()
    kill_runner()
    job.do("exit 0")
    following.started()


def test_a_job_whose_keeper_is_killed_keeps_its_lease_and_its_exit_status(queue):
    job, following = Submitted(queue).started(), Submitted(queue).waiting()
    until(lambda: job.lease()["pid"] == job.pid)
    kill_and_wait(job.keeper)
    assert stays(lambda: states(queue) == ["running", "queued"], 0.3)
    job.do("exit 7")
    assert job.ended()["exit_code"] == 7
    following.started()


def test_a_job_with_no_keeper_is_not_retried_after_its_lease_is_cancelled(queue):
    job = Submitted(queue, "--retries", "1").started()
    kill_and_wait(job.keeper)
    queue.ok("cancel", job.id)
    assert (job.ended()["state"], job.row["attempts"]) == ("cancelled", 1)


def test_a_job_with_neither_keeper_nor_runner_can_be_cancelled_or_else_is_lost(queue):
    cancelled, unseen = (Submitted(queue, "--vram", "1G").started() for _ in range(2))
    keepers = [cancelled.keeper, unseen.keeper]
    kill_runner()
    for keeper in keepers:
        kill_and_wait(keeper)
    queue.ok("cancel", cancelled.number)
    assert not alive(cancelled.pid) and states(queue) == ["cancelled", "running"]
    unseen.do("exit 0")
    assert (unseen.ended()["state"], unseen.row["exit_code"]) == ("lost", None)


def test_after_a_reboot_what_ran_is_lost_and_the_rest_goes_on(queue):
    once = Submitted(queue, "--vram", "12G").started()
    retried = Submitted(queue, "--vram", "12G", "--retries", "1").started()
    dependant, queued = Submitted(queue, "--after", once.number), Submitted(queue, "--vram", "12G")
    victims = running("berth-runner") + running("berth-keeper", "berthd") + [once.pid, retried.pid]
    os.unlink(f"{retried.path}.pid")
    for pid in victims:
        os.kill(pid, signal.SIGSTOP)
    for pid in victims:
        kill_and_wait(pid)
    edit_store(queue, "UPDATE attempts SET boot = 'an earlier one'")
    unit = queue.keep(subprocess.Popen([f"{harness.BERTH}-runner", "--foreground"], env=queue.env))
    retried.started(), queued.started()
    assert (once.row["state"], once.row["attempts"], dependant.row["reason"]) == ("lost", 1, "dependency")
    assert "the host restarted" in queue.ok("jobs") and queue("wait", once.number).returncode == 1
    unit.terminate()
    assert unit.wait(PATIENCE) == 0 and alive(queued.pid)


def test_out_of_memory_is_named_with_the_peak(queue):
    job = Submitted(queue, "--vram", "8G").started().use(7.5 * GIB)
    job.do("seq 100000; echo 'RuntimeError: CUDA error: out of memory' >&2; exit 1")
    assert (job.ended()["reason"], job.row["attempts"]) == ("out_of_memory", 1)
    assert "out of memory at a peak of 7.5G on a lease of 8G" in queue.ok("jobs")


def test_arguments_and_environment_arrive_unchanged_through_the_store(queue):
    words = [b"a b", b"'\"", b"$(touch injected)", b"one\ntwo", b"\xff\xfe\x80", b"", b"--vram", b"{array_index}", b"%s\\"]
    folder = queue.folder / os.fsdecode(b"odd \xff\n")
    folder.mkdir()
    blocker = queue.job().started()
    submit(queue, "--", "sh", "-c", 'printf "%s\\0" "$PWD" "$ODD" "$@"', "sh", *words, env={"ODD": b"\xe9\n="}, cwd=folder)
    kill_runner()
    blocker.finish()
    queue.ok("wait", "1")
    assert queue.ok("logs", "1", text=False).split(b"\0")[:-1] == [os.fsencode(folder), b"\xe9\n=", *words]


def test_a_job_whose_folder_or_program_is_gone_fails_with_that_reason_and_the_queue_goes_on(queue):
    blocker = queue.job().started()
    (queue.folder / "scratch").mkdir()
    shutil.copy("/bin/true", queue.folder / "tool")
    submit(queue, "--", "touch", queue.folder / "ran", cwd=queue.folder / "scratch")
    submit(queue, "--", "./tool")
    submit(queue, "--", "true")
    (queue.folder / "scratch").rmdir()
    (queue.folder / "tool").unlink()
    blocker.finish()
    queue("wait", "--all")
    ends = [(job["reason"], job["exit_code"]) for job in jobs(queue)]
    assert ends == [("no_folder", None), ("cannot_run", 127), (None, 0)]
    assert f"its folder {queue.folder}/scratch no longer exists" in queue.ok("jobs")
    assert not (queue.folder / "ran").exists()


def own_queue(berth, uid):
    return {"env": {"BERTH_HOME": str(berth.folder / f"home{uid}"), "PASSWORD": f"secret-of-{uid}"}, **user(uid)}


@needs_root
def test_two_users_see_each_others_leases_and_nothing_else(shared):  # noqa: F811
    one = Submitted(shared, "--vram", "512M", **own_queue(shared, ONE)).started()
    two = Submitted(shared, "--vram", "512M", **own_queue(shared, TWO)).started()
    assert [os.stat(f"/proc/{job.pid}").st_uid for job in (one, two)] == [ONE, TWO]
    seen = shared.ok("status", "--json", **two.run)
    assert one.name in seen and "secret" not in seen and "while read" not in seen
    assert [job["name"] for job in jobs(shared, **two.run)] == [two.name]
    for command in (["cancel", one.id], ["broker", "stop", "--force"], ["device", "drain", "a"]):
        refusal(shared(*command, **two.run), 125, "denied")
    refusal(shared("logs", one.id, **two.run), 125, "not_found")
    refusal(shared("logs", one.number, env=one.run["env"], **user(TWO)), 125, "denied")
    private = list((shared.folder / f"home{ONE}").rglob("*"))
    assert {"jobs.db", "1.log"} <= {path.name for path in private}
    assert not [path for path in private if path.stat().st_mode & 0o077]
    shared.ok("cancel", one.id, **user(TWO, ["staff"]))
    assert f"cancelled by uid {TWO}" in one.ended()["detail"]


@needs_root
def test_one_users_thousand_jobs_do_not_hold_up_anothers_first(shared):  # noqa: F811
    blocker = Submitted(shared, **own_queue(shared, ONE)).started()
    submit(shared, "--array", "1-1000", "--", "sleep", "600", **blocker.run)
    until(lambda: shared.status()["waiting"])
    first = Submitted(shared, **own_queue(shared, TWO)).waiting()
    blocker.do("exit 0")
    first.started()


@pytest.fixture
def small_disk(queue):
    folder = queue.home / "queue"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2M,mode=700", "none", folder]).returncode != 0:
        pytest.skip("cannot mount a small disk here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@needs_root
def test_a_job_that_has_filled_the_disk_can_be_cancelled(queue, small_disk):
    job = Submitted(queue, "--retries", "1").started()
    job.do("yes; touch full")
    until((queue.folder / "full").exists)
    assert "logs/1.log, which takes" in refusal(queue("cancel", job.number), 125, "system")
    until(lambda: not alive(job.pid))
    os.truncate(small_disk / "logs/1.log", 0)
    assert (job.ended()["state"], job.row["attempts"]) == ("cancelled", 1)


@needs_root
def test_a_full_disk_is_a_clear_error_that_damages_nothing(queue, small_disk):
    job, following = Submitted(queue).started(), Submitted(queue).waiting()
    queue.ok("runner", "stop")
    queue.shell(f"cat /dev/zero > {small_disk}/ballast")
    assert "full" in refusal(queue("submit", "--", "true"), 125, "system")
    job.do("exit 7")
    until(lambda: not queue.status()["leases"])
    until(lambda: "full" in queue("jobs").stderr)
    assert not following.has_started
    (small_disk / "ballast").unlink()
    following.finish()
    assert "full" in refusal(queue("submit", "--array", "1-500000", "--", "true"), 125, "system")
    assert [(row["exit_code"], row["attempts"]) for row in jobs(queue)] == [(7, 1), (0, 1)]


@pytest.mark.parametrize("harm, said", [("newer", "newer berth"), ("damaged", "backup")])
def test_a_store_that_cannot_be_used_is_refused_untouched(queue, harm, said):
    queue.ok("wait", submit(queue, "--", "true"))
    queue.ok("runner", "stop")
    edit_store(queue, "PRAGMA user_version = 99")
    if harm == "damaged":
        store_of(queue).write_bytes(b"not a database" * 500)
    before = store_of(queue).read_bytes()
    for command in (["jobs"], ["submit", "--", "true"]):
        result = queue(*command)
        assert result.returncode == 125 and said in result.stderr and str(store_of(queue)) in result.stderr
    assert store_of(queue).read_bytes() == before


def test_first_uses_at_once_give_one_runner_and_distinct_numbers(queue):
    clients = [queue.start("submit", "--", "true", stdout=subprocess.PIPE) for _ in range(40)]
    assert sorted(int(client.communicate(timeout=PATIENCE)[0]) for client in clients) == list(range(1, 41))
    assert len(running("berth-runner")) == 1


def test_a_thousand_jobs_each_run_once_however_often_the_daemons_are_killed(queue):
    """Three fit at once. Each takes one of three file locks, so the kernel is the judge of overlaps."""
    chance = random.Random(int(os.environ.get("BERTH_SEED", "1")))
    script = ('echo $0 >> ran; exec 7>>a 8>>b 9>>c; flock -n 7 || flock -n 8 || flock -n 9 || flock -n 7 || flock -n 8 '
              '|| flock -n 9 || echo $0 >> overlaps; exit $(($0 % 5))')
    # Some of them one by one, so that submissions are cut short too.
    submitter = queue.keep(subprocess.Popen(
        ["sh", "-ec", 'berth submit --vram 8G --array 1-800 -- sh -c "$0" {array_index}; '
         'for n in $(seq 801 1000); do berth submit --vram 8G -- sh -c "$0" $n; done; ! berth wait --all', script],
        env=queue.env, cwd=queue.folder, stdout=subprocess.PIPE, text=True))
    kills = dict.fromkeys(["berth-runner", "berthd"], 0)
    deadline = time.monotonic() + 6 * PATIENCE
    done = 0
    while submitter.poll() is None:
        assert time.monotonic() < deadline
        # By progress, so that a slow machine is not killed more often than it can recover.
        until(lambda: len(lines_of(queue.folder / "ran")) > done or submitter.poll() is not None, "progress")
        time.sleep(chance.random() * chance.choice([0.002, 0.02]))
        for name in chance.sample(sorted(kills), chance.choice([1, 1, 2])):
            # A new keeper has its runner's name, until just before it leads a session.
            for pid in [pid for pid in running(name) if stat_fields(pid)[3:4] == [str(pid)] and name_of(pid) == name]:
                kills[name] += 1
                kill(pid)
        done = len(lines_of(queue.folder / "ran"))
    assert submitter.returncode == 0 and submitter.stdout.read().split() == ["1-800", *map(str, range(801, 1001))]
    assert sorted(map(int, lines_of(queue.folder / "ran"))) == list(range(1, 1001))
    assert [(job["exit_code"], job["attempts"]) for job in jobs(queue)] == [(number % 5, 1) for number in range(1, 1001)]
    assert not lines_of(queue.folder / "overlaps") and min(kills.values()) >= 10, kills
    until(lambda: not queue.status()["leases"])
    print(kills)
