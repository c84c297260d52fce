#!/usr/bin/env python3
"""Measures what `berth serve` adds to a request, a stream and a start, beside a direct connection and nginx.

Usage: bench/serve.py [BUILD_FOLDER]      Exits with 1 if a figure misses its target.
"""

import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path

BERTH = str(Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve() / "bin/berth")
ROUNDS, REQUESTS, CHUNKS, STARTS = 10, 300, 200, 21
BODY = b'{"messages":[{"role":"user","content":"%s"}],"model":"a"}' % (b"x" * 1000)

# It serves one connection at a time, and puts the time into each chunk.
SERVER = r"""
import socket, sys, time
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
while True:
    with listener.accept()[0] as connection, connection.makefile("rb") as reader:
        while first := reader.readline():
            left = 0
            while (line := reader.readline().lower()) not in (b"\r\n", b""):
                left = int(line[15:]) if line.startswith(b"content-length:") else left
            while left > 0:
                left -= len(reader.read(min(left, 1 << 20))) or left
            if b"/stream" not in first:
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n{}\n")
                continue
            connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for _ in range(%d):
                time.sleep(0.001)
                connection.sendall(b"15\r\n%%020d\n\r\n" %% time.monotonic_ns())
            connection.sendall(b"0\r\n\r\n")
""" % CHUNKS
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; keepalive_requests 1000000;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass http://127.0.0.1:{server}; proxy_http_version 1.1; proxy_buffering off; }}
  }}
}}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(*command: str) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def connected(port: int) -> Iterator[Callable[[str, bytes], bytes]]:
    """Tries until the port listens. The function sends a request, if given a path, and reads up to the line `last`."""
    for _ in range(100_000):
        try:
            connection = socket.create_connection(("127.0.0.1", port), 60)
            break
        except ConnectionRefusedError:
            time.sleep(0.0005)
    with connection, connection.makefile("rb") as reader:
        def read_until(path: str, last: bytes) -> bytes:
            if path:
                connection.sendall(b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
                                   % (path.encode(), len(BODY), BODY.replace(b'"a"', b'"b"') if path == "/b" else BODY))
            while not re.fullmatch(last, line := reader.readline()):
                if not line:
                    sys.exit(f"serve.py: port {port} closed the connection")
            return line
        yield read_until


def request_times(port: int, count: int = REQUESTS, path: str = "/") -> list[float]:
    times = []
    with connected(port) as read_until:
        for _ in range(count):
            began = time.perf_counter()
            read_until(path, rb"\{\}\n")
            times.append(1000 * (time.perf_counter() - began))
    return times


def chunk_times(port: int) -> list[float]:
    times = []
    with connected(port) as read_until:
        for index in range(CHUNKS):
            sent = int(read_until("" if index else "/stream", rb"\d{20}\n"))
            times.append((time.monotonic_ns() - sent) / 1e6)
        read_until("", rb"0\r\n")
    return times


def bare_start_ms(command: list[str]) -> float:
    port, began = free_port(), time.perf_counter()
    with running(*command, str(port)):
        request_times(port, 1)
        return 1000 * (time.perf_counter() - began)


def served_start_ms(port: int, is_card_free: bool, path: str) -> float:
    if is_card_free:
        subprocess.run([BERTH, "run", "--quiet", "--", "true"], check=True)
    time.sleep(0.3)
    return request_times(port, 1, path)[0]


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def upload_gigabyte(port: int) -> None:
    """The model comes last, so all of it has to be kept before it can be passed on."""
    pieces = [b'--e\r\nContent-Disposition: form-data; name="file"\r\n\r\n', *[bytes(1 << 20)] * 1024,
              b'\r\n--e\r\nContent-Disposition: form-data; name="model"\r\n\r\na\r\n--e--\r\n']
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", "/", pieces, {"Content-Type": "multipart/form-data; boundary=e",
                                             "Content-Length": str(sum(map(len, pieces)))})
    if connection.getresponse().read() != b"{}\n":
        sys.exit("serve.py: the upload failed")
    connection.close()


def report(what: str, figure: float, target: float, unit: str) -> bool:
    print(f"  {what}: {figure:.3f} {unit} (target: under {target} {unit}){'' if figure < target else '  MISSED'}")
    return figure < target


def compare(title: str, measure: Callable[[int], list[float]], ports: dict[str, int], target: float) -> bool:
    times: dict[str, list[float]] = {name: [] for name in ports}
    for _ in range(ROUNDS):
        for name, port in ports.items():
            times[name] += measure(port)
    print(title)
    for name, each in times.items():
        print(f"  {name:7} median {statistics.median(each):.3f} ms, p99 {statistics.quantiles(each, n=100)[98]:.3f} ms")
    return report("berth adds", statistics.median(times["berth"]) - statistics.median(times["direct"]), target, "ms")


def main() -> bool:
    nginx = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    if nginx is None:
        sys.exit("serve.py: nginx is not installed; run scripts/install-deps --bench")
    ports = {name: free_port() for name in ("direct", "nginx", "berth")}
    command = [sys.executable, "-S", "server.py"]
    with ExitStack() as stack:
        folder = os.environ["BERTH_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ["BERTH_BOARD"] = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        os.chdir(folder)
        Path("server.py").write_text(SERVER)
        Path("config.toml").write_text('use_gpus = false\n[[pool]]\nname = "card"\nsize = "240M"\n')
        Path("nginx.conf").write_text(NGINX.format(port=ports["nginx"], server=ports["direct"]))
        Path("servers.toml").write_text(f"listen = {ports['berth']}\n" + "".join(
            f'[[server]]\nname = "{name}"\nvram = "200M"\ncommand = {[*command, "{port}"]}\n' for name in "ab"))
        stack.callback(lambda: subprocess.run([BERTH, "broker", "stop"], stderr=subprocess.DEVNULL))
        stack.enter_context(running(*command, str(ports["direct"])))
        stack.enter_context(running(nginx, "-p", folder, "-e", "stderr", "-c", "nginx.conf"))
        serve = stack.enter_context(running(BERTH, "serve", "servers.toml"))
        for port in ports.values():
            request_times(port, 10)

        met = [compare("A request of 1 KB to a loaded server", request_times, ports, 0.5),
               compare("A chunk of a stream, from the server to the client", chunk_times, ports, 0.2)]
        starts = [(bare_start_ms(command), served_start_ms(ports["berth"], True, "/"),
                   served_start_ms(ports["berth"], False, "/b")) for _ in range(STARTS)]
        bare, free, swap = (statistics.median(column) for column in zip(*starts))
        print(f"From the request to its answer, for a server whose own start takes {bare:.1f} ms")
        met += [report("berth adds, on a free card", free - bare, 50, "ms"),
                report("berth adds, in place of an idle server", swap - bare, 50, "ms")]
        before = peak_mib(serve.pid)
        upload_gigabyte(ports["berth"])
        print(f"An upload of 1 GiB, to a `berth serve` of {before:.1f} MiB")
        met.append(report("its peak grows by", peak_mib(serve.pid) - before, 2, "MiB"))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
