"""A real Slurm on loopback, in namespaces of its own, whose nodes each have fake GPUs.

n1 and n2 have two cards of 16 GiB each, and are configured by `berth slurm gres`. n3, alone in the partition
`whole`, has one card and no shards. The partition `unset` is n1 with no default for memory.
The login node has no GPU. All share a host name, /tmp and the home folders.
"""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from fake_driver import GIB, FakeDriver
from harness import BERTH, BUILD, children_of, until

PATIENCE = 90
FIRST_UID = 52000
USERS = 64
TOOLS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter", "setpriv")
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
ADDRESS = "NodeHostname=localhost NodeAddr=127.0.0.1"

# Process 1 of the cluster. It ends when its input does, and everything else with it.
INIT = """set -e
ip link set lo up
# With no other address than 127.0.0.1, glibc resolves nothing.
ip addr add 127.0.0.2/8 dev lo
hostname localhost
mount --bind "$0/passwd" /etc/passwd
mount -t tmpfs tmpfs /run
# A job that is not given BERTH_BOARD must not meet the brokers of the real host.
mount -t tmpfs tmpfs /dev/shm
mkdir "$0/tmp/${0##*/}"
mount --bind "$0" "$0/tmp/${0##*/}"
mount --rbind "$0/tmp" /tmp
echo ready
read -r _ || true
"""

NODE = """set -e
mount --bind "$0/$1/driver" "$0/driver"
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
echo $$ > "$0/$1/pid"
exec slurmd -D -N "$1"
"""

CONFIG = """ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={0}/munge.sock
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/%n/spool
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/%n/slurmd.pid
SlurmctldLogFile={0}/controller.log
SlurmdLogFile={0}/%n/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=4
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1,sched_min_interval=0
ReturnToService=2
NodeName=DEFAULT CPUs=16 RealMemory=65536
"""


def why_not():
    """Why no cluster can be started here; None if one can."""
    if os.geteuid() != 0:
        return "a Slurm cluster needs root"
    if missing := [tool for tool in TOOLS if not shutil.which(tool, path=SYSTEM_PATH)]:
        return f"a Slurm cluster needs {', '.join(missing)}"
    if subprocess.run(["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "true"]).returncode != 0:
        return "a Slurm cluster needs namespaces"
    return None


class Cluster:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="berth-slurm-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.drivers = {}
        self._started = []
        self._users = 0
        self._init = None
        self.env = {"PATH": f"{self.folder}/bin:{SYSTEM_PATH}", "SLURM_CONF": f"{self.folder}/slurm.conf",
                    "FAKE_NVML_DIR": f"{self.folder}/driver", "LD_LIBRARY_PATH": f"{self.folder}/lib",
                    "BERTH_BOARD": f"{self.folder}/board"}

    def boot(self):
        self._lay_out()
        self._init = subprocess.Popen(
            ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", INIT,
             str(self.folder)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.env)
        assert self._init.stdout.readline() == b"ready\n"
        self._configure()
        munge = f"{self.folder}/munge"
        self.ok("mungekey", "-c", "-k", f"{munge}.key")
        self.start("munged", "-F", "-S", f"{munge}.sock", f"--key-file={munge}.key", f"--pid-file={munge}.pid",
                   f"--seed-file={munge}.seed", "--origin=127.0.0.1")
        until(Path(f"{munge}.sock").exists, "munged")
        self.start_controller()
        for node in self.drivers:
            self.start("unshare", "--mount", "sh", "-c", NODE, str(self.folder), node)
        self.wait_until_idle()

    def _lay_out(self):
        # Copies, since the build's folder may be closed to other users.
        shutil.copytree(Path(BERTH).parent, self.folder / "bin")
        shutil.copytree(BUILD / "tests" / "nvml", self.folder / "lib")
        shutil.copytree(Path(BERTH).parents[1] / "lib/berth", self.folder / "lib/berth")
        for name in ("state", "tmp", "home", "dev"):
            (self.folder / name).mkdir()
        (self.folder / "tmp").chmod(0o1777)
        users = "".join(f"user{n}:x:{FIRST_UID + n}:65534::{self.folder}/home/user{n}:/bin/sh\n" for n in range(USERS))
        (self.folder / "passwd").write_text(f"root:x:0:0::{self.folder}/home/root:/bin/sh\n{users}")
        FakeDriver(self.folder / "driver", self.folder / "lib")
        (self.folder / "board").mkdir()
        (self.folder / "board").chmod(0o1777)
        for number, cards in ((1, 2), (2, 2), (3, 1)):
            (self.folder / f"n{number}" / "spool").mkdir(parents=True)
            driver = self.drivers[f"n{number}"] = FakeDriver(self.folder / f"n{number}" / "driver", self.folder / "lib")
            for card in range(cards):
                driver.add_gpu(16 * GIB, uuid=f"GPU-{number}000000{card}-0000-4000-8000-000000000000")
        for card, minor in enumerate((3, 5)):
            os.mknod(self.folder / "dev" / f"nvidia{card}", 0o20666, os.makedev(1, minor))

    def _configure(self):
        config, gres = CONFIG.format(self.folder), ""
        for number, node in enumerate(("n1", "n2"), 1):
            home = self.folder / node / "gres"
            home.mkdir()
            (home / "config.toml").write_text('headroom = "0G"\n')
            env = {"BERTH_HOME": str(home), "FAKE_NVML_DIR": str(self.drivers[node].folder)}
            lines = self.ok("berth", "slurm", "gres", "--node", node, env=env).splitlines()
            self.ok("berth", "broker", "stop", env=env)
            gres += "".join(f"{line}\n" for line in lines if " Name=" in line)
            config += "".join(f"{line}\n" for line in lines if line.startswith("GresTypes=") and number == 1)
            config += "".join(f"{line} {ADDRESS} Port={16820 + number}\n" for line in lines if " Gres=" in line)
        # The nodes claim 16 CPUs, so each CPU's share is not what `berth slurm gres` finds on this host.
        config += (f"NodeName=n3 {ADDRESS} Port=16823 Gres=gpu:plain:1\n"
                   "PartitionName=main Nodes=n1,n2 Default=YES State=UP DefMemPerCPU=256\n"
                   "PartitionName=whole Nodes=n3 State=UP DefMemPerCPU=256\n"
                   "PartitionName=unset Nodes=n1 State=UP\n")
        gres += "NodeName=n3 Name=gpu Type=plain File=/dev/nvidia0\n"
        (self.folder / "slurm.conf").write_text(config)
        (self.folder / "gres.conf").write_text(gres.replace("/dev/", f"{self.folder}/dev/"))

    def _inside(self, command, node=None, uid=None):
        words = ["nsenter", "--target", str(children_of(self._init.pid)[0]), "--net", "--uts", "--pid", "--mount"]
        if node:
            words += ["nsenter", "--mount", "--target", (self.folder / node / "pid").read_text().strip()]
        if uid:
            words += ["setpriv", f"--reuid={uid}", "--regid=65534", "--clear-groups"]
        return words + list(command)

    def start(self, *command, node=None, uid=None, env=None, **popen):
        popen = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **popen}
        process = subprocess.Popen(self._inside(command, node, uid), env={**self.env, **(env or {})}, **popen)
        self._started.append(process)
        return process

    def run(self, *command, node=None, uid=None, env=None, **run):
        run = {"capture_output": True, "text": True, "timeout": PATIENCE, **run}
        if "input" not in run:
            run["stdin"] = subprocess.DEVNULL
        return subprocess.run(self._inside(command, node, uid), env={**self.env, **(env or {})}, **run)

    def ok(self, *command, **run):
        result = self.run(*command, **run)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start_controller(self):
        self._controller = self.start("slurmctld", "-D")
        until(lambda: self.run("scontrol", "ping").returncode == 0, "the controller", PATIENCE)

    def restart_controller(self):
        """Returns once the nodes have told it of their cards, which they would otherwise do only when next asked."""
        self.start_controller()
        self.reconfigure()

    def reconfigure(self):
        self.ok("scontrol", "reconfigure")
        until(lambda: "SlurmdStartTime=None" not in self.ok("scontrol", "show", "nodes"), "the nodes to register", PATIENCE)

    @contextlib.contextmanager
    def health_checks(self):
        """slurmd runs berth's on every node. Not all the time, as that leaves the controller no turn to ping."""
        config = self.folder / "slurm.conf"
        plain = config.read_text()
        config.write_text(f"{plain}HealthCheckProgram={self.folder}/bin/berth-slurm\nHealthCheckInterval=1\n")
        self.reconfigure()
        try:
            yield
        finally:
            config.write_text(plain)
            self.reconfigure()
            until(lambda: "berth-slurm" not in self.processes(0).values(), "the last check to end", PATIENCE)

    def signal_controller(self, signal):
        self.signal((self.folder / "controller.pid").read_text().strip(), signal)
        if signal in ("TERM", "KILL"):
            self._controller.wait(PATIENCE)

    def signal(self, pid, signal="KILL"):
        """`pid` is one of the cluster's own."""
        self.ok("sh", "-c", 'kill -s "$0" "$1"', signal, str(pid))

    def processes(self, uid):
        """The names of that user's living processes, by their pids in the cluster."""
        found = {}
        for folder in Path(f"/proc/{children_of(self._init.pid)[0]}/root/proc").glob("[0-9]*"):
            try:
                fields = dict(line.split(":\t", 1) for line in (folder / "status").read_text().splitlines() if ":\t" in line)
            except OSError:
                continue
            if fields["Uid"].split()[0] == str(uid) and fields["State"][0] not in "ZX":
                found[int(folder.name)] = fields["Name"]
        return found

    def node_state(self, node):
        """Its state and the reason for it."""
        state, reason = self.ok("sinfo", "-h", "-p", "main,whole", "-n", node, "-N", "-o", "%T|%E").strip().split("|", 1)
        # After a resume it is marked as not responding, until it has.
        return state.rstrip("*"), reason

    def undrain_nodes(self):
        """A drain that a failed test left behind would make every later test wait in vain for idle nodes."""
        for node in set(self.ok("sinfo", "-h", "-N", "-t", "drain", "-o", "%N").split()):
            self.ok("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")

    def wait_until_idle(self):
        until(
            lambda: self.run("sinfo", "-h", "-p", "main,whole", "-N", "-o", "%T").stdout.split() == ["idle"] * 3,
            "idle nodes",
            PATIENCE,
        )

    def confined_driver(self, uuid):
        driver = FakeDriver(self.folder / "confined", self.folder / "lib")
        driver.add_gpu(16 * GIB, uuid=uuid)
        return driver

    def new_user(self):
        self._users += 1
        return User(self, self._users)

    def logs(self):
        paths = [self.folder / "controller.log", *self.folder.glob("n?/slurmd.log")]
        return "\n".join(line for path in paths if path.exists() for line in path.read_text().splitlines()[-40:])

    def close(self):
        if self._init:
            self._init.stdin.close()
            for process in self._started + [self._init]:
                process.wait(PATIENCE)
            self._init.stdout.close()
        shutil.rmtree(self.folder)


class User:
    """Someone with no privileges on the login node, whose home folder every node shares."""

    def __init__(self, cluster, number):
        self.cluster = cluster
        self.name = f"user{number}"
        self.uid = FIRST_UID + number
        self.home = cluster.folder / "home" / self.name
        config = self.home / ".config" / "berth"
        config.mkdir(parents=True)
        for folder in (self.home, config.parent, config):
            os.chown(folder, self.uid, 65534)
        self.env = {"HOME": str(self.home)}
        self.configure("")

    def configure(self, text):
        (self.home / ".config/berth/config.toml").write_text(f'headroom = "0G"\nsysfs_root = "/nonexistent"\n{text}')

    def _as_user(self, call, command, env=None, folder=None, **more):
        return call("env", "-C", folder or self.home, *command, uid=self.uid, env={**self.env, **(env or {})}, **more)

    def run(self, *command, **run):
        return self._as_user(self.cluster.run, command, **run)

    def ok(self, *command, **run):
        return self._as_user(self.cluster.ok, command, **run)

    def start(self, *command, **popen):
        return self._as_user(self.cluster.start, command, **popen)

    def submit(self, *arguments, **run):
        """Returns what it printed."""
        return self.ok("berth", "submit", "--slurm", *arguments, **run).strip()

    def jobs(self):
        return json.loads(self.ok("berth", "jobs", "--json"))

    def job(self, number):
        return next(job for job in self.jobs() if str(job["id"]) == str(number))

    def wait_for(self, number, state):
        return until(lambda: (job := self.job(number))["state"] == state and job, f"job {number} to be {state}", PATIENCE)

    def squeue(self, fields, states="all"):
        """A row of fields for each of this user's jobs that Slurm knows."""
        wanted = ",".join(f"{field}:|" for field in fields.split())
        lines = self.ok("squeue", "-h", "-r", "-u", self.name, "-t", states, "-S", "i", "-O", wanted).splitlines()
        return [line.split("|")[:-1] for line in lines]

    def pids(self, name):
        return [pid for pid, found in self.cluster.processes(self.uid).items() if found == name]
