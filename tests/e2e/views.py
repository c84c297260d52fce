"""Drives the views: `berth top` in tmux, and `berth web` over HTTP."""

import http.client
import json
import re
import shlex
import socket
import subprocess
import time

from harness import BERTH, PATIENCE, running, until


class Top:
    """`berth top` in a tmux server of its own. A shell around it reports how it ended."""

    def __init__(self, berth, columns=80, rows=24, interval="100ms", **env):
        self.socket = berth.folder / f"tmux{time.monotonic_ns()}"
        self.env = {**berth.env, "LANG": "C.UTF-8"}
        words = ["env", "TERM=screen-256color", *(f"{name}={value}" for name, value in env.items()), BERTH, "top",
                 "--interval", interval]
        script = f'trap : INT; before=$(stty -g); {shlex.join(words)}; echo "ended with $?"; ' \
                 '[ "$(stty -g)" = "$before" ] && echo "terminal restored"; exec sleep 600'
        self.tmux("new-session", "-d", "-x", str(columns), "-y", str(rows), "sh", "-c", script,
                  ";", "set", "status", "off")
        self.resize(columns, rows)

    def tmux(self, *arguments):
        return subprocess.run(["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *arguments], env=self.env, check=True,
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, timeout=PATIENCE).stdout

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def shows(self, pattern):
        """Waits for a match on the screen, and returns it."""
        try:
            return until(lambda: re.search(pattern, self.screen(), re.MULTILINE), repr(pattern))
        except AssertionError as error:
            raise AssertionError(f"{error}, on this screen:\n{self.screen()}") from None

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", str(columns), "-y", str(rows))

    @property
    def pid(self):
        return until(lambda: running("berth-top"))[0]


class Web:
    """`berth web`, on a port that the kernel chose."""

    def __init__(self, berth, *options, listen="0", env=None):
        log = berth.folder / f"web{time.monotonic_ns()}.stderr"
        with open(log, "wb") as stderr:
            self.process = berth.start("web", "--listen", listen, *options, stderr=stderr, env=env)
        until(lambda: log.read_text().endswith("\n"), "berth web to start")
        self.greeting = log.read_text()
        assert "the dashboard is at" in self.greeting
        self.port = int(re.search(r":(\d+)/", self.greeting)[1])
        self.url = f"http://127.0.0.1:{self.port}/"
        self.berth = berth

    def open(self, path, method="GET", body=None, **headers):
        connection = self.berth.keep(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        return self.berth.keep(connection.getresponse())

    def get(self, path, **options):
        """The response, with its body as `text`."""
        response = self.open(path, **options)
        response.text = response.read().decode()
        return response

    def json(self, path):
        response = self.get(path)
        assert response.headers["Content-Type"] == "application/json"
        return json.loads(response.text)

    def connect(self):
        return self.berth.keep(socket.create_connection(("127.0.0.1", self.port), PATIENCE))

    def live(self, span="5m"):
        return Stream(self.open(f"/v1/live?span={span}"))


class Stream:
    def __init__(self, response):
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
        self.response = response

    def next(self, name, test=lambda data: True):
        """The data of the next event of that name that passes the test."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            line = self.response.readline()
            assert line, "the stream ended"
            if line == f"event: {name}\n".encode():
                data = json.loads(self.response.readline().removeprefix(b"data: "))
                if test(data):
                    return data
        raise AssertionError(f"no such {name} event came")


def queue_up(berth, count, size, name="queued"):
    """That many requests on one connection, which keeps them waiting."""
    connection = berth.connect()
    for token in range(1, count + 1):
        connection.send("acquire", token=token, name=f"{name}{token}", bytes=size, timeout_ms=None)
    until(lambda: berth.status()["waiting_count"] >= count)
    return connection
