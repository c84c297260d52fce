"""Bad input gets one clear line, starts nothing, and disturbs nobody else."""

import json
import socket

import pytest
from fake_driver import GIB, MIB
from harness import refusal, until


@pytest.fixture(autouse=True)
def one_gpu(berth):
    berth.with_gpus(24)


@pytest.mark.parametrize("options, expected", [
    (["--vram", "8X"], ['"8X"', "not a unit", "8G"]),
    (["--vram", "8000"], ['"8000"', "GiB", "8000M"]),
    (["--vram", "-1G"], ['"-1G"', "negative"]),
    (["--vram", "0"], ['"0"', "nothing"]),
    (["--vram", "150%"], ['"150%"', "100%"]),
    (["--vram", "7,5G"], ['"7,5G"', "comma"]),
    (["--vram", "9" * 40 + "G"], ["over"]),
    (["--vram", "\x1b[2J"], ['"?[2J"']),
    (["--vram"], ["--vram has no value"]),
    (["--timeout", "soon"], ["--timeout", '"soon"', "90s"]),
    (["--time-limit", "0"], ["at once"]),
    (["--gpus", "-1"], ['"-1"', "from 0"]),
    (["--priority", "high"], ['"high"', "whole number"]),
    (["--device", "0,,1"], ["empty"]),
    (["--visible-as", "name"], ["index or uuid"]),
    (["--varm", "8G"], ['"--varm"', "did you mean --vram?"]),
    (["--vr", "8G"], ["did you mean --vram?"]),
    (["-x"], ['"-x"', "--help"]),
    (["--quiet=yes"], ["takes no value"]),
    (["--no-wait", "--timeout", "5"], ["contradict"]),
])
def test_a_bad_option_starts_nothing(berth, options, expected):
    line = refusal(berth("run", *options, "--", "touch", "ran"), 125, "invalid")
    assert all(part in line for part in expected), line
    assert not (berth.folder / "ran").exists() and not berth.socket.exists()


@pytest.mark.parametrize("arguments, expected", [
    (["run", "--vram", "1G"], "the command is missing"),
    (["stauts"], "berth status"),
    (["status", "now"], '"now"'),
    (["cancel"], "cancel ID"),
    (["cancel", "42x"], "L42"),
    (["broker", "restart"], "start or stop"),
    (["reserve", "--ttl", "none"], "24h"),
])
def test_a_bad_command_line_says_what_to_write(berth, arguments, expected):
    assert expected in refusal(berth(*arguments), 125, "invalid")


def test_a_size_that_was_meant_as_mib_gets_the_hint(berth):
    assert "512M" in refusal(berth("run", "--vram", "512", "--", "true"), 125, "never_fits")


def test_more_gpus_than_there_are_never_fit(berth):
    assert "only 1" in refusal(berth("run", "--gpus", "2", "--", "true"), 125, "never_fits")


@pytest.mark.parametrize("content, mode, status, expected", [
    (None, 0, 127, "not found"), ("true\n", 0o644, 126, "executable"),
    ("#!/no/such/python\n", 0o755, 127, "/no/such/python"), ("#!/bin/sh\r\ntrue\r\n", 0o755, 127, "line endings")])
def test_a_command_that_cannot_run_is_refused_before_the_wait(berth, content, mode, status, expected):
    berth.job().started()
    if content is not None:
        (berth.folder / "script").write_text(content)
        (berth.folder / "script").chmod(mode)
    result = berth("run", "--", "./script")
    assert result.returncode == status and expected in result.stderr and result.stderr.count("\n") == 1


def test_a_command_that_goes_during_the_wait_frees_its_lease(berth):
    holder = berth.job().started()
    script = berth.folder / "script"
    script.write_text("true\n")
    script.chmod(0o755)
    waiter = berth.start("run", "-q", "--", script)
    until(lambda: berth.status()["waiting"])
    script.unlink()
    holder.finish()
    assert waiter.wait() == 127 and berth.status()["leases"] == []


@pytest.mark.parametrize("broker", ["down", "running"])
@pytest.mark.parametrize("text, expected", [
    ('\nhedroom = "1G"', [":2:", '"hedroom"', "did you mean headroom?"]),
    ('headroom = "lots"', [":1:", "headroom", '"lots"', "512M"]),
    ("headroom = 512M", [":1:", "headroom = 512M", "quotes"]),
    ("[[[", [":1:"]),
    ("[=]", [":1:"]),
    ("capacity_fraction = nan", [":1:", "nan", "at most 1"]),
    ('[[pool]]\nname = "a"\nsise = "4G"', [":3:", "did you mean size?"]),
    ('[[pool]]\nname = "a"\nsize = "4G"\nmax_overtakes = 1', [":4:", "move it above"]),
])
def test_a_bad_config_is_named_by_file_and_line(berth, broker, text, expected):
    job = berth.job("--vram", "1G").started() if broker == "running" else None
    berth.write_config(text)
    line = refusal(berth("run", "--vram", "1G", "--", "touch", "ran"), 125, "invalid")
    assert all(part in line for part in [str(berth.home / "config.toml"), *expected]), line
    assert not (berth.folder / "ran").exists()
    if job:
        assert job.lease() and expected[0].rstrip(": ") in berth.ok("status")
    berth.configure("").ok("run", "--vram", "1G", "--", "true")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_as_a_clean_one(berth, encoding):
    berth.write_config('headroom = "1G"\r\n# größe\r\ndesktop_allowance = "2G"\r\n'.encode(encoding))
    assert berth.device()["available_bytes"] == 21 * GIB


def test_control_characters_in_a_name_never_reach_a_terminal(berth):
    hostile = "a\x1b[31m\r\n\x07\x9b\u202eé"
    berth.ok("reserve", "--vram", "10G", "--name", hostile.encode() + b"\xff")
    assert berth.connect().ask("acquire", name=hostile, bytes=10 * GIB)["op"] == "granted"
    assert [lease["name"] for lease in berth.status()["leases"]] == ["a?[31m?????é?", "a?[31m?????é"]
    for text in (berth.ok("status"), berth("run", "--timeout", "10ms", "--", "true").stderr):
        assert "a?[31m" in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize("message", [
    b"not json", b"[1]", b'{"v":1,"op":"acquire"', b'{"op":"ping"}', b'{"v":2,"op":"ping"}', b'{"v":1,"op":"dance"}',
    b'{"v":1,"op":"acquire","bytes":-1}', b'{"v":1,"op":"acquire","bytes":18446744073709551615}',
    b'{"v":1,"op":"acquire","bytes":"8G"}', b'{"v":1,"op":"acquire","name":"\xff"}', b"[" * 500_000,
    b'{"v":1,"op":"ping","pad":"' + b"x" * MIB + b'"}',
], ids=lambda message: repr(message[:50]))
def test_a_bad_message_is_refused_and_its_sender_dropped(berth, message):
    job = berth.job().started()
    broker = berth.broker_pid
    client = berth.connect()
    try:
        client.socket.sendall(message + b"\n")
    except BrokenPipeError:
        pass
    reply = client.receive()
    assert (reply["op"], reply["code"]) == ("refused", "invalid")
    assert berth.broker_pid == broker and job.lease()


def test_a_line_that_never_ends_is_refused_at_one_mib(berth):
    client = berth.connect()
    client.socket.sendall(b"x" * (MIB + 1))
    assert "1 MiB" in client.receive()["message"]


def test_a_client_that_never_reads_is_dropped_and_delays_nobody(berth):
    deaf = berth.connect()
    flood = json.dumps({"v": 1, "op": "ping"}).encode() + b"\n"
    deaf.socket.sendall(flood * 5000)
    berth.ok("run", "--no-wait", "--", "true")
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        for _ in range(1000):
            deaf.socket.sendall(flood * 5000)
    berth.ok("run", "--no-wait", "--", "true")


def test_a_full_queue_refuses_at_once_and_empties_with_its_client(berth):
    berth.job("--vram", "20G").started()
    crowd = berth.connect()
    replies = []
    # The broker hangs up on a client that reads nothing for five seconds, so the replies are read in between.
    for first in range(1, 10_002, 200):
        tokens = range(first, min(first + 200, 10_002))
        for token in tokens:
            crowd.send("acquire", token=token, bytes=8 * GIB)
        replies += [crowd.receive() for _ in tokens]
    assert [reply.get("code") for reply in replies if reply["op"] != "waiting"] == ["queue_full"]
    assert "max_waiting" in refusal(berth("run", "--vram", "8G", "--", "true"), 75, "queue_full")
    berth.ok("run", "--vram", "4G", "--", "true")
    assert len(berth.status()["waiting"]) == 10_000 and "9960 more" in berth.ok("status")
    crowd.socket.shutdown(socket.SHUT_RDWR)
    until(lambda: berth.status()["waiting"] == [])


def test_one_client_cannot_speak_for_anothers_lease(berth):
    job = berth.job().started()
    waiter = berth.job().waiting()
    stranger = berth.connect()
    stranger.send("finish", id=job.id)
    stranger.send("lingering", id=job.id)
    stranger.send("accept", id=waiter.id)
    invented = {"id": "L77", "token": 5, "holder": "manual", "devices": [{"id": "x", "bytes": 1}]}
    assert stranger.ask("attach", lease=invented)["op"] == "refused"
    assert [(row["id"], row["state"]) for row in berth.status()["leases"]] == [(job.id, "running")]
