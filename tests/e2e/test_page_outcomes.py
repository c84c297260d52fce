"""The dashboard tells what became of work, and what a new job could get. Each test starts one browser."""

import json
import os
import re
import time

import pytest
from browsers import Chromium
from capped import python
from fake_driver import GIB, MIB
from harness import alive, until
from history_rows import DAY_MS, history_store
from submitted import jobs, submit
from test_board import with_another_broker
from test_page import COLORS, TOKEN, contrast
from test_users import ONE, shared, user  # noqa: F401
from test_web_visitors import needs_root, status_for
from views import Web, queue_up

pytestmark = pytest.mark.timeout(300)

SECRET = "<b>hunter2</b>"
TRAIN = f"""printf '10%%\\r100%%\\n'; echo "trained with $0"
case $0 in 0.1|0.2) echo "ValueError: loss is NaN at lr $0"; exit 1;; 0.3) echo "KeyError: '{SECRET}'"; exit 1;; esac"""

# The words of an element that lie on more than one line. A word may be broken after a hyphen.
BROKEN_WORDS = r"""[...node.childNodes].filter((text) => text.nodeType === Node.TEXT_NODE).flatMap((text) => (
  [...text.data.matchAll(/[A-Za-z0-9_]+/g)].filter((word) => {
    const range = new Range();
    range.setStart(text, word.index);
    range.setEnd(text, word.index + word[0].length);
    return range.getClientRects().length > 1;
  }).map((word) => word[0])))"""


def opened(berth, **web):
    browser = Chromium(berth)
    browser.open(Web(berth, **web).url)
    browser.shows("#connection", "Live")
    return browser


def by_name(browser, section, column=0):
    return {row[column]: [" ".join(cell.split()) for cell in row] for row in browser.rows(section) if len(row) > 1}


def toggle(browser, section, name):
    browser.run("[...document.querySelectorAll(arguments[0])].find((node) => node.innerText === arguments[1]).click()",
                f"#{section} .opener", name)


def stop(berth, daemon):
    pid = berth.broker_pid if daemon == "broker" else None
    berth.ok(daemon, "stop", *(["--force"] if pid else []))
    until(lambda: not pid or not alive(pid))


def submit_a_sweep(berth, **run):
    sweep = submit(berth, "--name", "lr-{lr}", "--vram", "1G", "--param", "lr=0.01,0.1,0.2,0.3", "--", "sh", "-c", TRAIN,
                   "{lr}", **run)
    berth("wait", sweep, **run)
    return sweep


def see_a_refusal_as_jobs_tells_it(browser, berth):
    def ended(name, then):
        program = python(f"cu = Cuda(); assert cu.allocate(GIB); assert not cu.allocate(6 * GIB); {then}")
        number = submit(berth, "--name", name, "--vram", "4G", "--cap", "--", *program)
        berth("wait", number)
        return jobs(berth, number)[0]["detail"]
    detail = ended("greedy", "sys.exit(1)")
    assert "ask for --vram" in detail and ended("handled", "raise KeyError('lr')") == "exit status 1"
    browser.shows("#finished", "handled")
    rows = by_name(browser, "finished", 1)
    assert rows["greedy"][6:] == [f"failed, {detail}", ""] and rows["handled"][6:] == ["failed, exit status 1", ""]
    assert "never used" not in browser.each("#finished")[0]
    assert detail in berth.ok("history") and detail in berth.ok("history", "--csv")
    assert [(row["cause"], row["detail"]) for row in json.loads(berth.ok("history", "--json"))] == \
        [("out_of_memory", detail), ("exit", "")]


def see_a_finished_sweep_opened(browser, berth):
    first = int(submit_a_sweep(berth).split("-")[0])
    # More leases than the page lists end after it.
    berth.ok("wait", submit(berth, "--name", "many", "--vram", "1G", "--array", "1-101", "--", "true"))
    browser.shows("#ended", "101 succeeded")
    until(lambda: browser.each("#finished .attention") == [])
    assert by_name(browser, "ended")["lr-*"][4] == "1 succeeded, 3 failed"
    assert list(by_name(browser, "ended"))[-1] == "many" and browser.each("#ended .attention") == ["3 need attention"]

    toggle(browser, "ended", "lr-*")
    browser.shows(".details pre", "trained with 0.1")
    assert browser.each(".errors li") == [f"2 failed ({first + 1}-{first + 2}): ValueError: loss is NaN at lr 0.1",
                                          f"1 failed ({first + 3}): KeyError: '{SECRET}'"]
    assert browser.each(".jobs li", "[node.children[1].innerText, node.children[2].innerText]") == \
        [["lr=0.1", "failed"], ["lr=0.2", "failed"], ["lr=0.3", "failed"], ["lr=0.01", "succeeded"]]
    browser.click(".jobs li:nth-child(3) button")
    browser.shows(".details pre", SECRET)
    assert browser.each(".details pre") == [f"100%\ntrained with 0.3\nKeyError: '{SECRET}'"] and not browser.each("main b")


def see_an_outcome_for_jobs_with_no_lease(browser, berth):
    dropped = submit(berth, "--name", "dropped", "--at", "+1h", "--", "true")
    orphan = submit(berth, "--name", "orphan", "--after", dropped, "--", "true")
    berth.ok("cancel", dropped)
    berth("wait", orphan, submit(berth, "--name", "plot", "--gpus", "0", "--", "true"))
    browser.shows("#ended", "plot")
    rows = by_name(browser, "ended")
    assert rows["dropped"][4] == "1 cancelled it was cancelled before it started"
    assert rows["orphan"][4] == "1 failed it never started, since a job that it depended on did not succeed"
    assert rows["plot"][3:] == ["no GPU", "1 succeeded"]


def see_it_outlast_the_daemons_until_it_is_cleaned(browser, berth):
    stop(berth, "runner")
    stop(berth, "broker")
    berth.ok("broker", "start")
    browser.reload()
    browser.shows("#ended", "1 succeeded, 3 failed")
    berth.ok("clean")
    until(lambda: "many" not in (rows := by_name(browser, "ended")) and "3 failed" in rows.get("lr-*", []))


def see_that_looking_starts_no_job(browser, berth):
    berth.ok("hold", submit(berth, "--name", "later", "--at", "+1h", "--array", "1-2", "--", "true"))
    browser.shows("#queue", "2 held")
    stop(berth, "runner")
    toggle(browser, "queue", "later")
    browser.shows("#queue .details", "Your runner is stopped")


def test_the_page_tells_each_jobs_outcome(berth):
    browser = opened(berth.with_gpus(24))
    see_a_refusal_as_jobs_tells_it(browser, berth)
    see_a_finished_sweep_opened(browser, berth)
    see_an_outcome_for_jobs_with_no_lease(browser, berth)
    see_it_legible(browser)
    see_it_outlast_the_daemons_until_it_is_cleaned(browser, berth)
    see_that_looking_starts_no_job(browser, berth)
    assert browser.complaints() == []


def card(browser):
    return " ".join(browser.each(".device .free")[0].split()), "".join(browser.each(".device .kept"))


def see_what_keeps_the_rest(browser, berth, available, words):
    """`berth status` says the same, and a request for more than is shown is refused."""
    until(lambda: card(browser)[0] == f"{available} of 24G available" and words in card(browser)[1], words)
    status = berth.ok("status")
    assert f"{available} of 24G available" in status and card(browser)[1][1:-1] in status
    assert browser.each(".bar .withheld", "node.offsetWidth > 0") == [True]
    assert berth("run", "--no-wait", "--vram", "10G", "--", "true").returncode != 0


def see_what_a_new_job_could_get(browser, berth):
    lease = berth.job("--vram", f"{24 * 1024 - 10236}M").started()
    until(lambda: card(browser) == ("9.99G of 24G available", ""))
    assert "9.99G of 24G available" in berth.ok("status") and browser.each("#available dd")[0] == "9.99G"
    berth.ok("run", "--no-wait", "--vram", "9.99G", "--", "true")
    lease.finish()

    alone = berth.job("--vram", "2G", "--start-alone", "--ready", "false", name="loading").started()
    see_what_keeps_the_rest(browser, berth, "0G", f"22G is kept until loading ({alone.id})")
    alone.finish()
    whole = berth.job("--vram", "2G", "--exclusive", name="bench").started()
    see_what_keeps_the_rest(browser, berth, "0G", "has it to itself")
    whole.finish()
    berth.driver.set_gpu(0, compute_mode=3)
    only = berth.job("--vram", "2G").started()
    see_what_keeps_the_rest(browser, berth, "0G", "admits one process at a time")
    only.finish()
    berth.driver.set_gpu(0, compute_mode=2)
    see_what_keeps_the_rest(browser, berth, "0G", "compute mode is prohibited")
    berth.driver.set_gpu(0, compute_mode=0)
    until(lambda: card(browser) == ("24G of 24G available", ""))


def see_a_place_only_if_it_will_hold(browser, berth):
    holder = berth.job("--vram", "22G").started()
    queue = queue_up(berth, 3, 20 * GIB)
    until(lambda: [row[0] for row in browser.rows("queue")] == ["1", "2", "3"] and browser.each("#queue th.place"))
    # It came last, and will start beside the first.
    small = berth.job("--vram", "3G", name="small").waiting()
    browser.shows("#queue .note", "can pass those above it")
    assert browser.each("#queue .place") == [] and "one of 4 waiting" in small.stderr
    holder.finish()
    small.started()
    queue.close()
    small.finish()


def see_trouble_first_and_true_sizes(browser, berth):
    for number in range(11):
        berth.ok("reserve", "--vram", "100M", "--name", f"calm{number}")
    greedy = berth.job("--vram", "2G", "--no-cap", name="greedy").allocate(9300 * MIB)
    browser.shows("#leases .attention", "1 needs attention")
    assert browser.rows("leases")[0][1] == "greedy" and browser.each("#leases .more") == ["Show 2 more"]
    assert f"{greedy.id} greedy: 9.08G of 2G" in browser.each(".bar .slice", "node.title")

    submit(berth, "--name", "net-{size}", "--param", "size=18G,16G,20G", "--vram", "{size}", "--", "true")
    browser.shows("#queue", "3 queued")
    assert by_name(browser, "queue", 2)["net-*"][4] == "16G to 20G"
    assert re.search(r"net-\* +\S+ +16G to 20G", berth.ok("status"))


def see_another_brokers_work(browser, berth):
    other = with_another_broker(berth)
    other.job("--vram", "5G", name="private").started()
    browser.shows(".bar", "a job of your other broker")
    browser.click("#leases .more")
    [row] = [row for name, row in by_name(browser, "leases").items() if name.startswith("E")]
    assert row[4].endswith("of 5G") and "private" not in browser.each("body")[0]


def see_it_legible(browser):
    for width, scheme in [(390, "dark"), (960, "light"), (960, "dark"), (1400, "light")]:
        browser.emulate(width, 900, scheme)
        assert browser.each("html", "node.scrollWidth") == [width]
        outside = "node.getBoundingClientRect().right > node.closest('.card').getBoundingClientRect().right"
        assert not any(browser.each(".card :is(td, .chip, .free, .model, .details *)", outside))
        assert not any(browser.each(".model", "node.scrollWidth > node.clientWidth"))
        assert sum(browser.each("main :not(.slice span)", BROKEN_WORDS), []) == []
        for text, color, behind in browser.each("main :is(td, p, li, span, button, pre, figcaption):not(:empty)", COLORS):
            assert contrast(color, behind) >= 4.5, text
        # An empty gauge is hardly to be told from its card, and what fills one is.
        paint = "getComputedStyle(node).backgroundColor"
        [paper] = browser.each(".device", paint)[:1]
        assert all(contrast(track, paper) < 1.4 for track in browser.each(".track, progress", paint))
    browser.emulate()


def test_a_card_says_what_a_new_job_could_get(berth):
    browser = opened(berth.with_gpus(24))
    see_what_a_new_job_could_get(browser, berth)
    see_a_place_only_if_it_will_hold(browser, berth)
    see_trouble_first_and_true_sizes(browser, berth)
    see_another_brokers_work(browser, berth)
    assert browser.complaints() == []


def see_a_fault_once_with_its_time(browser, berth):
    def entries():
        return [line for line in browser.each(".device")[0].splitlines() if "Xid 79" in line]
    began = int(time.time())
    berth.driver.raise_xid(0, 79)
    [entry] = until(lambda: [line for line in entries() if line[0].isdigit()])
    assert began <= time.mktime(time.strptime(entry[:19], "%Y-%m-%d %H:%M:%S")) <= time.time() and entries() == [entry]

    # Ten minutes pass, and both the broker and the page start again.
    with history_store(berth) as store:
        [(time_ms,)] = store.execute("UPDATE faults SET time_ms = time_ms - 600000 RETURNING time_ms").fetchall()
        store.execute("INSERT INTO day VALUES (?, ?, 0, 0, 0, 0, '')",
                      (time_ms - DAY_MS * 9 // 10, berth.driver.gpus[0]["uuid"]))
    browser.open(f"{Web(berth).url}#1d")
    earlier = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_ms // 1000)) + entry[19:]
    until(lambda: browser.each(".device") and entries() == [earlier])
    until(lambda: re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d", browser.each(".axis .from")[0]))
    browser.click("#spans [value='5m']")
    browser.shows(".axis .from", "ago")
    assert entries() == [earlier]


def test_a_troubled_host_is_legible_at_each_width(berth):
    berth.with_gpus(24, 24, name="NVIDIA_RTX_PRO_6000_Blackwell_Workstation_Edition")
    browser = opened(berth)
    see_a_fault_once_with_its_time(browser, berth)
    berth.job("--vram", "23G", "--device", "1", name="hyperparameters").allocate(23 * GIB, 1)
    berth.ok("reserve", "--vram", "100M", "--name", "empty")
    submit(berth, "--name", "sweep", "--vram", "20G", "--array", "1-30", "--", "true")
    berth.ok("device", "drain", "1")
    for chip in ("drained by", "pressure: critical"):
        browser.shows(".chip", chip)
    browser.shows("#queue", "30 queued")
    see_it_legible(browser)

    browser.emulate(390, 700, "dark")
    browser.open(Web(berth, env={"BERTH_WEB_TOKEN": TOKEN}).url)
    browser.shows("p", "needs its token")
    assert browser.each("html", "[innerWidth, node.scrollWidth]") == [[390, 390]]


@needs_root
def test_a_booking_counts_against_everyone_but_its_owner(shared):  # noqa: F811
    shared.ok("reserve", "--vram", "768M", "--at", "+10m", "--for", "1h", "--name", "demo", **user(ONE))
    browser = opened(shared)
    assert card(browser)[0] == "256M of 1G available" and card(browser)[1].startswith("768M is kept for demo")
    assert "256M of 1G available" in shared.ok("status") and "1G of 1G available" in shared.ok("status", **user(ONE))
    assert [shared("run", "--no-wait", "--vram", size, "--", "true").returncode for size in ("256M", "257M")] == [0, 75]

    home = shared.folder / "one"
    home.mkdir()
    os.chown(home, ONE, ONE)
    submit_a_sweep(shared, env={"BERTH_HOME": str(home)}, **user(ONE))
    browser.shows("#ended", "1 succeeded, 3 failed")
    assert browser.each(".opener") == []


@needs_root
def test_details_go_to_their_owner_alone_and_never_to_the_broker(berth):
    path = f"/v1/jobs?jobs={submit_a_sweep(berth.with_gpus(24))}"
    web = Web(berth, env={"BERTH_WEB_TOKEN": TOKEN})
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert "hunter2" in web.get(path, **bearer).text
    assert status_for(0, web, path) == 401 and status_for(ONE, web, path, **bearer) == 403
    assert status_for(0, web, path, X_Forwarded_For="192.0.2.1", **bearer) == 403
    assert [web.get(f"/v1/jobs{query}", **bearer).status for query in ("", "?jobs=x", "?jobs=1-2&log=3")] == [400] * 3
    status = until(lambda: (seen := berth.connect().ask("status", with_ended=True)["status"]).get("ended") and seen)
    assert "hunter2" not in json.dumps(status) + berth.ok("history", "--json")
