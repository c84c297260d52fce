"""`berth serve` when things go wrong: servers that fail, wrong and edited files, and its own end."""

import os
import signal
import socket

import pytest
from harness import PATIENCE, alive, children_of, kill_and_wait, name_of, refusal, stays, until
from served import FAKE_SERVER, Serve, error_of, free_port, received, server, with_card


@pytest.fixture
def card(berth):
    return with_card(berth)


def test_a_request_that_cannot_be_served_in_time_gets_the_brokers_reason(card):
    card.job("--vram", "20G", name="training").started()
    serve = Serve(card, server("chat", timeout="300ms"), server("huge", "30G"))
    message = error_of(serve.ask("chat"), 503, "waiting")
    assert "chat waits for memory" in message and "training" in message
    assert "30G" in error_of(serve.ask("huge"), 503, "never_fits")
    until(lambda: card.status()["waiting"] == [], "a server that nobody wants to give up its place")


def test_a_server_that_dies_fails_only_its_own_requests_and_is_started_again(card):
    serve = Serve(card, server("a"), server("b"))
    others = serve.stream("b")
    message = error_of(serve.ask("a", "/crash"), 502, "server_failed")
    assert "exit status 3" in message and "illegal memory access" in message and "berth logs a" in message
    assert serve.ask("a").status == 200 and serve.events("start") == ["b", "a", "a"]
    serve.finish("b", others)
    assert card.ok("logs", "a").count("a is loading its model") == 2
    assert card.ok("logs", "-n", "1", "a") == "a is loading its model\n"
    assert "no server" in refusal(card("logs", "c"), 125, "not_found")


def test_a_server_that_cannot_start_says_why_and_backs_off(card):
    serve = Serve(card, server("a", command="echo {port} >> tries; echo failed to load model; exit 1"))
    answers = [serve.ask("a"), serve.ask("a")]
    assert all("failed to load model" in error_of(answer, 503, "server_failed") for answer in answers)
    assert [answer.headers["Retry-After"] for answer in answers] == ["1", "2"]
    assert len((card.folder / "tries").read_text().split()) == 2
    until(lambda: serve.row("a")["has_failed"])


def test_a_mended_server_is_no_longer_shown_as_failed(card):
    serve = Serve(card, server("a", command="echo {port}; exit 1"))
    serve.ask("a")
    until(lambda: serve.row("a")["has_failed"])
    serve.edit(server("a"))
    until(lambda: not serve.row("a")["has_failed"])


def test_a_starting_server_makes_way_only_once_its_clients_have_given_up(card):
    (card.folder / "a.loading").touch()
    serve = Serve(card, server("a", "20G"))
    client = serve.send("a")
    until(lambda: serve.events("start") == ["a"])
    job = card.job("--vram", "20G").waiting()
    assert stays(lambda: not job.has_started)
    client.close()
    job.started()
    assert not serve.row("a")["has_failed"]


def test_an_edit_can_open_the_same_port_to_other_machines(card):
    port = free_port()
    (card.folder / "token").write_text("a" * 16)
    serve = Serve(card, server("a", listen=f"127.0.0.1:{port}"), top='token_file = "token"')
    everywhere, with_token = server("a", listen=f"0.0.0.0:{port}"), {"X-Api-Key": "a" * 16}
    assert "as they were" in serve.edit(everywhere, server("b", listen=serve.port))
    assert serve.ask(port=port, headers=with_token).status == 200
    assert "read again" in serve.edit(everywhere)
    assert serve.ask(port=port, headers=with_token).status == 200


def test_a_server_that_never_becomes_ready_is_ended(card):
    (card.folder / "a.loading").touch()
    serve = Serve(card, server("a", ready_timeout="1s"))
    assert "within 1s" in error_of(serve.ask("a"), 503, "server_failed")
    until(lambda: card.status()["leases"] == [])


def test_what_a_dead_server_leaves_behind_is_ended(card):
    serve = Serve(card, server("a", command=f"sleep 600 & {' '.join(FAKE_SERVER)} a {{port}}"))
    error_of(serve.ask("a", "/crash"), 502, "server_failed")
    until(lambda: card.status()["leases"] == [])


@pytest.mark.parametrize("text, line, words", [
    ('name = "b"\nvram = "14X"\ncommand = "true {port}"', 9, 'server.vram: "14X"'),
    ('name = "b"\nvrm = "14G"\ncommand = "true {port}"', 9, "did you mean vram?"),
    ('name = "b"\nvram = "8G"\nvram_max = "4G"\ncommand = "true {port}"', 10, "less than"),
    ('name = "b"\ncommand = ["no-such-program", "{port}"]', 9, "no-such-program"),
    ('name = "b"\ncommand = "true ${PORT}"', 9, "put {port} into it"),
    ('name = "b"', 7, "server.command: it is missing"),
    ('name = "a"\ncommand = "true {port}"', 8, "given twice"),
    ('name = "../b"\ncommand = "true {port}"', 8, "not a server's name"),
    ('name = "b"\ncommand = "true {port}"\nmodels = ["a"]', 10, "already chooses"),
    ('name = "b"\ncommand = "true {port}"\nmodels = []', 7, "no request can reach"),
    ('name = "b"\ncommand = "true {port}"\nlisten = "0.0.0.0:1"', 10, "needs a token"),
    ('name = "b"\ncommand = "true {port}"\nlisten = "127.0.0.1"', 10, "has no port"),
    ('name = "b"\ncommand = "true {port}"\nfolder = "nowhere"', 10, "not a folder"),
    ('name = "b"\ncommand = "true {port}"\nkeep = 5 minutes', 10, "not valid TOML"),
])
def test_a_wrong_file_names_its_line(card, text, line, words):
    (card.folder / "f.toml").write_text(f"listen = 0\n\n{server('a')}[[server]]\n{text}\n")
    message = refusal(card("serve", "f.toml"), 125, "invalid")
    assert f" f.toml:{line}: " in message and words in message


@pytest.mark.parametrize("arguments, words", [
    ([], "nothing is to be served"), (["none.toml"], "No such file"),
    (["--vram", "1G", "f.toml"], "a file takes no options"),
    (["--listen", "0", "--", "true"], "put {port} into it"), (["--listen", "0", "--vram", "x", "true", "{port}"], "--vram"),
])
def test_a_wrong_command_line_is_refused(card, arguments, words):
    assert words in refusal(card("serve", *arguments), 125, "invalid")


def test_an_edited_file_is_taken_up_without_dropping_requests(card):
    same, port = server("same", "4G"), free_port()
    serve = Serve(card, same, server("changed", "4G"), server("removed", "4G"))
    pid = serve.ask("same").json["pid"]
    streams = {name: serve.stream(name) for name in ("changed", "removed")}
    assert "servers.toml:7: " in serve.edit(same, "nonsense")
    assert "Address already in use" in serve.edit(same, server("added", "4G", listen=serve.port))
    assert len(serve.get("/v1/models").json["data"]) == 3
    assert "read again" in serve.edit(same, server("changed", "4G", "--new"), server("added", "4G", listen=port))
    error_of(serve.ask("removed"), 404, "model_not_found")
    held = serve.send("changed")
    serve.holds("changed", 1)
    assert serve.ask(port=port).json["name"] == "added" and serve.events("stop") == []
    for name, stream in streams.items():
        serve.finish(name, stream)
    assert received(held).json["arguments"] == ["--new"] and serve.ask("same").json["pid"] == pid
    until(lambda: sorted(serve.events("stop")) == ["changed", "removed"] and not serve.row("removed"))


def test_told_to_end_it_finishes_its_requests_and_stops_its_servers(card):
    serve = Serve(card, server("a", "20G"), server("b", "20G"))
    stream, held = serve.stream("a"), serve.send("b")
    serve.holds("b", 1)
    os.killpg(serve.process.pid, signal.SIGINT)
    error_of(received(held), 503, "shutting_down")
    assert stays(lambda: serve.process.poll() is None, 0.2)
    serve.finish("a", stream)
    assert serve.process.wait(PATIENCE) == 0 and serve.events("stop") == ["a"]
    until(lambda: card.status()["leases"] == card.status()["servers"] == [])


def test_a_second_signal_cuts_requests_off(card):
    serve = Serve(card, server("a"))
    serve.stream("a")
    serve.process.terminate()
    until(lambda: "a second Ctrl-C" in serve.stderr)
    serve.process.terminate()
    assert serve.process.wait(10) == 0 and serve.events("stop") == ["a"]


def test_killed_it_leaves_no_server_behind(card):
    serve = Serve(card, server("a"))
    pid = serve.wake("a")
    kill_and_wait(serve.process.pid)
    until(lambda: not alive(pid) and card.status()["leases"] == card.status()["servers"] == [])


def test_a_server_that_outlives_berth_serve_is_ended_when_its_memory_is_wanted(card):
    serve = Serve(card, server("a", "20G"))
    pid = serve.wake("a")
    front, = (child for child in children_of(serve.process.pid) if name_of(child) == "berth")
    os.kill(serve.process.pid, signal.SIGSTOP)
    kill_and_wait(front)
    kill_and_wait(serve.process.pid)
    assert alive(pid)
    card.ok("run", "--vram", "20G", "--", "true")
    assert not alive(pid)


def test_no_request_goes_to_another_program_on_a_servers_fixed_port(card):
    with socket.create_server(("127.0.0.1", 0)) as other:
        serve = Serve(card, server("a", port=other.getsockname()[1]))
        assert "another program listens" in error_of(serve.ask("a"), 503, "busy")


def test_a_new_token_takes_the_place_of_the_old_one_even_with_a_byte_order_mark(card):
    (card.folder / "token").write_text("a" * 16)
    serve = Serve(card, server("a"), top='token_file = "token"')
    (card.folder / "token").write_text("\ufeff" + "b" * 16 + "\r\n")

    def status_with(token):
        return serve.send(path="/v1/models", method="GET", headers={"X-Api-Key": token}).getresponse().status
    until(lambda: status_with("b" * 16) == 200)
    assert status_with("a" * 16) == 401


def test_a_command_whose_lines_are_not_joined_is_refused(card):
    (card.folder / "servers.toml").write_text("listen = 8080\n" + server("a", command="true --port {port}\n  -m a.gguf"))
    assert "with a backslash" in refusal(card("serve", "servers.toml"), 125, "invalid")


def test_a_server_that_is_cancelled_has_not_failed(card):
    serve = Serve(card, server("a"))
    serve.wake("a")
    card.ok("cancel", serve.row("a")["lease"])
    until(lambda: serve.row("a")["state"] == "stopped")
    assert not serve.row("a")["has_failed"] and serve.ask("a").status == 200
