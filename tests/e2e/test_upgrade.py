"""Today's programs beside those of the release, really running. scripts/test-upgrade builds the release for these."""

import os
import shutil
from pathlib import Path

import harness
import pytest
from fake_driver import GIB
from harness import alive, running, stays, until
from submitted import Submitted, jobs, states, submit

RELEASED = os.environ.get("BERTH_RELEASE_BIN")
pytestmark = pytest.mark.skipif(not RELEASED, reason="needs the release's programs; run scripts/test-upgrade")


@pytest.fixture
def upgrade(berth, monkeypatch):
    """Installs the release. Calling the result puts today's programs in its place, as a package manager does."""
    today, installed = Path(harness.BERTH).parent, berth.folder / "bin"
    shutil.copytree(RELEASED, installed)
    monkeypatch.setattr(harness, "BERTH", str(installed / "berth"))
    berth.with_gpus(24)

    def install_today():
        for program in today.iterdir():
            Path(shutil.copy(program, installed / "new")).replace(installed / program.name)
    return install_today


def is_from_the_release(pid):
    return os.readlink(f"/proc/{pid}/exe").endswith("(deleted)")


def daemons_from_the_release():
    return [harness.name_of(pid) for pid in running("berthd", "berth-runner") if is_from_the_release(pid)]


def test_running_jobs_keep_their_leases_and_exit_statuses(berth, upgrade):
    direct = berth.job("--vram", "10G").allocate(9 * GIB)
    queued = Submitted(berth, "--vram", "10G").started()
    behind = Submitted(berth, "--vram", "8G").waiting()
    leases = [job.lease()["id"] for job in (direct, queued)]
    upgrade()

    assert behind.row["state"] == "queued"
    behind.waiting()
    assert not daemons_from_the_release() and is_from_the_release(queued.keeper)
    assert [job.lease()["id"] for job in (direct, queued)] == leases and direct.lease()["used_bytes"] == 9 * GIB
    assert stays(lambda: not behind.has_started)
    direct.do("exit 5")
    queued.do("exit 6")
    assert direct.exit_status() == 5 and queued.ended()["exit_code"] == 6
    behind.finish()


def test_todays_command_replaces_the_broker_of_the_release_while_jobs_run_and_wait(berth, upgrade):
    holder = berth.job("--vram", "20G").started()
    waiter = berth.job("--vram", "20G").waiting()
    # The runner asks the broker for only a few of these, and tells it of the rest in a message that has gone since.
    sweep = submit(berth, "--vram", "20G", "--array", "1-30", "--", "true")
    until(lambda: berth.status()["backlog"])
    lease, place = holder.id, waiter.id
    upgrade()

    until(lambda: berth.status()["waiting_count"] > 1 and waiter.waiter(), "the waiters to come back")
    assert daemons_from_the_release() == ["berth-runner"]
    assert (holder.id, waiter.id) == (lease, place) and is_from_the_release(holder.keeper)
    assert stays(lambda: not waiter.has_started)
    berth.ok("cancel", lease)
    assert not alive(holder.pid)
    waiter.started().finish()
    # The status is asked of the broker alone, so it is the release's runner that works the sweep off.
    until(lambda: not any(map(berth.status().get, ("leases", "waiting", "backlog", "submitted"))), "the sweep to end")
    assert states(berth, sweep) == ["succeeded"] * 30


def test_todays_broker_preempts_a_job_whose_keeper_is_the_releases(berth, upgrade):
    job = Submitted(berth, "--preemptible", "--vram", "20G").started()
    first_run, keeper = job.pid, job.keeper
    upgrade()
    assert job.row["state"] == "running" and until(job.lease)
    assert not daemons_from_the_release() and is_from_the_release(keeper)

    os.unlink(f"{job.path}.pid")
    ordinary = berth.job("--vram", "20G").started()
    assert not alive(first_run)
    until(lambda: job.row["state"] == "queued")
    ordinary.finish()
    job.finish()
    assert (job.row["attempts"], job.row["preemptions"]) == (2, 1)


def test_todays_command_replaces_the_runner_of_the_release_while_its_jobs_run_on(berth, upgrade):
    first = Submitted(berth, "--vram", "4G").started()
    upgrade()
    second = Submitted(berth, "--vram", "4G")
    assert not any(map(is_from_the_release, running("berth-runner"))) and is_from_the_release(first.keeper)
    second.finish()
    assert len(jobs(berth)) == 2
    first.finish()
