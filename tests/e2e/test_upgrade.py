"""Today's programs beside those of the release, really running. scripts/test-upgrade builds the release for these."""

import os
import shutil
from pathlib import Path

import harness
import pytest
from fake_driver import GIB
from harness import alive, running, stays, until
from submitted import Submitted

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


def test_running_jobs_keep_their_leases_and_exit_statuses(berth, upgrade):
    direct = berth.job("--vram", "10G").allocate(9 * GIB)
    queued = Submitted(berth, "--vram", "10G").started()
    behind = Submitted(berth, "--vram", "8G").waiting()
    leases = [job.lease()["id"] for job in (direct, queued)]
    upgrade()
    berth.ok("runner", "stop")
    berth.ok("broker", "stop", "--force")

    assert behind.row["state"] == "queued"
    berth.ok("broker", "start")
    behind.waiting()
    assert not any(map(is_from_the_release, running("berthd", "berth-runner"))) and is_from_the_release(queued.keeper)
    assert [job.lease()["id"] for job in (direct, queued)] == leases and direct.lease()["used_bytes"] == 9 * GIB
    assert stays(lambda: not behind.has_started)
    direct.do("exit 5")
    queued.do("exit 6")
    assert direct.exit_status() == 5 and queued.ended()["exit_code"] == 6
    behind.finish()


def test_a_waiter_of_the_release_is_served_by_todays_broker(berth, upgrade):
    holder = berth.job().started()
    waiter = berth.job().waiting()
    broker = berth.broker_pid
    upgrade()
    harness.kill_and_wait(broker)
    until(lambda: waiter.waiter(), "the waiter to come back")
    berth.ok("cancel", holder.id)
    assert not alive(holder.pid)
    waiter.started().finish()


def test_todays_command_works_with_the_daemons_of_the_release(berth, upgrade):
    first = Submitted(berth, "--vram", "4G").started()
    upgrade()
    assert berth("run", "--vram", "4G", "--", "sh", "-c", "exit 4").returncode == 4
    Submitted(berth, "--vram", "4G").finish()
    assert all(map(is_from_the_release, running("berthd", "berth-runner")))
    first.finish()
