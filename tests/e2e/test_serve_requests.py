"""What `berth serve` does with requests: routing, passing bytes on, passive requests, limits and the token."""

import base64
import hashlib
import json
import resource
import socket

import pytest
from harness import refusal, stays, until
from served import FAKE_SERVER, Serve, WebSocket, error_of, free_port, received, server, with_card

TOKEN = "0123456789abcdef0123"


@pytest.fixture
def card(berth):
    return with_card(berth)


def one_server(berth, *options, **popen):
    return Serve(berth, arguments=["--listen", "0", "--vram", "1G", "--name", "one", *options, "--", *FAKE_SERVER, "one",
                                   "{port}"], **popen)


def form(*fields):
    parts = [b'--edge\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % field for field in fields]
    return {"body": b"".join(parts) + b"--edge--\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=edge"}}


def test_nothing_runs_until_a_request_comes_and_requests_are_held_until_the_server_is_ready(card):
    serve = Serve(card, server("chat"), server("speech", models=["whisper-1", "org/tiny"]))
    assert [model["id"] for model in serve.get("/v1/models").json["data"]] == ["chat", "whisper-1", "org/tiny"]
    assert serve.get("/v1/models/org%2Ftiny").json["id"] == "org/tiny"
    assert serve.get("/health").json == {"status": "ok"}
    serve.reaches("chat", "stopped")
    assert card.status()["leases"] == [] and serve.events("start") == []

    (card.folder / "chat.loading").touch()
    requests = [serve.send("chat") for _ in range(3)]
    serve.holds("chat", 3)
    until(lambda: serve.events("start"))
    assert serve.row("chat")["state"] == "starting"
    (card.folder / "chat.loading").unlink()
    answers = [received(request).json for request in requests]
    assert {answer["name"] for answer in answers} == {"chat"} and serve.events("start") == ["chat"]
    lease, = card.status()["leases"]
    assert lease["name"] == "chat" and lease["id"] == answers[0]["environment"]["BERTH_LEASE"] == serve.row("chat")["lease"]
    assert not {"BERTH_SERVED", "BERTH_CALLER", "MASTER_PORT"} & set(answers[0]["environment"])


def test_the_model_is_found_in_json_a_form_or_the_query_and_the_body_arrives_whole(card):
    serve = Serve(card, server("a"), server("b", models=["org/b"]))
    sound = bytes(range(256)) * 4096
    late = json.dumps({"messages": [{"model": "a", "content": '"model": "a" ' * 50_000}], "model": "org/b"}).encode()
    for name, request in [("b", {"body": late}),
                          ("b", {"body": b'{"model":"org\\/b"}'}),
                          ("b", form((b"file", sound), (b"model", b"org/b"))),
                          ("a", form((b"model", b"a"), (b"file", sound))),
                          ("b", {"path": "/echo?x=1&model=org%2Fb", "body": b"anything"})]:
        answer = serve.ask(**request).json
        assert (answer["name"], answer["sha1"]) == (name, hashlib.sha1(request["body"]).hexdigest())
    in_chunks = serve.ask(body=iter([late[:100], late[100:-5], late[-5:]])).json
    assert (in_chunks["name"], in_chunks["sha1"]) == ("b", hashlib.sha1(late).hexdigest())
    assert "use one of: a, org/b" in error_of(serve.ask("gpt-4"), 404, "model_not_found")
    assert "names no model" in error_of(serve.ask(body=b'{"input": {"model": "a"}}'), 400, "model_missing")
    assert list(card.home.glob("**/.body-*")) == []


def test_heads_and_responses_pass_unchanged(card):
    serve = one_server(card)
    head = b"DELETE /a%20b?c HTTP/1.1\r\nHost: localhost\r\nx-Odd-Case: 1\r\nAuthorization: Bearer its-own\r\n\r\n"
    both = serve.exchange(head + b"GET /echo HTTP/1.0\r\n\r\n")
    first, second = (json.loads(part.partition(b"\r\n\r\n")[2]) for part in both.split(b"HTTP/1.1 200 ")[1:])
    assert first["head"].encode() == head and second["head"].startswith("GET /echo HTTP/1.0")
    for response in [b"HTTP/1.0 200 OK\r\nx-a:  b\r\n\r\nuntil the end",
                     b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 204 None\r\nConnection: close\r\n\r\n",
                     b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n1;x=y\r\na\r\n"
                     b"0\r\nT: 1\r\n\r\n",
                     b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\ncut short"]:
        assert serve.exchange(b"POST /raw HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(response), response)) == response
    assert "without a valid answer" in error_of(serve.ask(path="/raw", body=b"SSH-2.0\r\n\r\n"), 502, "server_failed")
    assert serve.ask(path="/refuse", body=bytes(20 << 20)).status == 413
    assert serve.events("start") == ["one"]


def test_a_client_that_expects_100_gets_it_once(card):
    port = free_port()
    serve = Serve(card, server("a", listen=port))
    for address in (serve.port, port):
        connection = serve.connect(address)
        connection.sendall(b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nConnection: close\r\nContent-Length: 13\r\n\r\n")
        reader = card.keep(connection.makefile("rb"))
        assert reader.readline() + reader.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b'{"model":"a"}')
        assert reader.read().startswith(b"HTTP/1.1 200 ")


def test_a_stream_is_not_buffered_and_ends_at_the_server_when_its_client_goes(card):
    serve = Serve(card, server("chat"))
    serve.finish("chat", serve.stream("chat"))
    connection = serve.send("chat", "/slow")
    response = connection.getresponse()
    assert response.readline() == b"first\n"
    serve.reaches("chat", "busy")
    response.close()
    connection.close()
    until(lambda: serve.events("abandoned") == ["chat"])
    serve.reaches("chat", "idle")


def test_memory_stays_flat_through_large_bodies_in_both_directions(card):
    serve = Serve(card, server("a"))
    serve.ask("a")
    before = serve.peak_memory_kib()
    upload = form((b"file", bytes(64 << 20)), (b"model", b"a"))
    assert serve.ask(**upload).json["size"] == len(upload["body"])
    download = serve.send("a", "/large").getresponse()
    assert stays(lambda: serve.peak_memory_kib() - before < 4096, 0.3), "a client that does not read slows the server"
    assert len(download.read()) == 64 << 20
    assert serve.peak_memory_kib() - before < 4096


def test_health_checks_and_an_open_tab_neither_wake_a_server_nor_keep_it_awake(card):
    port = free_port()
    serve = Serve(card, server("images", "20G", listen=port, passive_paths=["/stats"]))
    tab = {"User-Agent": "Mozilla/5.0", "Referer": f"http://127.0.0.1:{port}/"}
    tabs_socket = f"User-Agent: Mozilla/5.0\r\nOrigin: http://127.0.0.1:{port}\r\n"

    def is_left_asleep():
        assert serve.get("/health", port=port).json == {"status": "ok"}
        for path, headers in [("/queue", tab), ("/stats", {}), ("/metrics", {})]:
            assert "does not wake it" in error_of(serve.get(path, headers=headers, port=port), 503, "stopped")
        assert WebSocket(serve, port, tabs_socket).status == 503
        return serve.row("images")["state"] == "stopped"

    serve.reaches("images", "stopped")
    assert is_left_asleep()
    assert serve.get("/", headers={**tab, "Accept": "text/html,*/*"}, port=port).json["name"] == "images"
    serve.reaches("images", "idle")
    silent = WebSocket(serve, port, tabs_socket)
    assert silent.receive() == b"hello"
    silent.send(b"ping", opcode=9)
    assert silent.receive() == b"ping"
    events = serve.send(None, "/slow", "GET", headers=tab, port=port).getresponse()
    assert events.readline() == b"first\n" and serve.get("/health", port=port).json["name"] == "images"
    assert serve.row("images")["state"] == "idle" and serve.row("images")["requests"] == 1
    card.ok("run", "--vram", "20G", "--", "true")
    assert silent.receive() is None and is_left_asleep() and serve.events("start") == ["images"]


def test_a_programs_websocket_wakes_a_server_and_its_messages_keep_it(card):
    serve = one_server(card)
    talker = WebSocket(serve, serve.port)
    assert (talker.status, talker.receive()) == (101, b"hello")
    job = card.job("--vram", "24G").waiting()
    for word in (b"one", b"two"):
        talker.send(word)
        assert talker.receive() == word
    assert stays(lambda: not job.has_started) and serve.row("one")["state"] == "busy"
    talker.socket.shutdown(socket.SHUT_RDWR)
    job.started()


@pytest.mark.parametrize("request_bytes, status", [
    (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03", 400),
    (b"GET / HTTP/1.1\r\nX: " + b"a" * 40_000 + b"\r\n\r\n", 431),
    (b"GET / HTTP/1.1\r\n" + b"X: a\r\n" * 7000 + b"\r\n", 431),
    (b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    (b"POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400),
    (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
    (b"POST / HTTP/1.1\r\nContent-Length: 1048577\r\n\r\n", 413),
    (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n100001\r\n" + bytes(0x100001), 413),
    (b"GET /v1/models HTTP/1.0\r\nHost: other.example\r\n\r\n", 403),
    (b"GET /v1/models HTTP/1.0\r\nHost: GPU.example:443\r\n\r\n", 200),
], ids=lambda value: value if isinstance(value, int) else "")
def test_a_request_beyond_a_limit_is_refused_and_wakes_nothing(card, request_bytes, status):
    serve = Serve(card, server("a"), top='max_body = "1M"\nallow_hosts = ["gpu.example"]')
    head, _, body = serve.exchange(request_bytes).partition(b"\r\n\r\n")
    assert int(head.split()[1]) == status and (status == 200 or json.loads(body)["error"]["message"])
    assert serve.get("/v1/models").status == 200 and serve.events("start") == []


def test_held_requests_have_a_limit(card):
    card.job("--vram", "24G").started()
    serve = Serve(card, server("a"))
    held = [serve.send("a") for _ in range(512)]
    serve.holds("a", 512)
    assert "512 requests already wait" in error_of(serve.ask("a"), 503, "queue_full")
    for connection in held:
        connection.close()
    serve.holds("a", 0)


def test_connections_beyond_the_descriptors_get_503_and_servers_keep_the_given_limit(card):
    serve = Serve(card, server("a"), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 200)))
    assert resource.prlimit(serve.ask("a").json["pid"], resource.RLIMIT_NOFILE) == (64, 200)
    first = serve.send("a")
    received(first)
    assert b"503" in [serve.connect() for _ in range(100)][-1].recv(100)
    first.request("POST", "/", '{"model": "a"}')
    assert received(first).json["name"] == "a"


def test_other_machines_need_the_token_which_no_server_sees(card):
    command = ["--vram", "1G", "--", *FAKE_SERVER, "one", "{port}"]
    assert "needs a token" in refusal(card("serve", "--listen", "0.0.0.0:0", *command), 125, "invalid")
    assert "16 to 256" in refusal(card("serve", "--listen", "0", *command, env={"BERTH_SERVE_TOKEN": "x"}), 125, "invalid")
    serve = one_server(card, env={"BERTH_SERVE_TOKEN": TOKEN})
    for headers in [{}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Basic !"}, {"X-Api-Key": TOKEN[:-1]}]:
        refused = serve.ask(headers=headers)
        assert error_of(refused, 401, "invalid_api_key") and refused.headers["WWW-Authenticate"].startswith("Basic")
    asked = serve.ask(method="OPTIONS", headers={"Access-Control-Request-Headers": "authorization"})
    assert asked.headers["Access-Control-Allow-Headers"] == "authorization" and serve.events("start") == []
    password = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for headers in [{"Authorization": f"Bearer {TOKEN}"}, {"Authorization": f"Basic {password}"}, {"X-Api-Key": TOKEN}]:
        answer = serve.ask(headers={**headers, "Host": "gpu.example"})
        assert answer.status == 200 and TOKEN not in str(answer.json) and password not in str(answer.json)
