"""Several real users of one host, each with a broker of their own at its default paths."""

import ctypes
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import harness
import pytest
from harness import BUILD, Berth

CLONE_NEWNS = 0x20000
MOST_USERS = 4
# Tests that run at once need users of their own. They share the kernel's lists of sockets and processes, so a broker
# would take the other test's broker of the same user for its predecessor, and wait for the leases of that one's jobs.
FIRST_UID = 62000 + MOST_USERS * (os.getpid() % 800)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be several users")


class User(Berth):
    """It shares the folder and the cards of the test's own berth, and has nothing set that berth reads."""

    def __init__(self, host, uid, umask):
        self.folder, self.driver, self._opened = host.folder, host.driver, host._opened
        self._base_config, self._pools = host._base_config, ""
        self.uid = uid
        self.who = {"user": uid, "group": uid, "extra_groups": [], "umask": umask}
        self.home = self.folder / str(uid) / ".config/berth"
        self.home.mkdir(parents=True)
        self.configure("")
        subprocess.run(["chown", "-R", f"{uid}:{uid}", self.folder / str(uid)], check=True)
        self.env = {"PATH": f"{Path(harness.BERTH).parent}:/usr/bin:/bin", "HOME": str(self.folder / str(uid)),
                    "FAKE_NVML_DIR": str(self.driver.folder), "LD_LIBRARY_PATH": str(self.folder / "nvml")}

    def start(self, *arguments, **popen):
        return super().start(*arguments, **{**self.who, **popen})

    def __call__(self, *arguments, **run):
        return super().__call__(*arguments, **{**self.who, **run})

    def entries(self):
        return [path for path in Path("/dev/shm").glob("berth-board-*") if path.lstat().st_uid == self.uid]


@contextmanager
def own_mounts(folder, hidepid):
    """Gives this thread a /tmp and a /dev/shm of its own, so that the default paths are the test's alone."""
    libc = ctypes.CDLL(None, use_errno=True)
    before, here = os.open("/proc/thread-self/ns/mnt", os.O_RDONLY), os.getcwd()
    if libc.unshare(CLONE_NEWNS) != 0:
        pytest.skip("cannot make a mount namespace here")
    try:
        # The checkout may be in /tmp too.
        kept = {path: os.open(path, os.O_PATH) for path in (folder, Path(__file__).parents[2], BUILD)}
        script = "mount --make-rprivate / && mount -t tmpfs none /dev/shm && mount -t tmpfs none /tmp"
        for path, descriptor in kept.items():
            script += f" && mkdir -p '{path}' && mount --no-canonicalize --bind /proc/self/fd/{descriptor} '{path}'"
        if hidepid:
            script += " && mount -t proc -o hidepid=2 proc /proc"
        subprocess.run(["sh", "-c", script], check=True, pass_fds=kept.values())
        for descriptor in kept.values():
            os.close(descriptor)
        yield
    finally:
        assert libc.setns(before, CLONE_NEWNS) == 0
        os.close(before)
        os.chdir(here)


@contextmanager
def users_of(berth, monkeypatch, count, hidepid=False, umask=0o022):
    assert count <= MOST_USERS
    # Other users may not be able to enter the build folder.
    programs = shutil.copytree(Path(harness.BERTH).parent, berth.folder / "bin", copy_function=shutil.copy)
    shutil.copytree(BUILD / "tests/nvml", berth.folder / "nvml")
    for name in ("lib", "lib64"):
        if (libraries := Path(harness.BERTH).parent.with_name(name) / "berth").exists():
            shutil.copytree(libraries, berth.folder / name / "berth")
    monkeypatch.setattr(harness, "BERTH", str(programs / "berth"))
    berth.folder.chmod(0o777)
    berth.driver.folder.chmod(0o777)
    with own_mounts(berth.folder, hidepid):
        yield [User(berth, FIRST_UID + index, umask) for index in range(count)]
