"""A berth of its own on one real card, and the jobs that a case starts there."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from worker import write_whole

GIB = 1 << 30
WORKER = str(Path(__file__).resolve().with_name("worker.py"))
# A first import of a framework from a cold disk takes most of this.
PATIENCE = 60
LONG = 600


class Failure(Exception):
    pass


class Skip(Exception):
    """The case cannot be tried on this host."""


def require(condition, complaint):
    if not condition:
        raise Failure(complaint)


def process_fields(pid):
    """Those of /proc/PID/stat that follow the name; empty if the process is gone."""
    try:
        fields = Path("/proc/{}/stat".format(pid)).read_text().rpartition(") ")[2].split()
    except OSError:
        return []
    return [] if fields[0] == "Z" else fields


def parent_of(pid):
    return int(process_fields(pid)[1])


def room_in(lease):
    """What a job can allocate within that lease, beside its context."""
    return lease - min(3 * GIB // 2, lease * 2 // 3)


class Job:
    def __init__(self, rig, name, front=None, number=None):
        self.rig, self.name, self.front, self.number = rig, name, front, number

    def file(self, kind):
        return self.rig.folder / "{}.{}".format(self.name, kind)

    def last_words(self):
        text = self.file("log").read_text(errors="replace") if self.front else self.rig.berth("logs", self.number).stdout
        return " / ".join(text.strip().splitlines()[-3:])

    def holding(self):
        """Returns its pid, once it has its memory."""
        self.rig.until(lambda: self.file("holding").exists() or (self.front and self.front.poll() is not None),
                       self.name + " to allocate")
        require(self.file("holding").exists(), "{} ended early: {}".format(self.name, self.last_words()))
        return int(self.file("holding").read_text())

    def order(self, *words):
        """worker.py lists the orders."""
        write_whole(str(self.file("order")), json.dumps(words))

    def has_answered(self):
        require(self.front.poll() is None, "{} ended early: {}".format(self.name, self.last_words()))
        return self.file("answer").exists()

    def answer(self):
        self.rig.until(self.has_answered, self.name + " to answer")
        answer = json.loads(self.file("answer").read_text())
        self.file("answer").unlink()
        return answer

    def ask(self, *words):
        self.order(*words)
        return self.answer()

    def row(self, table):
        return next((row for row in self.rig.status()[table] if row["name"] == self.name), None)

    def exit_status(self):
        self.rig.until(lambda: self.front.poll() is not None, self.name + " to end")
        return self.front.returncode

    def succeeds(self):
        require(self.exit_status() == 0, "{} exited with {}: {}".format(self.name, self.front.returncode, self.last_words()))

    def stop(self):
        self.file("stop").touch()

    def finish(self):
        self.stop()
        self.succeeds()


class Rig:
    def __init__(self, program, folder, deadline):
        self.program, self.folder, self.deadline = str(program), folder, deadline
        (folder / "home").mkdir()
        # The test's broker is its own, but it has to be on the same board as the other brokers that use the card.
        self.env = {name: value for name, value in os.environ.items()
                    if name == "BERTH_BOARD" or not name.startswith("BERTH_")}
        self.env["BERTH_HOME"] = str(folder / "home")
        self.fronts = []
        self.jobs_made = 0
        self.card = None

    def berth(self, *arguments, timeout=None):
        return subprocess.run([self.program, *map(str, arguments)], env=self.env, cwd=str(self.folder),
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                              universal_newlines=True, timeout=timeout or self.patience())

    def ok(self, *arguments):
        result = self.berth(*arguments)
        require(result.returncode == 0, "`berth {}` failed: {}".format(arguments[0], result.stderr.strip()))
        return result.stdout.strip()

    def has_time(self):
        return time.monotonic() < self.deadline

    def patience(self):
        return max(min(PATIENCE, self.deadline - time.monotonic()), 1)

    def until(self, condition, what):
        deadline = time.monotonic() + self.patience()
        while not condition():
            require(time.monotonic() < deadline, "timed out waiting for " + what)
            time.sleep(0.02)

    def status(self):
        return json.loads(self.ok("status", "--json"))

    def choose_card(self):
        """Takes the visible card with the most room."""
        cards = [card for card in self.status()["devices"] if card["kind"] in ("nvidia", "mig")]
        require(cards, "berth finds no NVIDIA card; see what nvidia-smi says")
        granted = self.ok("run", "--no-wait", "--require=vendor=nvidia", "--vram=4G", "--", "printenv", "BERTH_DEVICES")
        self.card = next(card for card in cards if card["id"] == granted)

    def share(self, fraction):
        return int(self.card["available_bytes"] * fraction)

    def card_now(self):
        return next(card for card in self.status()["devices"] if card["id"] == self.card["id"])

    def words_for(self, framework, lease, fill, seconds, name):
        """Unless it is told otherwise, the job fills its lease but for room for its context."""
        return ["--device", self.card["id"], "--vram={}B".format(lease), "--",
                sys.executable, "-B", WORKER, framework, str(fill or room_in(lease)), name, str(seconds)]

    def new_name(self):
        self.jobs_made += 1
        return "job{}".format(self.jobs_made)

    def run(self, framework, lease, fill=None, seconds=LONG, options=(), name=None):
        job = Job(self, name or self.new_name())
        with job.file("log").open("wb") as log:
            job.front = subprocess.Popen(
                [
                    self.program,
                    "run",
                    "--name",
                    job.name,
                    *options,
                    *self.words_for(framework, lease, fill, seconds, job.name),
                ],
                env=self.env,
                cwd=str(self.folder),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.fronts.append(job.front)
        return job

    def submit(self, framework, lease):
        name = self.new_name()
        return Job(self, name, number=self.ok("submit", "--name", name, *self.words_for(framework, lease, None, LONG, name)))

    def kill(self, pid):
        os.kill(pid, signal.SIGKILL)
        self.until(lambda: not process_fields(pid), "pid {} to die".format(pid))

    def clear(self):
        """Ends whatever a case has left behind, through berth itself."""
        status = json.loads(self.berth("status", "--json", timeout=10).stdout or "{}")
        numbers = [row["job"] for row in status.get("waiting", []) if row["job"]]
        ids = [row["id"] for row in status.get("waiting", []) + status.get("leases", [])]
        if numbers:
            self.berth("cancel", "1-{}".format(max(numbers)), timeout=15)
        if ids:
            self.berth("cancel", *ids, timeout=15)
        for front in self.fronts:
            front.kill()
            front.wait()
        self.fronts = []

    def close(self):
        self.clear()
        self.berth("runner", "stop", timeout=10)
        self.berth("broker", "stop", timeout=10)
