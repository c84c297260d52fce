"""`berth top` in tmux, against a real broker."""

import json
import os
import re
import signal

import pytest
from fake_driver import GIB
from harness import alive, refusal, stop_and_wait, until
from views import Top, queue_up


def test_a_booking_and_a_preemptible_job_show(berth):
    top = Top(berth.with_gpus(24))
    berth.ok("reserve", "--at", "+1h", "--for", "1h", "--vram", "8G", "--name", "demo")
    berth.job("--preemptible", "--vram", "6G", name="sweep").started()
    top.shows(r"demo.*8G|8G.*demo")
    top.shows(r"sweep .*preemptible")


def test_the_bar_stacks_each_lease_s_use_and_reservation_then_foreign_and_free(berth):
    top = Top(berth.with_gpus(21), NO_COLOR="1")
    top.shows("Nothing is reserved, and nothing waits")
    top.shows(r"GPU 0  Fake GPU +load 0%  21G of 21G available\n·{63}  ")
    berth.job("--vram", "6G", name="train").allocate(4 * GIB)
    berth.job("--vram", "2G", name="full").allocate(2 * GIB)
    berth.job("--vram", "3G", name="next").allocate(1 * GIB)
    berth.foreign(5 * GIB)
    top.shows(" 5G of 21G available")
    berth.job("--vram", "9G", name="big").waiting()
    # Three columns for each GiB; and the history has risen from nothing to 12 of 21.
    top.shows("^ L1 train █{2}░{6} L2█{3} L3░{6}▚{15}·{15}  .*▅ ?$")
    top.shows(r"1 device, 3 leases, 1 waiting")
    top.shows(r"^>L1 +train +\S+ +0 +4G +6G +4G +0% +\S+ +running")
    top.shows(r"^ L4 +big +\S+ +9G +0 +\S+ +GPU 0 is held by")
    assert not re.search(r"\x1b\[(\d+;)*(3[0-8]|9\d)[;m]", top.screen("-e")), "NO_COLOR was not honoured"


def test_neighbours_differ_in_colour_or_else_in_shade(berth):
    berth.with_gpus(21)
    for name in ("left", "right"):
        berth.job("--vram", "7G", name=name).allocate(7 * GIB)
    Top(berth, NO_COLOR="1").shows("^ L1 left █{12} L2 right ▓{11}·{21}  ")
    top = Top(berth)
    top.shows("^ L1 left █{12} L2 right █{11}·{21}  ")
    assert len(set(re.findall(r"38;5;(\d+)m[^█·\n]* L\d ", top.screen("-e")))) == 2


def test_without_utf_8_it_is_all_ascii(berth):
    berth.with_gpus(21).ok("reserve", "--vram", "7G", "--name", "训练é")
    top = Top(berth, LC_ALL="C")
    top.shows(r"^={21}\.{42}  ")
    top.shows(r"^>L1 +\?{5} ")
    assert top.screen().isascii()


def test_eight_devices_fit_80_by_24_and_it_follows_resizes(berth):
    berth.with_gpus(*[24] * 8).ok("reserve", "--gpus", "8", "--vram", "20G", "--name", "wide")
    queue_up(berth, 450, 8 * GIB)
    top = Top(berth)
    top.shows(r"(^GPU \d +0% ░+·+ +4G available.*\n){8}(.*\n)+>L1 +wide(.*\n)+ QUEUE .* 1-\d+ of 450\n"
              r"(.*\n)+ q  quit.*\n\Z")
    top.resize(140, 50)
    top.shows(r"^GPU 7  Fake GPU {97}load 0%  4G of 24G available$")
    top.resize(50, 14)
    top.shows("devices 1-4 of 8")
    top.press("d")
    top.shows(r"^GPU 7 .*\n.*devices 5-8 of 8")
    top.resize(20, 5)
    top.shows(r"needs 40\scolumns")
    top.resize(80, 24)
    top.shows("^GPU 0")
    # The queue is fetched as far as it is scrolled into.
    until(lambda: top.press("End") or re.search(r"^>L451 +queued450 .*\n", top.screen(), re.MULTILINE))


def test_faults_overruns_and_the_gate_show(berth):
    berth.with_gpus(24, 24).configure('[gate]\nenabled = true\nprobe = ["sleep", "600"]\n')
    top = Top(berth)
    berth.job("--vram", "2G", "--device", "0", "--ignore-gate").allocate(23 * GIB)
    top.shows(r"gate closed\nGate: the gate is closed until")
    top.shows("^GPU 0 .* pressure: critical")
    top.shows("23G +2G +23G .* OVERRUN")
    berth.driver.raise_xid(1, 79)
    top.shows("^GPU 1  fenced: .*Xid 79")


def test_cancel_asks_first_and_ends_the_job_that_it_asked_about(berth):
    berth.with_gpus(24)
    first, second, third = (berth.job("--vram", "1G", name=name).started() for name in ("first", "second", "third"))
    top = Top(berth)
    top.shows("third")
    top.press("Down", "c")
    top.shows(r"Cancel L2 second of \S+ Its processes are ended. \[y/N\]")
    top.press("Enter")
    top.shows("L2 second was left alone")
    top.press("c")
    first.finish()
    top.shows("2 leases")
    top.shows("^>L2")
    assert alive(second.pid)
    top.press("y")
    assert second.exit_status() != 0
    top.shows("Cancelled L2 second")

    # The job ends by itself while the question is open, and another takes its row.
    top.shows("^>L3")
    top.press("c")
    top.shows("Cancel L3 third")
    fourth = berth.job("--vram", "1G", name="fourth").started()
    third.finish()
    top.shows("^>L4")
    top.press("y")
    until(lambda: not re.search("Cancel(ling)? L3", top.screen()))
    assert "Cancelled" not in top.screen() and fourth.lease()["state"] == "running"


def test_priority_moves_a_waiter_up_and_the_cursor_goes_with_it(berth):
    berth.with_gpus(24).job(name="holder").started()
    berth.job(name="early").waiting()
    late = berth.job(name="late").waiting()
    top = Top(berth)
    top.shows("late")
    top.press("p")
    top.shows("L1 holder has started already")
    top.press("Tab", "Down", "p", "9", "9", "9", "9", "9", "9", "9", "Enter")
    top.shows("9999999.* out of range")
    top.press("p", "x", "4", "BSpace", "7")
    top.shows(r"Priority of L3 late \(now 0;.*: 7_")
    top.press("Enter")
    top.shows(r"^>L3 +late +\S+ +24G +7 .*\n L2 +early")
    assert late.waiter()["priority"] == 7


def test_the_log_of_a_submitted_job_is_followed_and_stays_text(berth):
    berth.with_gpus(24).job("--vram", "1G", name="plain").started()
    go = berth.folder / "go"
    os.mkfifo(go)
    script = (r"seq 100; printf '\033]0;title\a\033[31mred\033[0m\n10%%\r50%%\r99%%\n'; "
              f"read -r _ < {go}; echo later; sleep 600")
    berth.ok("submit", "--vram", "1G", "--name", "logged", "--", "sh", "-c", script)
    top = Top(berth)
    top.shows("logged .* running")
    top.press("l")
    top.shows("L1 plain has no log")
    top.press("Down", "l")
    top.shows(r"logged .* following\n(.*\n)+100\nred\n99%\n")
    go.write_text("\n")
    top.shows("^99%\nlater$")
    assert "title" not in top.tmux("display", "-p", "#{pane_title}")
    top.press("Home")
    top.shows("paused\n1\n2\n")
    top.press("q")
    top.shows("^GPU 0")


def test_the_keys_reach_a_submitted_job_that_waits(berth):
    berth.with_gpus(24).job(name="holder").started()
    for name in ("stored", "other"):
        berth.ok("submit", "--name", name, "--", "true")
    top = Top(berth, columns=120, interval="1s")
    top.shows(r"L2 +1 +stored.*\n L3 +2 +other")
    top.press("Tab", "l")
    top.shows("Nothing has been written yet")
    top.press("q", "p", "-", "5", "Enter")
    top.shows(r"other.*\n>L\d +1 +stored +\S+ +24G +-5 ")
    top.press("c")
    top.shows("It leaves the queue")
    top.press("y")
    top.shows("Cancelled L. stored")
    jobs = json.loads(berth.ok("jobs", "--json"))
    assert {job["name"]: job["state"] for job in jobs} == {"stored": "cancelled", "other": "queued"}


def test_it_says_when_the_broker_is_gone_starts_none_and_carries_on_with_the_next(berth):
    top = Top(berth.with_gpus(24))
    top.shows("1 device")
    berth.ok("broker", "stop")
    top.shows("The broker is gone.*\nno broker is running")
    top.press("c")
    top.shows("That needs the broker")
    berth.ok("reserve", "--vram", "1G", "--name", "back")
    top.shows("1 lease(.*\n)+>L1 +back")


@pytest.mark.parametrize("way, status", [("q", 0), ("C-c", 130), (signal.SIGTERM, 143)])
def test_however_it_ends_the_terminal_is_restored(berth, way, status):
    top = Top(berth.with_gpus(24))
    top.shows("1 device")
    # A broker that is stuck does not hold it up.
    broker = berth.broker_pid
    stop_and_wait(broker)
    top.press(way) if isinstance(way, str) else os.kill(top.pid, way)
    top.shows(f"ended with {status}\nterminal restored")
    assert "GPU" not in top.screen()


def test_it_can_be_suspended_and_its_keys_work_afterwards(berth):
    for _ in range(2):
        berth.with_pools(a="4G").ok("reserve", "--vram", "1G")
    top = Top(berth)
    top.tmux("new-window", "sh")
    top.press("berth top", "Enter")
    top.shows(r"^pool a +2G of 4G available(.*\n)+>L1")
    top.press("C-z")
    top.shows("Stopped")
    top.press("fg", "Enter")
    top.shows("^>L1")
    until(lambda: top.tmux("display", "-p", "#{keypad_cursor_flag}") == "1\n", "the arrow keys to be set up again")
    top.press("Down")
    top.shows("^>L2")


def test_it_ends_with_its_terminal(berth):
    top = Top(berth.with_gpus(24))
    top.shows("1 device")
    pid = top.pid
    top.tmux("kill-server")
    until(lambda: not alive(pid))


def test_where_it_cannot_draw_it_says_what_to_do(berth):
    assert "berth status" in refusal(berth.with_gpus(24)("top"), 125, "invalid")
    assert "100ms to 1h" in refusal(berth("top", "--interval", "0"), 125, "invalid")
    Top(berth, TERM="no-such-terminal").shows(r'TERM is "no-such-terminal"(.*\n)+ended with 125')
