"""Load, leases that do nothing, and programs that take a card without a lease."""

import json
import signal

import pytest
from fake_driver import GIB
from fake_kernel import FakeKernel
from harness import refusal, stays, stop_and_wait, until
from submitted import Submitted, submit
from views import Top, queue_up

SOON = 'idle_after = "1s"\nsample_interval = "100ms"\n'


def holder(berth, size, *options, load=0, **named):
    job = berth.job("--vram", f"{size}G", *options, **named).started().allocate(size * GIB // 2)
    berth.driver.load(job.pid, job.gpus[0], load)
    return job


def test_the_load_of_devices_and_leases_is_shown_and_unknown_is_not_zero(berth):
    berth.with_gpus(24, 24).driver.set_gpu(1, no_load=1)
    busy, resting = holder(berth, 4, "--device", "0", load=60), holder(berth, 4, "--device", "0")
    unread = holder(berth, 4, "--device", "1", load=50)
    berth.driver.load(berth.foreign(GIB).pid, 0, 25)
    until(lambda: [job.lease()["load_percent"] for job in (busy, resting, unread)] == [60, 0, None])
    until(lambda: [device["load_percent"] for device in berth.status()["devices"]] == [85, None])
    assert busy.lease()["idle_ms"] == 0 and unread.lease()["idle_ms"] is None
    assert "load 85%" in berth.ok("status") and " 60% " in berth.ok("status")
    metrics = [line for line in berth.ok("metrics").splitlines() if "load_percent{" in line]
    assert [line.split()[-1] for line in metrics] == ["85", "60", "0"]
    top = Top(berth, 110, 30)
    top.shows("load 85%")
    top.shows(rf"{busy.name}.* 60% ")


def test_load_is_read_seldom_while_nobody_looks(berth):
    berth.with_gpus(24).configure('idle_after = "none"\nsample_interval = "100ms"')
    asked = berth.folder / "driver" / "load_calls"
    holder(berth, 4, load=60)
    # One look takes two calls, and there is one every five seconds, for the job's record.
    until(asked.exists)
    assert stays(lambda: asked.stat().st_size <= 4, 1)
    before = asked.stat().st_size
    until(lambda: berth.status() and asked.stat().st_size > before + 4, timeout=4)


def test_an_amd_card_is_asked_for_its_load_only_while_it_is_awake(berth):
    kernel = FakeKernel(berth.folder / "kernel")
    card = kernel.add_amd(0, 16 * GIB)
    berth.write_config(f'sysfs_root = "{kernel.sys}"\nprocfs_root = "{kernel.proc}"')
    (card.folder / "gpu_busy_percent").write_text("42\n")
    until(lambda: berth.device()["load_percent"] == 42)
    (card.folder / "power").mkdir()
    (card.folder / "power/runtime_status").write_text("suspended\n")
    until(lambda: berth.device()["load_percent"] is None)


def test_an_idle_lease_is_marked_and_told_once_until_it_works_again(berth):
    events = berth.with_gpus(24).configure(SOON).events()
    busy, service = holder(berth, 2, load=1), holder(berth, 2, "--service")
    resting, empty = holder(berth, 2, name="resting"), berth.job("--vram", "2G", name="empty").started()
    told = {event["name"]: event["message"] for event in events.wait_for("idle", 2)}
    assert "had no load for 1s" in told["resting"] and "held no memory for 1s" in told["empty"]
    until(lambda: "is idle" in resting.stderr and "is idle" in empty.stderr)
    assert resting.lease()["idle"] and resting.lease()["idle_ms"] >= 1000 and "IDLE for" in berth.ok("status")
    assert "berth_leases_idle 2" in berth.ok("metrics")
    berth.job("--vram", "20G").waiting()
    assert stays(lambda: len(events.wait_for("idle")) == 2 and len(berth.status()["leases"]) == 4, 1.5)
    assert not busy.lease()["idle"] and not service.lease()["idle"]
    berth.driver.load(resting.pid, 0, 30)
    until(lambda: not resting.lease()["idle"])


def test_the_owner_sees_in_the_list_of_jobs_that_one_is_idle(berth):
    job = Submitted(berth.with_gpus(24).configure(SOON), "--vram", "2G").started()
    until(lambda: job.row["reason"] == "idle")
    assert "IDLE" in berth.ok("jobs")
    assert berth.ok("jobs", "--state", "failed") == "No job matches. In other states: 1 running\n"


@pytest.mark.parametrize("why", ["the driver does not say", "the load is nobody's", "so is a light one", "mps", "untracked"])
def test_unknown_load_is_never_idle(berth, why):
    settings = {"the driver does not say": {"no_load": 1}, "the load is nobody's": {"load": 90},
                "so is a light one": {"load": 8}}.get(why, {})
    berth.with_gpus(24, **settings).configure(SOON + 'on_idle = "end"')
    job = berth.job("--vram", "20G", *(["--untracked"] if why == "untracked" else [])).started()
    berth.driver.hold(job.pid, 0, 4 * GIB, "M" if why == "mps" else "C")
    berth.job("--vram", "20G").waiting()
    until(lambda: job.lease()["load_percent"] is None)
    assert stays(lambda: not job.lease()["idle"], 2) and "idle" not in job.stderr


def test_an_idle_lease_is_ended_after_its_warning_and_only_for_a_waiter_that_can_then_start(berth):
    berth.with_gpus(24).configure(SOON + 'on_idle = "end"')
    holder(berth, 10, load=80)
    large, small = holder(berth, 8, name="large"), holder(berth, 2, name="small")
    until(lambda: "it is ended once a waiting job needs its memory" in large.stderr and "is idle" in small.stderr)
    too_large = berth.job("--vram", "16G").waiting()
    assert stays(lambda: len(berth.status()["leases"]) == 3, 1.5)
    berth.ok("cancel", too_large.id)
    berth.job("--vram", "10G", name="urgent").started()
    assert large.exit_status() != 0 and "is ended for urgent" in large.stderr
    assert small.lease()["state"] == "running"
    assert json.loads(berth.ok("history", "--json"))[0]["outcome"] == "idle"


def test_no_idle_lease_is_ended_for_a_waiter_that_is_stopped(berth):
    job = holder(berth.with_gpus(24).configure(SOON + 'on_idle = "end"'), 20, load=80)
    waiter = berth.job("--vram", "20G").waiting()
    stop_and_wait(waiter.front.pid)
    berth.driver.load(job.pid, 0, 0)
    until(lambda: "is idle" in job.stderr)
    assert stays(lambda: job.lease(), 2)
    waiter.front.send_signal(signal.SIGCONT)
    waiter.started()


def test_a_forgotten_reservation_of_a_whole_card_is_ended_once_no_process_could_be_its_own(berth):
    berth.with_gpus(24).configure(SOON + 'on_idle = "end"').ok("reserve")
    container = berth.foreign(GIB // 4)
    waiter = berth.job().waiting()
    assert stays(lambda: not waiter.has_started, 2)
    container.kill()
    assert waiter.started().gpus == [0]


def test_the_idle_time_outlasts_the_broker(berth):
    job = holder(berth.with_gpus(24).configure(SOON), 4)
    until(lambda: job.lease()["idle"])
    berth.ok("broker", "stop", "--force")
    assert until(lambda: job.lease().get("idle_ms")) >= 1000
    assert stays(lambda: job.stderr.count("is idle") == 1, 1.5)


@pytest.mark.parametrize("line, expected", [('idle_after = "0s"', '"none"'), ('on_idle = "kill"', "end")])
def test_bad_settings_are_refused(berth, line, expected):
    assert expected in refusal(berth.with_gpus(24).configure(line)("run", "--", "true"), 125, "invalid")


def test_a_compute_process_outside_berth_is_reported_once_with_its_user(berth):
    events = berth.with_gpus(24).events()
    berth.foreign(GIB // 2)
    berth.foreign(3 * GIB, kinds="G")
    holder(berth, 8)
    squatter = berth.foreign(5 * GIB)
    [event] = events.wait_for("foreign")
    assert event["message"] == f"sleep (pid {squatter.pid}) of root uses 5G on GPU 0 without a lease"
    assert (event["uid"], event["used_bytes"]) == (0, 5 * GIB)
    assert stays(lambda: len(events.wait_for("foreign")) == 1)


@pytest.mark.parametrize("company, shared", [("none", False), ("desktop", False), ("other card", False),
                                             ("short job", True), ("squatter", True)])
def test_the_report_says_whether_a_job_shared_its_card(berth, company, shared):
    job = berth.with_gpus(24, 24).job("--vram", "4G", "--device", "0", "--report", "report.json").started()
    if company in ("short job", "other card"):
        berth.ok("run", "--vram", "1G", "--device", "0" if company == "short job" else "1", "--", "true")
    if company in ("desktop", "squatter"):
        berth.foreign(GIB // 4, kinds="G" if company == "desktop" else "C")
        until(lambda: berth.device()["foreign"])
    job.finish()
    assert json.loads((berth.folder / "report.json").read_text())["shared"] is shared


def test_status_folds_waiters_with_one_reason_and_names_who_drained(berth):
    berth.with_gpus(24, 24).ok("device", "drain", "1")
    berth.ok("broker", "stop")
    berth.job(name="demo").started()
    queue_up(berth, 12, 8 * GIB)
    text = until(lambda: "and 11 more" in (shown := berth.ok("status")) and shown)
    assert text.count("is held by demo") == 1 and "the same: L" in text and "drained by root" in text
    assert [waiter["place"] for waiter in berth.status()["waiting"]] == list(range(1, 13))


def test_status_folds_waiters_that_differ_only_in_when_they_start(berth):
    submit(berth.with_gpus(24), "--vram", "20G", "--time-limit", "1h", "--array", "1-5", "--", "sleep", "600")
    text = until(lambda: "and 3 more" in (shown := berth.ok("status")) and shown)
    assert "starts in ~1h; " in text and "the last starts in ~4h" in text


def test_status_shows_every_submitted_job_also_once_its_runner_has_stopped(berth):
    first = Submitted(berth.with_gpus(24), "--vram", "20G").started()
    submit(berth, "--name", "sweep", "--array", "1-30%2", "--vram", "1G", "--", "sh", "-c",
           "[ $BERTH_ARRAY_INDEX -le 4 ] || sleep 600")
    submit(berth, "--name", "next", "--after", first.number, "--vram", "1G", "--", "true")
    berth.ok("hold", submit(berth, "--name", "later", "--vram", "8G", "--", "true"))

    def rows():
        return {row["name"]: (row["running"], row["queued"], row["held"], row["succeeded"], row["detail"])
                for row in berth.status()["submitted"] if row["name"] != first.name}
    until(lambda: rows() == {"sweep": (2, 24, 0, 4, "it runs at most 2 at once"),
                             "next": (0, 1, 0, 0, "it waits for other jobs to end"),
                             "later": (0, 0, 1, 0, "it is held; `berth resume` lets it start")})
    until(lambda: berth.status()["backlog"] == [{"uid": 0, "jobs": 25, "held": 1}])
    assert "2 running, 24 queued, 4 succeeded; it runs at most 2 at once" in berth.ok("status")
    berth.ok("runner", "stop")
    until(lambda: "runner is stopped" in rows()["sweep"][4])
    assert berth.status()["backlog"] == [{"uid": 0, "jobs": 25, "held": 1}]
    berth.ok("cancel", "--all")
    until(lambda: berth.status()["submitted"] == [] and berth.status()["backlog"] == [])


def test_top_shows_usage_bookings_and_preemptions(berth):
    berth.with_gpus(24).ok("reserve", "--vram", "4G", "--at", "+3h", "--for", "1h", "--name", "demo")
    assert berth("run", "--vram", "1G", "--", "false").returncode == 1
    top = Top(berth, 110, 30)
    top.shows("u  usage")
    top.press("u")
    top.shows(r"root +1 +1 ")
    top.shows(r"preemptions: 0[\s\S]*Bookings\n.*demo")
    top.press("q")
    top.shows("Nothing is reserved")


def test_doctor_says_a_thing_once_for_all_cards(berth):
    text = berth.with_gpus(24, 24, 24, 16)("doctor").stdout
    assert "GPUs 0, 1, 2: " in text and "GPUs 0, 1, 2, 3: " in text and "GPU 1: " not in text
