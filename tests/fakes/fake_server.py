"""Stands in for a model server: fake_server.py NAME PORT

It notes what happens to it in the file `events`, and the test steers it with files: it answers 503 while
NAME.loading exists, and /slow goes on until NAME.go does.
"""

import base64
import hashlib
import json
import os
import select
import signal
import socket
import sys
import threading
import time

NAME, PORT = sys.argv[1], int(sys.argv[2])


def note(event):
    with open("events", "a") as events:
        events.write(f"{event} {NAME} {os.getpid()}\n")


def body_pieces(reader, headers):
    def exactly(size):
        while size > 0 and (piece := reader.read(min(size, 1 << 16))):
            size -= len(piece)
            yield piece

    if headers.get("transfer-encoding") != "chunked":
        yield from exactly(int(headers.get("content-length", 0)))
        return
    while size := int(reader.readline(), 16):
        yield from exactly(size)
        reader.readline()
    reader.readline()


def send_json(connection, value, status=200):
    body = json.dumps(value).encode()
    connection.sendall(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))


def send_stream(connection, chunks):
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    for chunk in chunks:
        connection.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))
    connection.sendall(b"0\r\n\r\n")


def slowly(connection):
    yield b"first\n"
    while not os.path.exists(f"{NAME}.go"):
        if select.select([connection], [], [], 0.01)[0]:
            note("abandoned")
            return
    yield b"last\n"


def tokens():
    for index in range(3):
        yield f"data: {NAME} {index}\n\n".encode()
        time.sleep(0.001)
    yield b"data: [DONE]\n\n"


def echo_frames(connection, reader, headers):
    digest = hashlib.sha1(headers["sec-websocket-key"].encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
    connection.sendall(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                       b"Sec-WebSocket-Accept: %s\r\n\r\n\x81\x05hello" % base64.b64encode(digest))
    while start := reader.read(2):
        mask = reader.read(4)
        payload = bytes(byte ^ mask[index % 4] for index, byte in enumerate(reader.read(start[1] & 0x7f)))
        connection.sendall(bytes([0x8a if start[0] == 0x89 else start[0], len(payload)]) + payload)


def answer(connection, reader):
    """Returns whether the connection can take another request."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (line := reader.readline()):
            return False
        head += line
    first, *lines = head.decode().strip().split("\r\n")
    path = first.split()[1].partition("?")[0]
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    if path == "/refuse":
        send_json(connection, {"error": "too large"}, 413)
        return False
    if headers.get("expect") == "100-continue":
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    digest, size, start = hashlib.sha1(), 0, b""
    for piece in body_pieces(reader, headers):
        digest.update(piece)
        size, start = size + len(piece), start or piece
    if os.path.exists(f"{NAME}.loading"):
        send_json(connection, {"error": "Loading model"}, 503)
    elif path == "/slow":
        send_stream(connection, slowly(connection))
    elif path == "/v1/chat/completions":
        send_stream(connection, tokens())
    elif path == "/large":
        send_stream(connection, (bytes(1 << 20) for _ in range(64)))
    elif path == "/ws":
        echo_frames(connection, reader, headers)
    elif path == "/crash":
        print("CUDA error: an illegal memory access was encountered", flush=True)
        os._exit(3)
    elif path == "/raw":
        connection.sendall(start)
    else:
        send_json(connection, {"name": NAME, "pid": os.getpid(), "head": head.decode(), "size": size,
                               "sha1": digest.hexdigest(), "arguments": sys.argv[3:], "environment": dict(os.environ)})
    return path not in ("/raw", "/ws")


def serve(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection, connection.makefile("rb") as reader:
        try:
            while answer(connection, reader):
                pass
        except (ConnectionError, ValueError):
            pass


def stop(*_):
    note("stop")
    os._exit(0)


signal.signal(signal.SIGTERM, stop)
note("start")
print(f"{NAME} is loading its model", flush=True)
listener = socket.create_server(("127.0.0.1", PORT), backlog=1024)
while True:
    threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
