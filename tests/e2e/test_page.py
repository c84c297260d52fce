"""The dashboard in headless Chromium and Firefox. Starting those is slow, so each test goes through many steps."""

import re
import time

import pytest
from browsers import Chromium, Firefox
from fake_driver import GIB
from harness import kill_and_wait, until
from history_rows import DAY_MS, history_store
from submitted import submit
from test_gate import Desktop
from views import Web, queue_up

TOKEN = "0123456789abcdef"
MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
LONG_NAME = "w" * 64
STEP_MS = 240_000

pytestmark = [pytest.mark.parametrize("kind", [Chromium, Firefox]), pytest.mark.timeout(300)]


def heights(browser, layer):
    """How high a layer or line of the first timeline reaches, as a part of the card's memory."""
    return browser.each(f".plot path{layer}", "1 - node.getBBox().y / 100")[0]


def is_marked(browser, period):
    return browser.each(f".plot .period.{period}", "node.getBBox().width")[0] > 0


# An element's text, its colour, and the colour behind it.
COLORS = """[node.textContent, getComputedStyle(node).color, (function behind(each) {
  const color = getComputedStyle(each).backgroundColor;
  return color.startsWith("rgba") ? behind(each.parentElement) : color;
})(node)]"""


def contrast(*colors):
    """As WCAG 2 defines it."""
    def luminance(color):
        parts = [int(part) / 255 for part in re.findall(r"\d+", color)[:3]]
        linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
        return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear)) + 0.05
    return max(map(luminance, colors)) / min(map(luminance, colors))


def see_it_empty(browser):
    browser.shows("#connection", "Live")
    browser.shows(".device", "24G of 24G available")
    assert len(browser.each(".list .empty")) == 4 and browser.each("table") == []


def see_it_busy(browser, berth):
    job = berth.job("--vram", "12G", name="train").allocate(3 * GIB)
    berth.foreign(6 * GIB, kinds="G")
    berth.ok("reserve", "--vram", "3G", "--name", MARKUP)
    waiter = berth.job("--vram", "20G", "--priority", "3", name=LONG_NAME).waiting()
    browser.shows("#leases", "3G of 12G")
    browser.shows("#queue .words", "GPU 0 is held by")
    browser.shows(".device", "3G of 24G available")
    assert [row[1] for row in browser.rows("leases")] == ["train", MARKUP]
    assert [row[:1] + row[2:3] + row[4:6] for row in browser.rows("queue")] == [["1", LONG_NAME, "20G", "3"]]
    assert browser.each("main img, main b") == []
    widths = browser.each(".bar .slice", "node.offsetWidth / node.parentNode.offsetWidth")
    assert widths == pytest.approx([12 / 24, 3 / 24, 6 / 24], abs=0.01)
    assert [heights(browser, layer) for layer in (".foreign", ".used", ".unused", ".warning", ".critical")] == \
        pytest.approx([6 / 24, 9 / 24, 21 / 24, 0.80, 0.95], abs=0.01)
    return job, waiter


def see_it_dark_and_on_a_phone(browser):
    def brightness():
        return browser.each("body", "Number(getComputedStyle(node).backgroundColor.match(/\\d+/)[0])")[0]
    assert brightness() > 200
    browser.emulate(340, 700, "dark")
    assert brightness() < 50
    assert browser.each("html", "[node.scrollWidth <= innerWidth, innerWidth]") == [[True, 340]]
    assert max(browser.each("td, .device *", "node.getBoundingClientRect().right")) <= 340
    for text, color, behind in browser.each("main :is(td, th, dt, dd, p, li, span, button, h3):not(:empty)", COLORS):
        assert contrast(color, behind) >= 4.5, text
    [card] = browser.each(".device", "getComputedStyle(node).backgroundColor")[:1]
    for fill in browser.each(".plot > svg > :is(.used, .unused, .foreign)", "getComputedStyle(node).fill"):
        assert contrast(fill, card) >= 3
    browser.emulate()


def see_waste_once_it_has_finished(browser, job):
    job.finish()
    browser.shows("#finished", "3G of 12G")
    browser.shows("#finished .mild .words", "9G never used (75%)")
    browser.shows("#finished .note", "75% of the memory")


def see_a_long_queue(browser, berth):
    queue = queue_up(berth, 150, 20 * GIB)
    browser.shows("#queue .note", "151 jobs yet to start; 51 of them are not listed")
    assert len(browser.rows("queue")) == 10
    browser.click("#queue .more")
    assert len(browser.rows("queue")) == 100
    queue.close()


def see_the_gate_and_a_fault_marked(browser, berth, desktop):
    assert not is_marked(browser, "gate") and not is_marked(browser, "fault")
    desktop.sample(quns=2)
    berth.driver.raise_xid(0, 79)
    browser.shows("#notices", "full-screen")
    browser.shows(".device .problem", "Xid 79")
    assert is_marked(browser, "gate") and is_marked(browser, "fault")
    browser.click("#spans [value='1h']")
    browser.shows(".axis .from", "10m ago")
    assert is_marked(browser, "gate") and heights(browser, ".unused") == pytest.approx(21 / 24, abs=0.01)


def test_a_day_on_the_dashboard(berth, kind):
    desktop = Desktop(berth)
    desktop.sample()
    web = Web(berth, env={"BERTH_WEB_TOKEN": TOKEN})
    browser = kind(berth)
    browser.open(f"{web.url}?token={TOKEN}")
    assert browser.run("return location.href") == web.url

    see_it_empty(browser)
    job, waiter = see_it_busy(browser, berth)
    see_it_dark_and_on_a_phone(browser)
    see_a_long_queue(browser, berth)
    berth.ok("cancel", waiter.id)
    until(lambda: not berth.status()["waiting"])
    see_waste_once_it_has_finished(browser, job)
    see_the_gate_and_a_fault_marked(browser, berth, desktop)
    assert browser.complaints() == []
    fetched = browser.run("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert fetched and all(url.startswith(web.url) for url in fetched)

    berth.ok("broker", "stop", "--force")
    browser.shows("#trouble", "The broker is gone")
    assert browser.each("main.stale")
    kill_and_wait(web.process.pid)
    browser.shows("#trouble", "No connection to berth web")
    Web(berth, listen=str(web.port), env={"BERTH_WEB_TOKEN": TOKEN})
    browser.shows("#connection", "Live")
    assert browser.each("#trouble, main.stale") == []


def see_each_outcome(browser, berth):
    berth.ok("run", "--name", "good", "--vram", "1G", "--", "true")
    berth("run", "--name", "bad", "--vram", "1G", "--", "sh", "-c", "exit 3")
    berth("run", "--name", "slow", "--vram", "1G", "--time-limit", "50ms", "--", "sleep", "600")
    berth.ok("cancel", berth.job("--vram", "1G", name="dropped").started().id)
    stray = berth.job("--vram", "8G", "--device", "0", name="stray").started().allocate(GIB, gpu=1)
    until(lambda: "did not reserve" in stray.stderr)
    stray.finish()
    browser.shows("#finished .bad .words", "overrun: it used 1G on GPU 1, which it was not given")
    assert {row[1]: row[6] for row in browser.rows("finished")} == {
        "good": "succeeded", "bad": "failed, exit status 3", "slow": "time limit, exit status 124",
        "dropped": "cancelled, exit status 143", "stray": "succeeded"}
    until(lambda: [row[:3] for row in browser.rows("usage")] == [["root", "5", "2"]])
    browser.shows("#caps", "preemptions: 0")


def see_who_holds_the_cards(browser, berth):
    pair = berth.job("--vram", "10G", "--gpus", "2", name="pair").started()
    for gpu in (0, 1):
        berth.driver.load(pair.allocate(4 * GIB, gpu).pid, gpu, 70)
    outsider = berth.foreign(2 * GIB, gpu=1)
    berth.ok("reserve", "--vram", "4G", "--at", "+3h", "--for", "1h", "--name", "demo")
    browser.shows("#leases", "4G of 10G each")
    browser.shows("#leases td.load", "70%")
    browser.shows("#leases td.host", " cores, ")
    browser.shows(".device .load", "load 70%")
    browser.shows(".outsiders", f"sleep (pid {outsider.pid}) of root, 2G")
    browser.shows("#bookings", "demo")
    berth.ok("cancel", berth.status()["bookings"][0]["id"])

    large = berth.job("--vram", "20G", "--device", "0", name="large").waiting()
    berth.ok("run", "--vram", "1G", "--device", "0", "--", "true")
    browser.shows(".device .kept", f"10G is kept for large ({large.id}) of root, which wants 20G.")
    browser.shows("#available", "10G more is free, but kept back")
    browser.shows("#waiting", "the first has waited")
    berth.ok("cancel", large.id)


def see_all_that_is_queued(browser, berth):
    submit(berth, "--name", "sweep", "--vram", "20G", "--array", "1-30", "--", "true")
    last = submit(berth, "--name", "last", "--vram", "20G", "--", "true")
    submit(berth, "--name", "limited", "--vram", "1G", "--array", "1-6%2", "--", "sh", "-c",
           "[ $BERTH_ARRAY_INDEX -le 1 ] || sleep 600")
    submit(berth, "--name", "next", "--after", last, "--", "true")
    berth.ok("hold", submit(berth, "--name", "later", "--vram", "20G", "--", "true"))

    def why():
        return {row[2]: " ".join(row[7].split()) for row in browser.rows("queue")}
    browser.shows("#queue", "it is held")
    browser.shows("#queue", "2 running, 3 queued, 1 succeeded")
    assert list(why()) == ["sweep", "last", "limited", "next", "later"]
    assert why()["sweep"].startswith("30 queued") and why()["limited"].endswith("it runs at most 2 at once")
    assert why()["next"] == "it waits for other jobs to end"
    assert browser.each("#queue progress", "[node.value, node.max]") == [[0, 30], [1, 6]]
    for runner in ("runs", "is stopped"):
        until(lambda: browser.each("#waiting dd")[0] == "36")
        browser.shows("#waiting", "1 held")
        browser.shows("#queue .note", "36 jobs yet to start")
        if runner == "runs":
            see_it_dark_and_on_a_phone(browser)
            berth.ok("runner", "stop")
            until(lambda: "runner is stopped" in why()["sweep"] and "runner is stopped" in why()["last"])


def see_a_drain_and_a_lost_card(browser, berth):
    berth.ok("device", "drain", "1")
    browser.shows(".device .state", "drained by root")
    for gpu in (0, 1):
        berth.driver.set_gpu(gpu, error=15)
    until(lambda: [text.strip() for text in browser.each(".device .free")] == ["no reading"] * 2)
    assert browser.each("#used dd") == ["8G", "by 3 leases"] and browser.each("#unused dd")[0] == "14G"


def test_the_page_tells_what_became_of_work(berth, kind):
    berth.with_gpus(24, 24).configure("max_overtakes = 1")
    browser = kind(berth)
    browser.open(Web(berth).url)
    see_each_outcome(browser, berth)
    see_who_holds_the_cards(browser, berth)
    berth.configure("")
    see_all_that_is_queued(browser, berth)
    see_a_drain_and_a_lost_card(browser, berth)
    assert browser.complaints() == []


def record_a_day(berth):
    """A day in which use grows by the hour, with a fault at its start and two hours with no broker in its middle."""
    now = int(time.time() * 1000) // STEP_MS * STEP_MS
    with history_store(berth) as store:
        # The record goes on past the present, so that it has no second gap before the test's broker starts.
        for step in [*range(-30, 150), *range(180, 363)]:
            used = min(max(step, 0) // 15, 23) * GIB
            store.execute("REPLACE INTO day VALUES (?, ?, ?, 0, 0, ?, ?)",
                          (now - DAY_MS + step * STEP_MS, berth.driver.gpus[0]["uuid"], used,
                           16 if step == 6 else 0, "Xid 48 (a double-bit ECC error)" if step == 6 else ""))
        store.execute("INSERT INTO faults VALUES (?1, ?2, 'Xid 48 (a double-bit ECC error)', ?1)",
                      (now - DAY_MS + 6 * STEP_MS, berth.driver.gpus[0]["uuid"]))


def test_a_day_is_drawn_from_the_record_and_read_by_keyboard(berth, kind):
    record_a_day(berth.with_gpus(24))
    browser = kind(berth)
    browser.open(Web(berth).url)
    browser.shows("#connection", "Live")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        browser.press(key)
    browser.shows(".causes", "Xid 48")
    browser.reload()
    browser.shows(".causes", "Xid 48")
    assert browser.each("#spans [aria-pressed=true]") == ["Day"]
    assert heights(browser, ".used") == pytest.approx(23 / 24, abs=0.01)
    left, width = browser.each(".plot .period.unwatched", "[node.getBBox().x, node.getBBox().width]")[0]
    assert (left, width) == pytest.approx((1000 * 150 / 360, 1000 * 30 / 360), abs=9)
    browser.shows(".legend", "No broker was watching")

    for _ in range(8):
        if browser.run("return document.activeElement.className") != "plot":
            browser.press("Tab")
    browser.press("Home")
    readings = []
    for _ in range(9):
        browser.press("Right")
        readings += browser.each(".plot", "node.getAttribute('aria-valuetext')")
    assert len(set(readings)) == 9 and sum("fault, Xid 48" in reading for reading in readings) == 1
    assert browser.each(".reading", "node.textContent") == readings[-1:]
    see_it_dark_and_on_a_phone(browser)

    browser.click("#spans [value='5m']")
    until(lambda: not is_marked(browser, "unwatched"))
    berth.ok("broker", "stop")
    browser.shows("#trouble", "The broker is gone")
    berth.ok("broker", "start")
    browser.shows("#connection", "Live")
    assert is_marked(browser, "unwatched")
