"""The tenancy gate, through the broker, with a probe that prints whatever the test gives it."""

import json
import os
import subprocess
import time

import pytest
from fake_driver import GIB
from harness import alive, kill_and_wait, refusal, running, stays, until


class Desktop:
    """Samples go through a FIFO, so that the test decides exactly which the gate sees."""

    def __init__(self, berth, settings="", interval="1h", hold="0s", card_gib=24):
        self.berth = berth
        self.path = berth.folder / "samples"
        os.mkfifo(self.path)
        self.pipe = berth.keep(open(self.path, "r+b", buffering=0))
        self.probe = ["sh", "-c", f"echo $$ >> {berth.folder}/probes; exec cat {self.path}"]
        berth.with_gpus(card_gib).configure(f'[gate]\nenabled = true\nprobe = {json.dumps(self.probe)}\n'
                                            f'sample_interval = "{interval}"\nclear_hold = "{hold}"\n{settings}')

    def gate(self):
        result = self.berth("gate", "--json")
        gate = json.loads(result.stdout)
        assert result.returncode == (75 if gate["in_use"] else 0)
        return gate

    def sample(self, quns=5, free_mib=20000, util3d=0):
        """Returns what closes the gate after it, if anything."""
        before = self.gate()["last_check_ms"] or 0
        until(lambda: self.berth.status() and time_ms() > before + 5)
        self.pipe.write(json.dumps({"quns": quns, "freeMiB": free_mib, "util3d": util3d, "app": "secret"}).encode() + b"\n")
        return until(lambda: ((gate := self.gate())["last_check_ms"] or 0) > before + 2 and gate)["closed_by"]

    @property
    def probes(self):
        path = self.berth.folder / "probes"
        return [int(word) for word in path.read_text().split()] if path.exists() else []


def time_ms():
    return time.time() * 1000


def test_with_no_gate_it_is_always_clear(berth):
    assert "off" in berth.with_gpus(24).ok("gate")
    assert berth.status()["gate"]["enabled"] is False


def test_it_starts_closed_delays_new_work_and_stops_none(berth):
    desktop = Desktop(berth)
    gate = desktop.gate()
    assert (gate["in_use"], gate["probe_healthy"], gate["closed_by"], gate["retry_after_s"]) == (True, False, "start_up", 60)
    job = berth.job("--vram", "1G").waiting()
    assert job.waiter()["reason"] == "gate"
    events = berth.events()
    assert desktop.sample() is None
    job.started()
    assert desktop.sample(quns=3) == "full_screen"
    line = refusal(berth("run", "--vram", "1G", "--no-wait", "--", "true"), 75, "gpu_in_use")
    assert "admission" in line and "full-screen" in line and "retry in 60s" in line
    refusal(berth("run", "--vram", "99G", "--no-wait", "--", "true"), 125, "never_fits")
    berth.ok("run", "--vram", "1G", "--ignore-gate", "--no-wait", "--", "true")
    assert alive(job.pid) and "full-screen" in berth.ok("status")
    assert [event["to"] for event in events.wait_for("gate", 2)] == ["open", "closed"]
    assert "secret" not in berth("gate", "--json").stdout + events.text + (berth.home / "broker.log").read_text()


def test_the_refusal_is_typed_and_gives_the_hold_that_is_left(berth):
    desktop = Desktop(berth, hold="1000s")
    assert desktop.sample() == "start_up"
    refused = berth.connect().ask("acquire", bytes=GIB, timeout_ms=0)
    assert (refused["code"], refused["stage"]) == ("gpu_in_use", "admission")
    assert 900_000 < refused["retry_after_ms"] <= 1_000_000


def test_one_spike_of_load_does_not_close_it_but_two_do(berth):
    desktop = Desktop(berth)
    assert [desktop.sample(util3d=load) for load in (0, 99, 20, 21, 21, 0)] == [None, None, None, None, "load_3d", None]


def test_berths_own_job_does_not_close_it_but_a_game_beside_it_does(berth):
    desktop = Desktop(berth)
    desktop.sample()
    job = berth.job("--vram", "20G").allocate(20 * GIB)
    berth.driver.load(job.pid, 0, 95)
    assert [desktop.sample(free_mib=3000, util3d=95) for _ in range(3)] == [None] * 3
    game = berth.foreign(GIB, kinds="G")
    berth.driver.load(game.pid, 0, 40)
    assert [desktop.sample(free_mib=2000, util3d=100) for _ in range(2)] == [None, "load_3d"]


def test_an_untracked_job_does_not_close_it(berth):
    desktop = Desktop(berth)
    desktop.sample()
    berth.job("--vram", "20G", "--untracked").started()
    container = berth.foreign(20 * GIB)
    berth.driver.load(container.pid, 0, 90)
    berth.status()
    assert [desktop.sample(free_mib=3000, util3d=90) for _ in range(3)] == [None] * 3


@pytest.mark.parametrize("card_gib, settings, least_mib", [(24, "", 10240), (10, "", 6144), (10, 'min_free = "9G"', 9216)])
def test_the_least_free_memory_suits_the_card(berth, card_gib, settings, least_mib):
    desktop = Desktop(berth, settings, card_gib=card_gib)
    assert [desktop.sample(free_mib=free) for free in (least_mib, least_mib - 1)] == [None, "low_memory"]


def test_bad_lines_are_ignored(berth):
    desktop = Desktop(berth)
    desktop.sample()
    for line in (b"hello", b'{"quns": 2}', b'{"quns": 2, "freeMiB": "1", "util3d": 0}', b"\xff" * 200_000,
                 b'{"quns": 2, "freeMiB": 1e999, "util3d": 0}', b'{"quns": 2, "freeMiB": NaN, "util3d": 0}'):
        desktop.pipe.write(line + b"\n")
    since = desktop.gate()["since_ms"]
    assert desktop.sample() is None and abs(desktop.gate()["since_ms"] - since) <= 2


def test_a_silent_probe_closes_it_and_is_replaced(berth):
    desktop = Desktop(berth, interval="400ms")
    events = berth.events()
    desktop.sample()
    events.wait_for("gate", 2)
    gate = desktop.gate()
    assert (gate["closed_by"], gate["probe_healthy"]) == ("silence", False)
    assert abs(gate["since_ms"] - gate["last_check_ms"] - 1200) <= 2
    until(lambda: len(desktop.probes) >= 2 and not alive(desktop.probes[0]))


def test_a_probe_that_exits_is_started_at_most_once_an_interval(berth):
    starts = berth.folder / "starts"
    probe = ["sh", "-c", f"echo >> {starts}; echo no display >&2; exit 1"]
    began = time_ms()
    berth.with_gpus(24).configure(f'[gate]\nenabled = true\nsample_interval = "200ms"\nprobe = {json.dumps(probe)}')
    until(lambda: "note: no display" in berth("gate").stdout)
    count = until(lambda: len(starts.read_text()) >= 4 and len(starts.read_text()))
    assert count <= (time_ms() - began) / 200 + 1


def test_a_probe_that_cannot_run_is_named(berth):
    berth.with_gpus(24).configure('[gate]\nenabled = true\nprobe = ["/no/such/probe"]')
    job = berth.job().waiting()
    assert "/no/such/probe" in job.waiter()["detail"]


@pytest.mark.parametrize("how", ["stop", "kill", "disable"])
def test_the_probe_ends_with_the_broker(berth, how):
    desktop = Desktop(berth)
    desktop.sample()
    if how == "kill":
        kill_and_wait(berth.broker_pid)
    elif how == "stop":
        berth.ok("broker", "stop")
    else:
        berth.configure("").ok("gate")
    until(lambda: not alive(desktop.probes[0]))


def test_the_built_in_probe_finds_a_headless_machine_clear(berth):
    berth.with_gpus(24).configure('[gate]\nenabled = true\nsample_interval = "100ms"\nclear_hold = "200ms"')
    berth.ok("run", "--", "true")
    assert len(running("berth-probe")) == 1


def test_a_feed_takes_the_place_of_the_brokers_probe(berth):
    desktop = Desktop(berth)
    desktop.sample()
    game = json.dumps({"quns": 2, "freeMiB": 20000, "util3d": 0})
    feed = berth.start("gate", "feed", "--", "sh", "-c", f"echo '{game}'; exec sleep 600", stderr=subprocess.DEVNULL)
    until(lambda: desktop.gate()["closed_by"] == "full_screen")
    until(lambda: not alive(desktop.probes[0]))
    assert stays(lambda: len(desktop.probes) == 1, 0.2)
    feed.terminate()
    assert desktop.sample() is None


@pytest.mark.parametrize("written, status", [('{"code": "gpu_in_use"}', 75), ('{"code": "busy"}', 1), ("gpu_in_use", 1)])
def test_a_job_reports_a_taken_gpu_by_code_and_not_by_text(berth, written, status):
    berth.with_gpus(24)
    result = berth("run", "--", "sh", "-c", 'echo gpu_in_use; echo "$0" > "$BERTH_RESULT"; exit 1', written)
    assert result.returncode == status and ("gpu_in_use: refused at placement" in result.stderr) == (status == 75)
    assert not list(berth.home.glob("result*"))
