"""Drives the real executables: a berth of its own for each test, and jobs that do as they are told."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from fake_driver import GIB, FakeDriver

BUILD = Path(os.environ.get("BERTH_BUILD", Path(__file__).parents[2] / "build")).resolve()
BERTH = str(Path(os.environ.get("BERTH_BIN", BUILD / "bin")) / "berth")
PATIENCE = 30
DAEMONS = ("berthd", "berth-runner", "berth-keeper")
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)

# Reports its environment and pid, then runs each line that the test sends it.
PUPPET = 'env > "$0.env"; echo $$ > "$0.tmp"; mv "$0.tmp" "$0.pid"; while read -r line; do eval "$line"; done < "$0"'


def until(condition, what="the condition", timeout=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def stays(condition, seconds=0.6):
    """For what must not happen: the condition holds throughout, which is longer than two readings."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if not condition():
            return False
        time.sleep(0.02)
    return True


def stat_fields(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def state_of(pid):
    return (stat_fields(pid) or ["Z"])[0]


def alive(pid):
    return state_of(pid) not in "ZX"


def children_of(pid):
    found = []
    try:
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            found += [int(word) for word in listing.read_text().split()]
    except (FileNotFoundError, ProcessLookupError):
        pass
    return found


def name_of(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def running(*names):
    """The living processes with those names that this test started.

    A child that still has its parent's name is left out, since it is about to become another program.
    """
    found, pending = [], [(pid, "") for pid in children_of(os.getpid())]
    while pending:
        pid, parents_name = pending.pop()
        name = name_of(pid)
        pending += [(child, name) for child in children_of(pid)]
        if name in names and name != parents_name and alive(pid):
            found.append(pid)
    return found


def kill(pid):
    try:
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass


def kill_and_wait(pid):
    kill(pid)
    until(lambda: not alive(pid), f"pid {pid} to die")


def is_listening(path):
    """A socket's file exists a moment before it has its mode and takes connections."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def stop_and_wait(pid):
    """A process stops only when it next gets a core, which on a busy host can be after the test has gone on."""
    os.kill(pid, signal.SIGSTOP)
    until(lambda: state_of(pid) == "T", f"pid {pid} to stop")


def end_all_descendants():
    """The test process is a subreaper, so whatever a test started is below it, daemons too.

    Returns the daemons that had crashed: they are replaced so smoothly that a test would not notice.
    """
    crashed = []
    while pids := children_of(os.getpid()):
        for pid in pids:
            kill(pid)
        for pid in pids:
            name, status = name_of(pid), os.waitpid(pid, 0)[1]
            if name in DAEMONS and os.WIFSIGNALED(status) and os.WTERMSIG(status) in CRASHES:
                crashed.append(name)
    return crashed


class Job:
    """A `berth run` of the puppet."""

    def __init__(self, berth, name, options, **popen):
        self.berth = berth
        self.name = name
        self.path = berth.folder / name
        os.mkfifo(self.path)
        self._orders = open(self.path, "r+b", buffering=0)
        self._stderr = Path(f"{self.path}.stderr")
        with open(self._stderr, "wb") as stderr:
            command = ["run", "--name", name, *options, "--", "sh", "-c", PUPPET, str(self.path)]
            self.front = berth.start(*command, stderr=stderr, **popen)

    @property
    def has_started(self):
        return Path(f"{self.path}.pid").exists()

    def started(self):
        try:
            until(lambda: self.has_started or self.front.poll() is not None, f"{self.name} to start")
        finally:
            assert self.has_started, self.stderr
        return self

    def waiting(self):
        """Returns once it has been told to wait, for a reason that no reading will change."""
        until(lambda: self.has_started or self.front.poll() is not None
              or ("waits for" in self.stderr and self.waiter().get("reason", "reading") not in ("reading", "starting")))
        assert not self.has_started and self.front.poll() is None, f"{self.name} does not wait: {self.stderr}"
        return self

    def waiter(self):
        return next((row for row in self.berth.status()["waiting"] if row["name"] == self.name), {})

    def lease(self):
        return next((row for row in self.berth.status()["leases"] if row["name"] == self.name), {})

    @property
    def id(self):
        return until(lambda: self.env["BERTH_LEASE"] if self.has_started else self.waiter().get("id"))

    @property
    def pid(self):
        return int(Path(f"{self.started().path}.pid").read_text())

    @property
    def keeper(self):
        return until(lambda: [pid for pid in children_of(self.front.pid) if name_of(pid) == "berth-keeper"])[0]

    @property
    def env(self):
        lines = Path(f"{self.started().path}.env").read_text().splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)

    @property
    def gpus(self):
        uuids = [gpu["uuid"] for gpu in self.berth.driver.gpus]
        return [uuids.index(uuid) for uuid in self.env["BERTH_DEVICES"].split(",")]

    @property
    def stderr(self):
        return self._stderr.read_text()

    def do(self, line):
        self._orders.write(line.encode() + b"\n")

    def spawn(self, line):
        """Runs a line in the background, and returns the pid."""
        report = Path(f"{self.path}.child{time.monotonic_ns()}")
        self.do(f"{line} & echo $! > {report}.tmp; mv {report}.tmp {report}")
        until(report.exists)
        return int(report.read_text())

    def allocate(self, size, gpu=None):
        self.berth.driver.hold(self.pid, self.gpus[0] if gpu is None else gpu, size)
        return self

    def exit_status(self):
        return self.front.wait(PATIENCE)

    def finish(self):
        self.do("exit 0")
        assert self.exit_status() == 0, self.stderr

    def close(self):
        self._orders.close()


class Connection:
    """A client that speaks the protocol itself."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(PATIENCE)
        self.lines = self.socket.makefile("rb")

    def send(self, op, **fields):
        self.socket.sendall(json.dumps({"v": 1, "op": op, **fields}).encode() + b"\n")

    def receive(self):
        line = self.lines.readline()
        return json.loads(line) if line else None

    def ask(self, op, **fields):
        self.send(op, **fields)
        return self.receive()

    def close(self):
        self.lines.close()
        self.socket.close()


class Events:
    """A `berth events` that is known to be watching."""

    def __init__(self, berth, as_json):
        self._paths = [berth.folder / f"events.{name}" for name in ("out", "err")]
        with open(self._paths[0], "wb") as out, open(self._paths[1], "wb") as err:
            self.process = berth.start("events", *(["--json"] if as_json else []), stdout=out, stderr=err)
        until(lambda: "watching" in self.stderr)

    @property
    def text(self):
        return self._paths[0].read_text()

    @property
    def stderr(self):
        return self._paths[1].read_text()

    def all(self):
        return [json.loads(line) for line in self.text.split("\n")[:-1]]

    def wait_for(self, kind, count=1):
        def enough():
            found = [event for event in self.all() if event["event"] == kind]
            return found if len(found) >= count else None
        return until(enough, f"{count} {kind} events")


class Berth:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.home.mkdir()
        self.socket = self.home / "broker.sock"
        self.env = {"PATH": f"{Path(BERTH).parent}:/usr/bin:/bin:/usr/sbin", "BERTH_HOME": str(self.home)}
        # The fake cards of all tests have the same UUIDs, so each test has a board of its own.
        self.board = self.folder / "board"
        self.board.mkdir()
        self.board.chmod(0o1777)
        self.env["BERTH_BOARD"] = str(self.board)
        if os.environ.get("BERTH_SANITIZED"):
            # A report must not pass unseen, though the daemon is replaced at once. The fixture looks for these files.
            options = f"log_path={self.folder}/sanitizer:abort_on_error=1:detect_leaks=0"
            self.env.update(ASAN_OPTIONS=options, UBSAN_OPTIONS=options)
        self.driver = None
        self._opened = []
        self._base_config = self._pools = ""

    def with_gpus(self, *sizes_in_gib, library="nvml", **settings):
        """Cards with exactly that capacity, on an otherwise empty bus."""
        self.driver = FakeDriver(self.folder / "driver", BUILD / "tests" / library)
        self.env.update(self.driver.environment)
        for size in sizes_in_gib:
            self.driver.add_gpu(size * GIB, **settings)
        self._base_config = f'headroom = "0G"\nsysfs_root = "{self.folder}/sys"\n'
        return self.configure("")

    def with_pools(self, **sizes):
        self._base_config = "use_gpus = false\n"
        self._pools = "".join(f'\n[[pool]]\nname = "{name}"\nsize = "{size}"' for name, size in sizes.items())
        return self.configure("")

    def configure(self, text):
        return self.write_config(self._base_config + text + self._pools)

    def write_config(self, content):
        draft = self.home / "config.new"
        draft.write_bytes(content if isinstance(content, bytes) else content.encode())
        draft.replace(self.home / "config.toml")
        return self

    def start(self, *arguments, env=None, **popen):
        popen = {"stdin": subprocess.DEVNULL, "cwd": self.folder, "start_new_session": True, **popen}
        process = subprocess.Popen([BERTH, *arguments], env={**self.env, **(env or {})}, **popen)
        self._opened.append(process)
        return process

    def __call__(self, *arguments, env=None, **run):
        run = {"capture_output": True, "text": True, "cwd": self.folder, "timeout": PATIENCE, **run}
        if "input" not in run:
            run.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run([BERTH, *arguments], env={**self.env, **(env or {})}, **run)

    def ok(self, *arguments, **run):
        result = self(*arguments, **run)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def shell(self, script):
        return subprocess.run(["bash", "-c", script], env=self.env, cwd=self.folder, stdin=subprocess.DEVNULL,
                              capture_output=True, text=True, timeout=PATIENCE)

    def job(self, *options, name=None, **popen):
        job = Job(self, name or f"job{len(self._opened)}", options, **popen)
        self._opened.append(job)
        return job

    def foreign(self, size, gpu=0, kinds="C"):
        """A process outside berth that holds GPU memory."""
        process = subprocess.Popen(["sleep", "600"])
        self._opened.append(process)
        self.driver.hold(process.pid, gpu, size, kinds)
        return process

    def connect(self):
        self.ok("broker", "start")
        connection = Connection(self.socket)
        self._opened.append(connection)
        return connection

    def events(self, as_json=True):
        return Events(self, as_json)

    def keep(self, opened):
        """It is closed when the test ends."""
        self._opened.append(opened)
        return opened

    def status(self):
        return json.loads(self.ok("status", "--json"))

    def device(self, index=0):
        return self.status()["devices"][index]

    @property
    def broker_pid(self):
        return self.status()["broker"]["pid"]

    def close(self):
        crashed = end_all_descendants()
        for opened in self._opened:
            if isinstance(opened, subprocess.Popen):
                opened.poll()
            else:
                opened.close()
        return crashed


def refusal(result, status, code):
    """Checks that a command was refused in one line, and returns the line."""
    assert result.returncode == status, result.stderr
    assert result.stderr.startswith(f"berth: {code}: ") and result.stderr.count("\n") == 1, result.stderr
    assert result.stdout == ""
    return result.stderr
