"""Every kind of JSON that berth prints, from a machine on which each list has an entry."""

import json
import re

from fake_driver import GIB
from harness import kill_and_wait, until
from submitted import Submitted, jobs


def fields_of(value, path=""):
    """Each field as "path: type". A null has no type, since it stands for any unknown figure."""
    if isinstance(value, dict):
        return {field for key, item in value.items() for field in fields_of(item, f"{path}.{key}")} | {path}
    if isinstance(value, list):
        return {field for item in value for field in fields_of(item, f"{path}[]")} | {path}
    kind = {bool: "boolean", int: "number", float: "number", str: "text"}.get(type(value))
    return {path, f"{path}: {kind}"} if kind else {path}


def print_everything(berth):
    """The fields of each output, and the names of the metrics."""
    berth.with_gpus(24)
    events = berth.events()
    berth.foreign(GIB)
    berth.ok("reserve", "--vram", "1G", "--ttl", "1ms")
    berth("run", "--vram", "100G", "--", "true")
    ended = Submitted(berth, "--vram", "2G").use(GIB)
    ended.finish()
    run = berth.job("--vram", "20G", "--ram", "1G", "--time-limit", "1h", "--report", "report.json").allocate(21 * GIB)
    events.wait_for("overrun")
    berth.ok("submit", "--vram", "8G", "--array", "1-20", "--", "true")
    status = until(lambda: (now := berth.status())["backlog"] and now["waiting"] and now["reclaimed"] and now)
    # The doctor has a remedy only if something is wrong.
    berth.configure('[[on_event]]\nevents = ["fault"]\ncommand = ["/no/such/program"]')
    outputs = {
        "status": status,
        "jobs": jobs(berth),
        "gate": json.loads(berth.ok("gate", "--json")),
        "doctor": json.loads(berth("doctor", "--json").stdout),
        "replay": json.loads(
            berth.ok("replay", "-", "--cards", "1", "--json", input="arrival,size,duration\n0,8G,1h\n")
        ),
    }
    metrics = re.findall(r"^# TYPE (.*)", berth.ok("metrics"), re.MULTILINE)
    berth.ok("cancel", "--all")
    run.finish()
    outputs["report"] = json.loads((berth.folder / "report.json").read_text())
    outputs["events"] = events.all()
    kill_and_wait(events.process.pid)
    return {"metrics": sorted(metrics), **{name: sorted(fields_of(output)) for name, output in outputs.items()}}
