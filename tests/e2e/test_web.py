"""`berth web` as an HTTP server, and the metrics. test_page.py has the page."""

import json
import os
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest
from capped import CudaJob
from fake_driver import GIB
from harness import refusal, until
from test_gate import Desktop
from views import Web, queue_up

ROOT = Path(__file__).parents[2]
RULES = ROOT / "packaging/prometheus"
TOKEN = "0123456789abcdef"


def promtool(*arguments, **run):
    path = subprocess.run([ROOT / "scripts/fetch-promtool"], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    result = subprocess.run([path, *arguments], capture_output=True, text=True, **run)
    assert result.returncode == 0, result.stdout + result.stderr


def samples(text):
    """By name and labels, less the device's UUID."""
    lines = [re.sub(r'device="[^"]*",', "", line) for line in text.splitlines() if not line.startswith("#")]
    return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines}


def test_the_status_is_the_command_s_with_every_waiter(berth):
    berth.with_gpus(24).ok("reserve", "--name", 'a "name" \\ <b>')
    queue_up(berth, 150, GIB)
    web = Web(berth)

    def steady(status):
        return re.sub(r'"(age|remaining|waited|since|eta|starts_in|idle)_ms": \d+', "", json.dumps(status))
    assert steady(web.json("/v1/status")) == steady(berth.status())
    assert len(web.json("/v1/status")["waiting"]) == 150
    berth.ok("device", "drain", "0")
    assert web.json("/v1/status")["devices"][0]["state"] == "drained"


def test_the_gate_answers_200_or_503_with_the_typed_refusal(berth):
    desktop = Desktop(berth)
    web = Web(berth)
    desktop.sample()
    assert (web.get("/v1/gate").status, web.json("/v1/gate")["in_use"]) == (200, False)
    desktop.sample(quns=2)
    closed = web.get("/v1/gate")
    assert (closed.status, closed.headers["Retry-After"]) == (503, "60")
    refused = berth.connect().ask("acquire", token=1, bytes=GIB, timeout_ms=0)
    body = json.loads(closed.text)
    assert "full-screen" in body["message"] and refused["message"].startswith(body.pop("message"))
    assert body == {name: refused[name] for name in ("code", "stage", "retry_after_ms")}
    assert (refused["code"], refused["stage"]) == ("gpu_in_use", "admission")
    assert samples(web.get("/metrics").text)["berth_gate_closed"] == 1


def test_with_no_broker_it_says_so_everywhere_and_starts_none(berth):
    web = Web(berth.with_gpus(24))
    live = web.live()
    live.next("status")
    assert web.get("/v1/gate").status == 200
    berth.ok("broker", "stop")
    live.next("gone", lambda error: "no broker is running" in error["message"])
    for path in ("/v1/gate", "/v1/status"):
        response = web.get(path)
        assert (response.status, response.headers["Retry-After"]) == (503, "5")
        assert json.loads(response.text)["code"] == "unavailable"
    assert samples(web.get("/metrics").text) == {"berth_up": 0}
    berth.ok("broker", "start")
    live.next("status")
    assert web.get("/v1/gate").status == 200


def test_neither_a_stuck_broker_nor_a_slow_client_is_waited_for_without_end(berth):
    web = Web(berth.with_gpus(24))
    slow = web.connect()
    slow.sendall(b"GET / HTTP/1.1\r\nPad: ")
    live = web.live()
    os.kill(berth.broker_pid, signal.SIGSTOP)
    asking = web.connect()
    asking.sendall(b"GET /v1/gate HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert web.get("/").status == 200
    assert "has not answered in 5s" in live.next("gone")["message"]
    assert asking.recv(100).startswith(b"HTTP/1.1 503")
    until(lambda: select.select([slow], [], [], 0.3)[0] or not slow.send(b"a"), "the slow client to be dropped")
    web.process.terminate()
    assert web.process.wait() == 0


def test_a_page_gets_the_head_of_a_long_queue_and_the_timeline_so_far(berth):
    job = berth.with_gpus(24).job("--vram", "20G").allocate(6 * GIB)
    berth.foreign(GIB)
    queue_up(berth, 150, 8 * GIB)
    web = Web(berth)
    uuid = berth.device()["id"]
    frame = web.live().next("status", lambda frame: frame["status"]["devices"][0]["used_bytes"] == 7 * GIB)
    assert (len(frame["queue"]["rows"]), frame["queue"]["waiting"]) == (100, 150)
    assert frame["slices"] == {uuid: [{"lease": job.id, "used": 6 * GIB, "unused": 14 * GIB}]}
    assert web.live("1d").next("timeline")["devices"][uuid][-1][1:] == [0, GIB, 6 * GIB, 14 * GIB]
    # A fault that does not fence the card is marked too.
    hour = web.live("1h")
    berth.driver.raise_xid(0, 31)
    hour.next("points", lambda points: points["devices"][uuid][0][1] == 16)
    assert web.get("/v1/live?span=1y").status == 400


def test_it_listens_on_loopback_and_answers_only_to_its_own_names(berth):
    web = Web(berth.with_gpus(24), "--allow-host", "Proxy.example")
    assert f"http://127.0.0.1:{web.port}/" in web.greeting
    assert f"0100007F:{web.port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
    for host in ["localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]", "[::1]:80", "proxy.example:443"]:
        assert web.get("/v1/status", Host=host).status == 200, host
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", "localhost:1@other.example",
                 "192.0.2.1", ""]:
        for path in ["/", "/v1/status", "/v1/live", "/metrics"]:
            response = web.get(path, Host=host)
            assert response.status == 403 and "--allow-host" in response.text, host


def test_any_other_address_needs_a_token(berth):
    for address in ["0.0.0.0", "[::]:8000", "192.0.2.1:8000"]:
        assert "needs a token" in refusal(berth("web", "--listen", address), 125, "invalid")
    for token in ["short", "with a space in the middle"]:
        assert token not in refusal(berth("web", env={"BERTH_WEB_TOKEN": token}), 125, "invalid")
    (berth.folder / "empty").touch()
    assert "16 to 256" in refusal(berth("web", "--token-file", "empty"), 125, "invalid")
    assert "cannot read" in refusal(berth("web", "--token-file", "absent"), 125, "invalid")


def test_a_token_guards_every_path(berth):
    (berth.folder / "token").write_text(TOKEN + "\n")
    web = Web(berth.with_gpus(24), "--token-file", "token")
    assert TOKEN not in web.greeting
    for path in ["/", "/app.js", "/v1/status", "/v1/gate", "/v1/live", "/metrics", "/absent", "/?token=", "/?token=x"]:
        assert web.get(path).status == 401, path
    for wrong in [TOKEN[:-1], TOKEN + TOKEN, TOKEN.upper(), ""]:
        assert web.get("/metrics", Authorization=f"Bearer {wrong}").status == 401
        assert web.get("/metrics", Cookie=f"berth_token_{web.port}={wrong}").status == 401
    assert web.get("/metrics", Authorization=f"Bearer {TOKEN}").status == 200
    assert web.get("/metrics", Authorization=f"Bearer {TOKEN}", Host="other.example").status == 403
    login = web.get(f"/?token={TOKEN}")
    assert (login.status, login.headers["Location"]) == (303, "./") and "HttpOnly" in login.headers["Set-Cookie"]
    assert web.get("/v1/status", Cookie=login.headers["Set-Cookie"].split(";")[0]).status == 200


def test_it_is_read_only_and_takes_no_large_request(berth):
    web = Web(berth.with_gpus(24))
    for method in ["POST", "PUT", "DELETE", "OPTIONS"]:
        response = web.get("/v1/status", method=method)
        assert (response.status, response.headers["Allow"]) == (405, "GET, HEAD")
    assert web.get("/", Content_Length=str(1 << 40)).status == 413
    assert web.get("/", Transfer_Encoding="chunked").status == 413
    for request in [b"GET /" + b"a" * 40000, b"GET / HTTP/1.1\r\nHost: localhost\r\nPad: " + b"a" * 40000]:
        connection = web.connect()
        connection.sendall(request)
        assert connection.recv(12) in (b"HTTP/1.1 414", b"HTTP/1.1 431")
    assert web.get("/../CMakeLists.txt").status == 404
    for path in ["/", "/v1/gate", "/v1/live"]:
        head = web.get(path, method="HEAD")
        assert (head.status, head.text) == (200, "")
        assert head.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_connections_are_bounded_and_neither_idlers_nor_pages_shut_out_the_gate(berth):
    web = Web(berth.with_gpus(24))
    pages = [web.live("1d") for _ in range(64)]
    assert web.get("/v1/live").status == 503
    idlers = [web.connect() for _ in range(200)]
    assert web.get("/v1/gate").status == 200
    # Room was made for it; it did not just wait until they had all timed out.
    assert idlers[0].recv(1) == b""
    idlers[-1].sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert idlers[-1].recv(12) == b"HTTP/1.1 200"
    assert len(os.listdir(f"/proc/{web.process.pid}/fd")) < 128 + 20
    pages[0].next("status")
    pages[0].response.close()
    until(lambda: web.open("/v1/live").status == 200, "the closed page's place to be free")


@pytest.mark.parametrize("options, words", [
    (["--listen", "99999"], "not a port"), (["--listen", "gpu-box:80"], "not an IP address"),
    (["--allow-host", "https://proxy"], "no scheme or port")])
def test_bad_options_are_refused(berth, options, words):
    assert words in refusal(berth("web", *options), 125, "invalid")


def test_a_port_that_is_taken_is_named(berth):
    port = Web(berth.with_gpus(24)).port
    assert f"127.0.0.1:{port}: Address already in use" in refusal(berth("web", "--listen", str(port)), 125, "system")


def test_the_metrics_say_what_happened_and_pass_promtool(berth):
    berth.with_gpus(24, 24, 24, name='Odd_"card"\\').configure('[gate]\nenabled = true\nprobe = ["sleep", "600"]\n')
    web = Web(berth)
    berth.job("--vram", "10G", "--device", "0", "--ignore-gate").allocate(4 * GIB)
    berth.job("--vram", "2G", "--device", "1", "--ignore-gate").allocate(20 * GIB)
    berth.foreign(3 * GIB)
    berth.job("--vram", "1G").waiting()
    refusal(berth("run", "--vram", "99G", "--ignore-gate", "--", "true"), 125, "never_fits")
    berth.driver.raise_xid(2, 79)
    expected = {
        "berth_up": 1,
        'berth_device_memory_bytes{index="0",kind="used"}': 4 * GIB,
        'berth_device_memory_bytes{index="0",kind="unused"}': 6 * GIB,
        'berth_device_memory_bytes{index="0",kind="foreign"}': 3 * GIB,
        'berth_device_memory_bytes{index="0",kind="available"}': 11 * GIB,
        'berth_device_reserved_bytes{index="1"}': 2 * GIB,
        'berth_device_pressure{index="1",level="warning"}': 1,
        'berth_device_pressure{index="1",level="normal"}': 0,
        'berth_device_state{index="2",state="fenced"}': 1,
        'berth_device_state{index="2",state="open"}': 0,
        'berth_leases{state="running"}': 2,
        "berth_leases_overrunning": 1,
        "berth_overruns_total": 1,
        "berth_queue_depth": 1,
        'berth_refusals_total{code="never_fits"}': 1,
        'berth_refusals_total{code="queue_full"}': 0,
        'berth_wait_seconds_bucket{le="60"}': 2,
        'berth_wait_seconds_bucket{le="+Inf"}': 2,
        "berth_wait_seconds_count": 2,
    }
    until(lambda: berth.device(2)["state"] == "fenced" and berth.device(0)["used_bytes"] == 7 * GIB
          and berth.status()["counters"]["overruns"])
    scraped = web.get("/metrics")
    assert scraped.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    for text in (scraped.text, berth.ok("metrics")):
        assert {name: samples(text).get(name) for name in expected} == expected
        promtool("check", "metrics", input=text)
    # The rules and the manual speak of the metrics that there are.
    names = set(re.findall(r"# TYPE (\w+)", scraped.text))
    assert set(re.findall(r"berth_\w+", (RULES / "berth.rules.yml").read_text())) <= names
    assert set(re.findall(r"`(berth_\w+)`", (ROOT / "docs/reference/metrics.md").read_text())) == names | {
        f"berth_server_{name}" for name in ("state", "held_requests", "requests_total", "starts_total")}


def test_a_device_with_no_reading_has_no_memory_figures(berth):
    berth.with_gpus(24, 24).ok("status")
    berth.driver.set_gpu(1, error=999)
    until(lambda: berth.device(1)["state"] == "unreachable")
    seen = samples(berth.ok("metrics"))
    assert seen['berth_device_state{index="1",state="unreachable"}'] == 1
    assert {name[:35] for name in seen if "memory_bytes" in name} == {'berth_device_memory_bytes{index="0"'}


def test_caps_and_their_refusals_show_in_the_metrics(berth):
    job = CudaJob(berth.with_gpus(24), "--cap", "--vram", "1G")
    berth.job("--vram", "1G").started()
    assert not job.gets(1 << 30)
    until(lambda: samples(berth.ok("metrics"))["berth_cap_refusals_total"] == 1)
    seen = samples(berth.ok("metrics"))
    assert [seen[f'berth_leases_by_cap{{cap="{state}"}}'] for state in ("on", "guard", "off", "missed")] == [1, 1, 0, 0]


def test_a_failing_driver_shows_in_the_metrics(berth):
    berth.with_gpus(24).driver.set_driver(init_error=18)
    seen = samples(berth.ok("metrics"))
    assert (seen["berth_driver_ok"], seen["berth_config_ok"]) == (0, 1)


def test_a_broken_config_shows_but_is_not_quoted(berth):
    web = Web(berth.with_gpus(24))
    berth.write_config('[[on_event]]\ncommand = "curl -H SECRET" junk\n')
    status, gate = (web.get(path) for path in ("/v1/status", "/v1/gate"))
    assert "config.toml:2" in status.text and gate.status == 503 and "SECRET" not in status.text + gate.text
    seen = samples(berth.ok("metrics"))
    assert (seen["berth_driver_ok"], seen["berth_config_ok"]) == (1, 0)


def test_with_no_broker_the_command_prints_that_and_fails(berth):
    result = berth("metrics", env={"BERTH_SOCKET": str(berth.folder / "absent.sock")})
    assert (result.returncode, samples(result.stdout)) == (125, {"berth_up": 0})
    assert "no broker is running" in result.stderr


def test_the_alert_rules_are_valid_and_fire_when_they_should():
    promtool("check", "rules", RULES / "berth.rules.yml")
    promtool("test", "rules", RULES / "berth.rules.test.yml")
