"""A `berth serve` of stand-in servers, and clients for it."""

import json
import re
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from harness import PATIENCE, kill_and_wait, until

FAKE_SERVER = [sys.executable, "-S", str(Path(__file__).parents[1] / "fakes/fake_server.py")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def with_card(berth, size="24G"):
    """A pool that is all free, however little memory this host has."""
    (berth.folder / "proc").mkdir()
    (berth.folder / "proc/meminfo").write_text(f"MemTotal: {64 << 20} kB\nMemAvailable: {64 << 20} kB\n")
    return berth.with_pools(card=size).configure(f'procfs_root = "{berth.folder}/proc"')


def server(name, vram="10G", *arguments, **keys):
    """One section of the file."""
    keys = {"name": name, "vram": vram, "command": [*FAKE_SERVER, name, "{port}", *arguments], **keys}
    return "[[server]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


class Serve:
    """With `sections` it serves a file, whose common address is `port`. Else `arguments` say what it serves."""

    def __init__(self, berth, *sections, top="", arguments=None, **popen):
        self.berth = berth
        self.top = top
        self.file = berth.folder / "servers.toml"
        self.write(*sections)
        self._stderr = berth.folder / "serve.stderr"
        with open(self._stderr, "wb") as stderr:
            self.process = berth.start("serve", *(arguments or [self.file.name]), stderr=stderr, **popen)
        until(lambda: " serves " in self.stderr or self.process.poll() is not None, "berth serve to listen")
        assert self.process.poll() is None, self.stderr
        self.port = int(re.search(r"http://\S+:(\d+)/", self.stderr)[1])

    @property
    def stderr(self):
        return self._stderr.read_text()

    def write(self, *sections):
        self.file.write_text(f'listen = "127.0.0.1:0"\n{self.top}\n' + "".join(sections))

    def edit(self, *sections):
        """Returns what it says about the new file."""
        said = len(self.stderr)
        self.write(*sections)
        return until(lambda: re.search(r".*(read again|as they were)\n", self.stderr[said:]))[0]

    def send(self, model=None, path="/echo", method="POST", body=None, headers=None, port=None):
        """Returns the connection, without waiting for the response."""
        connection = self.berth.keep(HTTPConnection("127.0.0.1", port or self.port, timeout=PATIENCE))
        connection.request(method, path, json.dumps({"model": model}) if model else body, headers or {})
        return connection

    def ask(self, *arguments, **request):
        """The response, with its body in `json`."""
        return received(self.send(*arguments, **request))

    def get(self, path, **request):
        return self.ask(None, path, "GET", **request)

    def wake(self, model):
        """Returns the server's pid, once it is idle."""
        pid = self.ask(model).json["pid"]
        self.reaches(model, "idle")
        return pid

    def stream(self, model):
        """A response that has begun, and goes on until `finish`."""
        response = self.send(model, "/slow").getresponse()
        assert response.readline() == b"first\n"
        return response

    def finish(self, model, response):
        (self.berth.folder / f"{model}.go").touch()
        assert response.read() == b"last\n"
        (self.berth.folder / f"{model}.go").unlink()

    def connect(self, port=None):
        return self.berth.keep(socket.create_connection(("127.0.0.1", port or self.port), PATIENCE))

    def exchange(self, data, port=None):
        """All that comes back for these bytes, until berth closes the connection."""
        connection = self.connect(port)
        connection.sendall(data)
        with connection.makefile("rb") as reader:
            return reader.read()

    def events(self, kind):
        """The names of the servers that have noted this event, in order."""
        path = self.berth.folder / "events"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line.split()[1] for line in lines if line.startswith(kind)]

    def row(self, name):
        return next((row for row in self.berth.status()["servers"] if row["name"] == name), {})

    def reaches(self, name, state):
        until(lambda: self.row(name).get("state") == state, f"{name} to be {state}")

    def holds(self, name, count):
        until(lambda: self.row(name).get("held_requests") == count, f"{count} requests to be held for {name}")

    def peak_memory_kib(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])


def received(connection):
    response = connection.getresponse()
    response.json = json.loads(response.read())
    return response


def error_of(response, status, code):
    """Checks that it is an error in OpenAI's form, and returns the message."""
    assert (response.status, response.json["error"]["code"]) == (status, code), response.json
    assert status != 503 or int(response.headers["Retry-After"]) > 0
    return response.json["error"]["message"]


class WebSocket:
    def __init__(self, serve, port, headers=""):
        self.socket = serve.connect(port)
        self.socket.sendall(f"GET /ws HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                            f"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n{headers}\r\n".encode())
        self.reader = serve.berth.keep(self.socket.makefile("rb"))
        self.status = int(self.reader.readline().split()[1])
        while self.reader.readline() != b"\r\n":
            pass

    def send(self, payload, opcode=1):
        self.socket.sendall(bytes([0x80 | opcode, 0x80 | len(payload)]) + bytes(4) + payload)

    def receive(self):
        """None once the connection is closed."""
        start = self.reader.read(2)
        return self.reader.read(start[1]) if start else None


def crowd(berth, clients, requests, kills):
    """Clients stream from four servers, of which two fit, while the broker is killed now and then.

    Most stay with one server, and so would keep it busy for ever. Every tenth goes from one to the next. Checks each
    response, and that no more than two servers ever ran at once. Returns the longest that a request took.
    """
    names = ["a", "b", "c", "d"]
    serve = Serve(with_card(berth, "20G"), *(server(name, turn="200ms") for name in names))
    answered = threading.Semaphore(0)

    def client(number):
        connection = berth.keep(HTTPConnection("127.0.0.1", serve.port, timeout=4 * PATIENCE))
        longest = 0
        for index in range(requests // clients):
            name = names[(number + (index // 5 if number % 10 == 0 else 0)) % 4]
            began = time.monotonic()
            connection.request("POST", "/v1/chat/completions", json.dumps({"stream": True, "model": name}))
            text = connection.getresponse().read().decode()
            answered.release()
            assert text == "".join(f"data: {name} {token}\n\n" for token in range(3)) + "data: [DONE]\n\n"
            longest = max(longest, time.monotonic() - began)
        return longest

    with ThreadPoolExecutor(clients) as pool:
        results = [pool.submit(client, number) for number in range(clients)]
        for _ in range(kills):
            if all(answered.acquire(timeout=PATIENCE) for _ in range(requests // (kills + 1))):
                kill_and_wait(berth.broker_pid)
        longest = max(result.result() for result in results)
    running = 0
    for line in (berth.folder / "events").read_text().splitlines():
        running += 1 if line.startswith("start") else -1
        assert running <= 2
    assert set(serve.events("start")) == set(names)
    return longest
