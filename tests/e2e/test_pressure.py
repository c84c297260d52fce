"""Pressure, overruns and events, through the broker."""

import json
import re
import signal

from fake_driver import GIB, MIB
from harness import alive, kill_and_wait, refusal, stays, until


def test_use_that_hovers_around_a_threshold_gives_one_alert_that_names_the_holders(berth):
    berth.with_gpus(100)
    events = berth.events()
    berth.job("--vram", "60G", name="train.py").allocate(30 * GIB)
    server = berth.foreign(0)

    def use(total_gib):
        berth.driver.hold(server.pid, 0, (total_gib - 30) * GIB)
        return berth.device()["pressure"]

    assert [use(gib) for gib in (79, 80, 79, 81, 78, 80)] == ["normal"] + ["warning"] * 5
    assert [use(gib) for gib in (77.9, 96)] == ["normal", "critical"]
    alerts = events.wait_for("pressure", 3)
    assert [(alert["from"], alert["to"]) for alert in alerts] == [
        ("normal", "warning"), ("warning", "normal"), ("normal", "critical")]
    assert (alerts[0]["fraction"], alerts[0]["used_bytes"], alerts[0]["budget_bytes"]) == (0.8, 80 * GIB, 100 * GIB)
    assert f"foreign sleep (pid {server.pid}, 50G), train.py (L1, 30G)" in alerts[0]["message"]


def test_thresholds_can_be_set_but_not_out_of_order(berth):
    berth.with_gpus(100).configure("[pressure]\nwarning = 0.5\ncritical = 0.6")
    berth.foreign(60 * GIB)
    assert berth.device()["pressure"] == "critical"
    berth.configure("[pressure]\nwarning = 0.96")
    assert re.search(r":4: pressure.warning: .*not in order", refusal(berth("run", "--", "true"), 125, "invalid"))


def test_a_job_that_overruns_is_charged_flagged_and_told_once(berth):
    berth.with_gpus(24)
    events = berth.events()
    job = berth.job("--vram", "2G").allocate(11 * GIB)
    assert berth.device()["available_bytes"] == 13 * GIB
    assert (job.lease()["overrun"], job.lease()["pressure"]) == (True, "out_of_memory")
    assert "OVERRUN" in berth.ok("status")
    assert "peak of 11G" in until(lambda: job.stderr) and "--vram 13G" in job.stderr
    for size in (2 * GIB - MIB, 2 * GIB + MIB):
        job.allocate(size).lease()
    job.finish()
    assert job.stderr.count("\n") == 1
    assert events.wait_for("released")[0]["used_bytes"] == 11 * GIB
    assert [(event["event"], event["lease"]) for event in events.all()] == [
        ("granted", "L1"), ("pressure", "L1"), ("overrun", "L1"), ("released", "L1")]


def test_children_add_up_and_kill_ends_that_job_alone(berth):
    berth.with_gpus(24).configure('on_overrun = "kill"')
    exact = berth.job("--vram", "1G").allocate(GIB)
    job = berth.job("--vram", "1G")
    children = [job.spawn("sleep 600") for _ in range(2)]
    for child in children:
        berth.driver.hold(child, 0, 0.8 * GIB)
    assert job.exit_status() == -signal.SIGTERM
    assert "peak of 1.6G" in job.stderr and "--vram 1808M" in job.stderr
    assert not any(map(alive, children)) and alive(exact.pid) and exact.stderr == ""


def test_kill_spares_untracked_jobs_whole_gpus_and_the_parent_of_a_part(berth):
    berth.with_gpus(24, 24).configure('on_overrun = "kill"\ncapacity_fraction = 0.9')
    whole = berth.job("--device", "0").allocate(24 * GIB)
    untracked = berth.job("--vram", "1G", "--untracked").allocate(2 * GIB)
    parent = berth.job("--vram", "4G")
    parent.spawn("berth run --name part --vram 1G -- sleep 600")
    part = until(lambda: [row["pid"] for row in berth.status()["leases"] if row["name"] == "part" and row["pid"]])[0]
    berth.driver.hold(part, 1, 5 * GIB)
    until(lambda: not alive(part))
    assert stays(lambda: all(alive(job.pid) for job in (whole, untracked, parent)))


def test_a_command_gets_the_event_as_data_and_never_as_code(berth):
    script = f'cd {berth.folder}; cat > event.tmp; printf %s "$BERTH_EVENT $BERTH_EVENT_NAME" > env; mv event.tmp event'
    berth.with_gpus(24).configure(f"[[on_event]]\nevents = ['overrun']\ncommand = '{script}'\n"
                                  "[[on_event]]\ncommand = ['sleep', '600']")
    name = "$(touch hit);`touch hit`'\""
    job = berth.job("--vram", "1G", "--name", name).allocate(2 * GIB)
    until((berth.folder / "event").exists)
    event = json.loads((berth.folder / "event").read_text())
    assert (event["event"], event["name"], event["lease"], event["used_bytes"]) == ("overrun", name, job.id, 2 * GIB)
    assert (berth.folder / "env").read_text() == f"overrun {name}" and not (berth.folder / "hit").exists()


def test_events_are_plain_lines_too_and_outlast_a_broker(berth):
    berth.with_gpus(24)
    events = berth.events(as_json=False)
    kill_and_wait(berth.broker_pid)
    until(lambda: "may have been missed" in events.stderr)
    berth.ok("run", "--vram", "1G", "--", "true")
    until(lambda: events.text.count("\n") == 2)
    assert re.fullmatch(r"\S+ \S+  granted +true \(L\d+\) was granted 1G on GPU 0\n\S+ \S+  released .*\n", events.text)
    berth.ok("broker", "stop")
    assert events.process.wait() == 125
