"""Which servers of `berth serve` stop for whom, and what the views show of them."""

import json

import pytest
from fake_driver import GIB
from harness import alive, kill_and_wait, stays, until
from served import Serve, crowd, error_of, received, server, with_card


@pytest.fixture
def card(berth):
    return with_card(berth)


def test_as_few_idle_servers_stop_as_the_bytes_demand_least_recently_used_first(card):
    serve = Serve(card, server("a", "6G"), server("b", "6G"), server("c", "12G"), server("d", "6G"), server("e", "12G"))
    for name in "abca":
        serve.wake(name)
    assert serve.events("stop") == []
    serve.wake("d")
    assert serve.events("stop") == ["b"]
    serve.wake("c")
    serve.wake("e")
    assert serve.events("stop") == ["b", "c"], "one large server frees enough, where it would take two small ones"
    card.ok("run", "--", "true")
    assert sorted(serve.events("stop")[2:]) == ["a", "d", "e"]
    until(lambda: {row["outcome"] for row in json.loads(card.ok("history", "--json")) if row["name"] == "b"} == {"stopped"})


def test_a_server_with_a_request_under_way_finishes_it_and_an_idle_one_stops_instead(card):
    serve = Serve(card, server("a", turn="0s"), server("b", turn="0s"), server("c", turn="0s"))
    stream = serve.stream("a")
    serve.wake("b")
    second = serve.stream("c")
    assert serve.events("stop") == ["b"]
    held = serve.send("b")
    serve.holds("b", 1)
    kill_and_wait(card.broker_pid)
    assert stays(lambda: serve.events("stop") == ["b"])
    serve.finish("c", second)
    serve.finish("a", stream)
    assert received(held).json["name"] == "b" and len(serve.events("stop")) == 2


def test_a_busy_server_has_its_turn_and_then_takes_no_new_requests(card):
    serve = Serve(card, server("a", "20G", turn="1h"), server("b", "20G"))
    stream, waiter = serve.stream("a"), serve.send("b")
    serve.holds("b", 1)
    assert stays(lambda: serve.ask("a").status == 200, 0.3)
    serve.edit(server("a", "20G", turn="0s"), server("b", "20G"))
    until(lambda: serve.row("a")["is_making_way"])
    later = serve.send("a")
    serve.holds("a", 1)
    serve.finish("a", stream)
    assert received(waiter).json["name"] == "b" and received(later).json["name"] == "a"
    assert serve.events("start") == ["a", "b", "a"]


def test_a_server_takes_requests_again_if_the_waiter_goes(card):
    serve = Serve(card, server("a", "20G", turn="0s"))
    stream, job = serve.stream("a"), card.job("--vram", "20G").waiting()
    until(lambda: serve.row("a")["is_making_way"])
    held = serve.send("a")
    serve.holds("a", 1)
    card.ok("cancel", job.id)
    assert received(held).status == 200
    serve.finish("a", stream)
    assert serve.events("stop") == []


def test_a_server_with_load_on_the_gpu_is_not_stopped(berth):
    berth.with_gpus(24).configure('sample_interval = "50ms"')
    serve = Serve(berth, server("images", "20G", turn="0s", cap=False), server("chat", "20G", cap=False))
    pid = serve.wake("images")
    berth.driver.hold(pid, 0, 18 * GIB)
    berth.driver.load(pid, 0, 95)
    held = serve.send("chat")
    serve.reaches("images", "busy")
    assert stays(lambda: alive(pid), 1)
    assert serve.ask("images").json["pid"] == pid, "its page can fetch the picture"
    berth.driver.load(pid, 0, 0)
    assert received(held).json["name"] == "chat" and not alive(pid)


def test_a_request_preempts_a_job_which_comes_back_after_keep_and_is_not_counted(card):
    card.configure("max_preemptions = 1")
    serve = Serve(card, server("chat", "20G", keep="1h"))
    card.ok("submit", "--vram", "20G", "--preemptible", "--", "sh", "-c", "echo >> runs; exec sleep 600")
    runs = card.folder / "runs"
    until(runs.exists)
    serve.wake("chat")
    assert stays(lambda: runs.read_text() == "\n" and serve.events("stop") == [])
    serve.edit(server("chat", "20G", keep="100ms"))
    for count in (2, 3):
        until(lambda: runs.read_text() == "\n" * count, "the job to come back")
        assert serve.ask("chat").status == 200


def test_a_server_within_keep_comes_before_preemptible_jobs_and_one_beyond_it_after(card):
    serve = Serve(card, server("kept", "8G", keep="1h"), server("old", "8G", keep="0s"), server("x", "8G"),
                  server("y", "8G"))
    job = card.job("--vram", "8G", "--preemptible").started()
    for name in ("kept", "old", "x"):
        serve.wake(name)
    assert serve.events("stop") == ["old"] and job.front.poll() is None
    serve.wake("y")
    assert serve.events("stop") == ["old"] and job.exit_status() == 75


def test_auto_learns_the_size_from_a_run_that_became_ready(berth):
    berth.with_gpus(24).configure('sample_interval = "20ms"')
    serve = Serve(berth, server("a", "auto", cap=False))
    berth.driver.hold(serve.wake("a"), 0, 5 * GIB)
    until(lambda: berth.status()["leases"][0]["used_bytes"] == 5 * GIB)
    berth.ok("run", "--vram", "4G", "--", "true")
    serve.wake("a")
    assert 5 * GIB < berth.status()["leases"][0]["bytes"] < 7 * GIB


def test_a_server_takes_the_options_of_run(berth):
    berth.with_gpus(24, 24).configure('settle_time = "1h"')
    (berth.folder / "models").mkdir()
    (berth.folder / "models/a.loading").touch()
    serve = Serve(berth, server("a", device=1, cap=False, start_alone=True, folder="models"))
    held = serve.send("a")
    until((berth.folder / "models/events").exists)
    job = berth.job("--vram", "1G", "--device", "1").waiting()
    (berth.folder / "models/a.loading").unlink()
    assert received(held).json["environment"]["BERTH_DEVICES"] == berth.driver.gpus[1]["uuid"]
    job.started()


def test_servers_leave_the_card_to_a_game(berth):
    berth.with_gpus(24).configure('[gate]\non_close = "preempt"')
    serve = Serve(berth, server("a", timeout="1s", cap=False), server("b", cap=False), server("c", "1G", ignore_gate=True))
    for name in "ac":
        until(lambda: serve.ask(name).status == 200)
    stream = serve.stream("b")
    berth.ok("gate", "close")
    until(lambda: serve.events("stop") == ["a"])
    serve.finish("b", stream)
    until(lambda: serve.events("stop") == ["a", "b"])
    assert "gate" in error_of(serve.ask("a"), 503, "waiting")
    berth.ok("gate", "auto")
    until(lambda: serve.ask("a").status == 200)
    assert serve.events("stop") == ["a", "b"]


def test_the_views_show_each_servers_state(card):
    (card.folder / "c.loading").touch()
    serve = Serve(card, *(server(name, "1G") for name in "abcd"))
    serve.wake("a")
    serve.stream("b")
    serve.send("c")
    states = {"a": "idle", "b": "busy", "c": "starting", "d": "stopped"}
    kill_and_wait(card.broker_pid)
    until(lambda: {row["name"]: row["state"] for row in card.status()["servers"]} == states)
    rows = [line.replace(",", "").split() for line in card.ok("status").partition("SERVER")[2].splitlines()]
    metrics = card.ok("metrics")
    for name, state in states.items():
        assert any(row[:1] == [name] and state in row for row in rows)
        assert f'server="{name}",state="{state}"}} 1' in metrics


def test_a_crowd_gets_no_error_and_no_cut_stream_while_the_broker_is_killed(berth):
    crowd(berth, clients=20, requests=600, kills=3)
